"""Transfer learning: a linear probe first, then costlier candidates where it falls short."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import override

import numpy as np

from hubel import ranks
from hubel.config.effort import EFFORT_PRESETS
from hubel.config.hyperparameters import can_fine_tune, requests_fine_tuning
from hubel.config.recipe import Recipe
from hubel.core.plan import PlanRequest
from hubel.inference.features import extract_features, find_first_trainable_stage
from hubel.nn.heads import EMBEDDING_MAP_COUNT
from hubel.nn.network import Network
from hubel.training.candidate import Candidate, FoldResult
from hubel.training.evidence import ProbeEvidence, is_significantly_better, measure_probe
from hubel.training.preparation import prepare_alternative_run
from hubel.training.prepared import PreparedRun
from hubel.training.resolution import find_tile_size
from hubel.training.strategies.end_to_end import EndToEndStrategy
from hubel.training.strategies.gradient_descent import GradientDescentStrategy, Run
from hubel.training.strategies.linear_probe import (
    LinearProbeStrategy,
    fit_linear_probe,
    fit_ridge_head,
    refit_ridge_head,
)
from hubel.utils.logging import logger

# Below this error, fine-tuning has too little left to gain.
MIN_ERROR_TO_FINE_TUNE = 0.015
# If the features of earlier stages remove this fraction of the probe's loss, the task is unlike
# the one that the backbone was pretrained on, and its last stages are worth fine-tuning.
MIN_EARLY_STAGE_GAIN = 0.4
# With fewer samples, fine-tuning rarely beats the probe merely because the task is hard.
MIN_SAMPLES_TO_FINE_TUNE_HARD_TASK = 5000
# A network from scratch is only considered if this error remains.
SCRATCH_ERROR_THRESHOLD = 0.2
# Features that remove less than this fraction of a constant prediction's loss are uninformative.
MIN_PROBE_SKILL = 0.15
MIN_SAMPLES_PER_OUTPUT_FROM_SCRATCH = 30


class FineTuningStrategy(GradientDescentStrategy):
    """Trains the last stages of a pretrained backbone, and then solves the head again.

    Training starts from the linear probe's head, so that the first gradients do not distort the
    pretrained features.
    """

    # The linear probe of each fold. `fit_candidates` sets it.
    _probe_results: Sequence[FoldResult] = ()

    @property
    @override
    def name(self) -> str:
        return "tuned"

    @property
    @override
    def description(self) -> str:
        return "fine-tuning"

    @property
    @override
    def progress_message(self) -> str:
        fraction = self.prepared.model.plan.get_trainer_config().trainable_fraction
        part = "the whole backbone" if fraction >= 1 else f"the last {fraction:.0%} of the backbone"
        return f"Fine-tuning {part}"

    @property
    @override
    def extracted_sample_count(self) -> int:
        return self.prepared.data.sample_count

    @override
    def fit_candidates(self) -> list[Candidate]:
        probe = self._fit_probe()
        self._probe_results = probe.results
        candidates = [probe]
        evidence = ranks.broadcast_value(measure_probe(probe))
        if self._should_fine_tune(evidence) and self.check_time_budget():
            fine_tuned = self.fit_candidate()
            if self.prepared is not probe.prepared:
                # The loss overflowed in bfloat16, so both candidates are compared in float32.
                probe = self._fit_probe()
            candidates = [probe, fine_tuned]

        error = min(candidate.validation_error for candidate in candidates)
        if ranks.broadcast_value(self._should_train_from_scratch(evidence, candidates)):
            scratch = EndToEndStrategy(self._prepare_scratch_run(), self.folds, self.context)
            if scratch.check_time_budget():
                logger.info(f"The validation error is still {error:.1%} with transfer learning.")
                candidates.append(scratch.fit_candidate())
        return candidates

    @override
    def fit_fold(self, fold_index: int) -> FoldResult:
        return self._fine_tune(self._probe_results[fold_index], self.schedule_fold_run(fold_index))

    @override
    def refit_model(self, candidate: Candidate) -> FoldResult:
        if len(self.folds) == 1:
            # A second run would double the training time for a few more samples.
            return refit_ridge_head(candidate.results[0])
        probe = fit_linear_probe(self.prepared, np.arange(self.prepared.data.sample_count))
        return self._fine_tune(probe, self.schedule_refit_run())

    @override
    def find_first_trainable_stage(self, network: Network) -> int:
        model = self.prepared.model
        fraction = model.plan.get_trainer_config().trainable_fraction
        input_shape = self.prepared.data.decoded.arrays.shape
        return find_first_trainable_stage(
            network, fraction, input_shape, model.device_context
        ).stage

    def _fit_probe(self) -> Candidate:
        return LinearProbeStrategy(self.prepared, self.folds, self.context).fit_candidate()

    def _fine_tune(self, probe: FoldResult, run: Run) -> FoldResult:
        network = copy.deepcopy(self.prepared.model.network)
        if network.config.pools_deviations:
            probe = _restrict_to_embedding(probe)
        probe.head.copy_weights(network.head, probe.fit_calibration(self.prepared.data))
        network, trainer_state = self.run_trainer(network, run)
        data, model = self.prepared.data, self.prepared.model
        features = extract_features(
            network, model.inputs, data.decoded, model.device_context, np.arange(data.sample_count)
        )
        result = fit_ridge_head(self.prepared, network, features, run.fold.train_indices)
        return replace(result, trainer_state=trainer_state)

    def _should_fine_tune(self, evidence: ProbeEvidence) -> bool:
        recipe, data = self.prepared.recipe, self.prepared.data
        if requests_fine_tuning(recipe):
            return True
        if not can_fine_tune(recipe, data.sample_count, data.task.output_count):
            return False
        is_hard = evidence.error > EFFORT_PRESETS[recipe.effort].fine_tuning_error_threshold
        is_affordable = recipe.effort == "best" or not self.prepared.model.device_context.is_cpu
        if is_hard and (is_affordable or data.sample_count >= MIN_SAMPLES_TO_FINE_TUNE_HARD_TASK):
            return True
        is_unlike_pretraining = evidence.early_stage_gain > MIN_EARLY_STAGE_GAIN
        return is_unlike_pretraining and evidence.error > MIN_ERROR_TO_FINE_TUNE

    def _should_train_from_scratch(
        self, evidence: ProbeEvidence, candidates: Sequence[Candidate]
    ) -> bool:
        """Return whether transfer learning fails for lack of suitable features, not of data."""
        recipe, data = self.prepared.recipe, self.prepared.data
        if recipe.arch is not None or requests_fine_tuning(recipe):
            return False
        if data.sample_count < MIN_SAMPLES_PER_OUTPUT_FROM_SCRATCH * data.task.output_count:
            return False
        if min(candidate.validation_error for candidate in candidates) <= SCRATCH_ERROR_THRESHOLD:
            return False
        if find_tile_size(self.prepared):  # A network from scratch would see even fewer pixels.
            return False
        probe, *fine_tuned = candidates
        return evidence.skill < MIN_PROBE_SKILL or any(
            is_significantly_better(candidate, probe) for candidate in fine_tuned
        )

    def _prepare_scratch_run(self) -> PreparedRun:
        data = self.prepared.data
        request = PlanRequest(
            recipe=Recipe.create(self.prepared.recipe, scratch=True, size=None),
            samples=data.decoded.samples,
            is_cpu=self.prepared.model.device_context.is_cpu,
        )
        plan = data.task.create_plan(data.decoded.preprocessor.modality, request)
        return prepare_alternative_run(self.prepared, plan)


def _restrict_to_embedding(probe: FoldResult) -> FoldResult:
    """Solve the head of `probe` again, on the means of the deepest feature maps alone.

    A head that also reads the frozen feature map fits the labels without the trainable stages,
    which then receive small gradients.
    """
    solution = probe.ridge_solution
    problem = replace(solution.problem, block_counts=range(1, EMBEDDING_MAP_COUNT + 1))
    return replace(probe, head=problem.fit_head(solution.equations.indices))
