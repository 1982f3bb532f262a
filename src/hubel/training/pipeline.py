"""The training pipeline: prepare, split, fit candidates, select, refit and calibrate."""

from dataclasses import dataclass
from functools import partial

from torch import nn

from hubel import ranks
from hubel.config.recipe import Recipe
from hubel.core.capabilities import Capability
from hubel.core.dataset import Dataset
from hubel.core.decision_rule import HeldOutPredictions
from hubel.core.task import LabelFormat
from hubel.core.types import FloatArray
from hubel.inference.engines.pytorch import TorchEngine
from hubel.inference.evaluation import Evaluation
from hubel.inference.model import Model
from hubel.nn.factory import trace_custom_module
from hubel.storage.card import ModelCard
from hubel.storage.split_manifest import SplitRecord
from hubel.training.candidate import Candidate
from hubel.training.context import DEFAULT_CONTEXT, RunContext
from hubel.training.image_size import select_max_image_size
from hubel.training.manifest import check_checkpoint_data
from hubel.training.ood import HeldOutOutputs, calibrate_ood_detector
from hubel.training.preparation import prepare_run, remove_private_labels
from hubel.training.prepared import PreparedRun
from hubel.training.selection import fit_candidates, rank_candidates
from hubel.training.strategies.ridge import RidgeSolution
from hubel.training.summary import (
    collect_scalar_metrics,
    create_split_records,
    evaluate_selection,
    summarize_training,
)
from hubel.training.task_variants import select_task_variant
from hubel.training.validation import split_samples


@dataclass(frozen=True, kw_only=True)
class TrainingResult:
    """A trained model, and what its report and `split.csv` are written from.

    Attributes:
        model: The final model.
        candidates: All candidates, the selected one first.
        validation: The scores without selection bias, or None if no labeled sample was held out.
        split_records: The role of each sample in the run.
    """

    model: Model
    candidates: list[Candidate]
    validation: Evaluation | None
    split_records: list[SplitRecord]

    @property
    def best_candidate(self) -> Candidate:
        """The candidate that `model` was made from."""
        return self.candidates[0]

    @property
    def linear_probe(self) -> Candidate | None:
        """The candidate whose backbone stayed frozen and whose head was solved, if there is one.

        If tiles were selected, a probe on whole images has missed the evidence, so it is ignored.
        """
        tile_grid = self.best_candidate.results[0].network.config.tile_grid
        probes = (
            candidate
            for candidate in self.candidates
            if isinstance(candidate.results[0].head, RidgeSolution)
            and not candidate.results[0].trainer_state
            and candidate.results[0].network.config.tile_grid == tile_grid
        )
        return next(probes, None)

    @property
    def visualizations(self) -> dict[str, FloatArray]:
        """The `filters` and `reconstructions` of self-supervised pretraining, if it was used."""
        return self.best_candidate.results[0].visualizations


def train_model(
    dataset: Dataset,
    recipe: Recipe,
    context: RunContext = DEFAULT_CONTEXT,
    *,
    module: nn.Module | None = None,
) -> TrainingResult:
    """Train a model on `dataset`. With several ranks, all of them must call this.

    Args:
        dataset: The training and validation samples.
        recipe: The user's settings.
        context: The deadline, the directory for checkpoints, and the callbacks.
        module: The user's own network, a copy of which is trained.

    Returns:
        The model, with its candidates and its validation scores.
    """
    # 1. Prepare: make a plan, decode the samples, extract frozen features and find duplicates.
    max_image_size = select_max_image_size(dataset, recipe)
    prepared = prepare_run(dataset, recipe, context, max_image_size=max_image_size, module=module)
    return train_prepared(prepared, context)


def train_prepared(prepared: PreparedRun, context: RunContext = DEFAULT_CONTEXT) -> TrainingResult:
    """Run the steps of `train_model` that follow `prepare_run`."""
    ranks.run_on_rank_zero(partial(check_checkpoint_data, context.directory, prepared.data))
    prepared = remove_private_labels(prepared)

    # 2. Split: hold out validation samples, or cross-validate if there are few.
    folds, is_backbone_independent = split_samples(prepared)
    prepared = select_task_variant(prepared, folds[0].train_indices)
    recipe, data = prepared.recipe, prepared.data

    # 3. Fit the candidate models, such as a linear probe and a fine-tuned network, on each fold.
    candidates_by_cost = fit_candidates(prepared, folds, context)

    # 4. Select the cheapest candidate, unless a costlier one is better by more than the noise.
    candidates = rank_candidates(candidates_by_cost)
    best = candidates[0]
    has_validation = len(best.validation_indices) > 0

    # 5. Refit on all samples. The reported scores remain those of the held-out predictions.
    uses_all_samples = best.prepared.refits_on_validation or len(folds) > 1
    should_refit = uses_all_samples and has_validation
    final = best.strategy.refit_model(best) if should_refit else best.results[0]
    train_indices = best.prepared.select_final_indices(folds)

    # 6. Calibrate the confidence, the decision rule and the OOD detector on held-out samples.
    # A frozen backbone has seen no label, so the ridge head's leave-one-out outputs are held out
    # too, and there are more of them than of validation samples.
    is_frozen = is_backbone_independent and not final.trainer_state
    uses_training_outputs = not has_validation or (is_frozen and not data.has_predefined_split)
    if uses_training_outputs:
        indices, outputs = final.compute_training_outputs(data)
    else:
        indices, outputs = best.validation_indices, best.validation_outputs
    targets = data.targets[indices]
    calibration = data.task.fit_calibration(outputs, targets)
    predictions = data.task.activate_logits(calibration(outputs))
    held_out = HeldOutPredictions(predictions, targets, data.groups.similar_ids[indices])
    # Residuals from a model's suggestions would give a regression a far too narrow interval.
    has_only_suggestions = data.is_suggestion.all()
    skips_rule = has_only_suggestions and data.task.label_format is LabelFormat.NUMBER
    task = data.task if skips_rule else data.task.fit_default_rule(held_out)
    final.head.copy_weights(final.network.head, calibration)
    calibrate_ood_detector(
        best,
        final,
        train_indices,
        HeldOutOutputs(indices, outputs, calibration),
        has_independent_features=uses_training_outputs,
    )

    # 7. Score the held-out predictions, and describe the model in its card.
    is_scored = has_validation and task.has_labels
    validation = None
    if is_scored:
        validation = evaluate_selection(candidates_by_cost, best, task, calibration, held_out)
    network = trace_custom_module(final.network)
    is_refit = should_refit and is_scored and len(train_indices) == data.sample_count
    card = ModelCard(
        task=task,
        preprocessing=best.prepared.data.decoded.preprocessor,
        network=network.config,
        recipe=recipe if best.prepared.model.plan.is_scratch else recipe.redact_paths(),
        training=summarize_training(
            candidates, final, len(train_indices), refit_on_validation=is_refit
        ),
        calibration={"slope": calibration.slope.tolist(), "offset": calibration.offset.tolist()},
        scores=dict(validation.scores) if validation else {},
    )
    if validation:
        for callback in context.callbacks:
            callback.handle_validation_end(collect_scalar_metrics(card))
    engine = TorchEngine(network, best.prepared.model.device_context)
    can_calibrate = Capability.CALIBRATION in task.capabilities and (has_validation or is_frozen)
    return TrainingResult(
        model=Model(
            card, engine, held_out=held_out if can_calibrate and not has_only_suggestions else None
        ),
        candidates=candidates,
        validation=validation,
        split_records=create_split_records(data, folds, train_indices),
    )
