"""The steps of `Task.calibrate_decision_rule` that the tasks with classes share."""

from hubel.core.bounds import compute_min_sample_count, find_accuracy_threshold, find_lower_bound
from hubel.core.categorical import CategoricalTask
from hubel.core.decision_rule import GUARANTEE_CONFIDENCE, Guarantees, HeldOutPredictions
from hubel.core.types import FloatArray
from hubel.errors import DataError, UsageError
from hubel.utils.logging import format_count, format_list


def resolve_recalls(task: CategoricalTask, guarantees: Guarantees) -> dict[str, float]:
    """Return the recalls in `guarantees` by the spelling of `task.class_names`."""
    [indices] = task.get_class_indices([list(guarantees.recall)])
    if len(set(indices)) < len(indices):
        raise UsageError(f"--recall names a class twice in {format_list(guarantees.recall)}.")
    names = [task.class_names[index] for index in indices]
    return dict(zip(names, guarantees.recall.values(), strict=True))


def find_recall_bound(
    task: CategoricalTask,
    held_out: HeldOutPredictions,
    scores: FloatArray,
    class_name: str,
    recall: float,
) -> float:
    """Return the highest threshold on `scores` that guarantees the `recall` of a class.

    Raises:
        DataError: If the class has too few independent samples.
    """
    is_positive = task.to_multi_hot(held_out.targets)[:, task.class_names.index(class_name)]
    group_ids = held_out.group_ids[is_positive]
    bound = find_lower_bound(scores[is_positive], 1 - recall, group_ids)
    if bound is None:
        sample_count, group_count = len(group_ids), len(set(group_ids.tolist()))
        groups = f" in {format_count(group_count, 'group')}" if group_count < sample_count else ""
        raise DataError(
            f"A recall of {recall:g} for '{class_name}' cannot be guaranteed from "
            f"{format_count(sample_count, 'held-out sample')}{groups} of that class. At "
            f"{GUARANTEE_CONFIDENCE:.0%} confidence it takes at least "
            f"{compute_min_sample_count(1 - recall):,} independent samples. Add samples, or lower "
            "--recall."
        )
    return bound


def fit_abstention[TaskT: CategoricalTask](
    task: TaskT, held_out: HeldOutPredictions, guarantees: Guarantees
) -> TaskT:
    """Return a copy of `task` that abstains as often as `guarantees.accuracy` requires.

    Raises:
        DataError: If no confidence threshold guarantees that accuracy.
    """
    recall_classes = list(resolve_recalls(task, guarantees))
    task = task.model_copy(update={"min_confidence": 0, "recall_classes": recall_classes})
    if guarantees.accuracy is None:
        return task
    predictions, targets, group_ids = held_out
    predicted = task.predict_targets(predictions)
    threshold = find_accuracy_threshold(
        task.compute_likelihoods(predictions, predicted),
        task.check_predictions(predictions, targets),
        guarantees.accuracy,
        group_ids,
        is_always_accepted=task.has_recall_class(predicted),
    )
    if threshold is None:
        conflict = " The predictions that --recall forces count too." if recall_classes else ""
        raise DataError(
            f"No confidence threshold guarantees an accuracy of {guarantees.accuracy:g} from "
            f"{format_count(len(targets), 'held-out sample')}. At {GUARANTEE_CONFIDENCE:.0%} "
            f"confidence it takes at least {compute_min_sample_count(1 - guarantees.accuracy):,} "
            f"confident predictions without a mistake, or more with some.{conflict} Add samples, "
            "or lower --accuracy."
        )
    return task.model_copy(update={"min_confidence": threshold})
