"""The records of a finished run: its scores, its training summary and the rows of `split.csv`."""

from collections.abc import Sequence

import numpy as np

from hubel.core.categorical import CategoricalTask
from hubel.core.decision_rule import HeldOutPredictions
from hubel.core.task import Calibration, Task
from hubel.core.types import IndexArray
from hubel.data.perceptual_hash import compute_hashes
from hubel.data.splitting import Fold
from hubel.inference.evaluation import Evaluation
from hubel.inference.scoring import (
    CROSS_VALIDATION_VARIANCE_FACTOR,
    REFIT_VARIANCE_FACTOR,
    compute_coverage,
    score_predictions,
)
from hubel.storage.card import ModelCard, RidgeSummary, TrainerSummary, TrainingSummary
from hubel.storage.split_manifest import SplitRecord
from hubel.training.candidate import Candidate, FoldResult
from hubel.training.prepared import TrainingData
from hubel.training.selection import cross_fit_selection
from hubel.training.strategies.ridge import RidgeSolution


def evaluate_selection(
    candidates: Sequence[Candidate],
    best: Candidate,
    task: Task,
    calibration: Calibration,
    held_out: HeldOutPredictions,
) -> Evaluation:
    """Score the validation outputs without selection bias. This is a collective.

    Args:
        candidates: All candidates, in order of cost.
        best: The selected candidate.
        task: The final task, with its decision rule.
        calibration: The final calibration, which applies to the outputs of `best`.
        held_out: The predictions that `calibration` was fitted to.
    """
    data, indices = best.prepared.data, best.validation_indices
    targets, group_ids = data.targets[indices], data.groups.similar_ids[indices]
    predictions = task.activate_logits(calibration(best.validation_outputs))
    choices = cross_fit_selection(candidates)
    for index, candidate in enumerate(candidates):
        if candidate is not best and (is_chosen := choices == index).any():
            alternative = task.calibrate_outputs(candidate.validation_outputs, targets)
            predictions[is_chosen] = alternative[is_chosen]
    validation = HeldOutPredictions(predictions, targets, group_ids)
    variance_factor = 1.0
    if len(best.folds) > 1:
        variance_factor = CROSS_VALIDATION_VARIANCE_FACTOR
    elif len(candidates) > 1 or best.prepared.refits_on_validation:
        variance_factor = REFIT_VARIANCE_FACTOR
    scores = score_predictions(
        task, validation, has_fitted_rule=True, variance_factor=variance_factor
    )
    scores["method"] = "cross-validation" if len(best.folds) > 1 else "validation"
    if isinstance(task, CategoricalTask) and "coverage" in scores:
        # The threshold is for the final model, and a probe has more held-out samples than these.
        scores["coverage"] = compute_coverage(task, held_out)
    samples = [data.decoded.samples[index] for index in indices]
    return Evaluation(scores, task, samples, targets, predictions, data.noun, group_ids)


def summarize_training(
    candidates: Sequence[Candidate],
    final_result: FoldResult,
    sample_count: int,
    *,
    refit_on_validation: bool,
) -> TrainingSummary:
    """Describe a run for the model card.

    Args:
        candidates: All candidates, the selected one first.
        final_result: The model to save.
        sample_count: The number of samples that it was trained on.
        refit_on_validation: Whether those include scored validation samples.
    """
    best = candidates[0]
    data, model = best.prepared.data, best.prepared.model
    ridge = None
    if isinstance(final_result.head, RidgeSolution):
        config = final_result.head.config
        ridge = RidgeSummary(penalty=config.penalty, block_count=config.block_count)
    trainer = None
    if final_result.trainer_state:
        plan = model.plan.ensemble_member or model.plan
        trainer = TrainerSummary.from_config(
            plan.get_trainer_config(),
            trains_head=plan.mode.trains_head,
            step_count=final_result.trainer_state.step,
        )
    return TrainingSummary(
        method=best.name,
        validation_errors={
            candidate.name: candidate.validation_error for candidate in (*candidates, *best.members)
        },
        sample_count=sample_count,
        unlabeled_count=len(data.unlabeled.samples) if data.unlabeled else 0,
        skipped_count=len(data.skipped),
        refit_on_validation=refit_on_validation,
        precision="bfloat16" if model.device_context.uses_bfloat16 else "float32",
        ridge=ridge,
        trainer=trainer,
    )


def collect_scalar_metrics(card: ModelCard) -> dict[str, float]:
    """Return the scalar validation scores, and the error of each candidate as `error/NAME`."""
    errors = {f"error/{name}": error for name, error in card.training.validation_errors.items()}
    return {
        key: value
        for key, value in (card.scores | errors).items()
        if isinstance(value, int | float)
    }


def create_split_records(
    data: TrainingData, folds: Sequence[Fold], train_indices: IndexArray
) -> list[SplitRecord]:
    """Return one row of `split.csv` per sample. The final model was trained on `train_indices`."""
    split_names = np.array([sample.split for sample in data.decoded.samples], object)
    for number, fold in enumerate(folds, 1):
        split_names[fold.validation_indices] = "valid" if len(folds) == 1 else f"fold {number}"
    is_trained_on = np.isin(np.arange(data.sample_count), train_indices).tolist()
    group_ids = data.groups.similar_ids.tolist()
    chunks = data.decoded.fingerprints.iterate_chunks(2**20)
    hashes = [value for chunk in chunks for value in compute_hashes(chunk)]
    return [
        SplitRecord(
            path=sample.source.location,
            label=data.task.format_target(data.targets[index]),
            split=split_names[index],
            group=group_ids[index],
            is_trained_on=is_trained_on[index],
            digest=data.decoded.digests[index],
            perceptual_hash=hashes[index],
        )
        for index, sample in enumerate(data.decoded.samples)
    ]
