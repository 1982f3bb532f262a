"""Measure how often Hubel's intervals and guaranteed thresholds hold on new data.

With datasets, the features of each are extracted once. Every trial then trains a linear probe on
a random subset, through the real pipeline, and tests it on all other images.

Without datasets, the classifier's outputs are simulated, so that the test set can be large enough
to give the true rates. That also covers groups of copies and the selection among candidates.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import numpy as np
import torch
from common import create_parser, print_header, print_row

from hubel.config.recipe import Recipe
from hubel.core.bounds import find_recall_threshold
from hubel.core.dataset import ReadOptions
from hubel.core.decision_rule import Guarantees, HeldOutPredictions
from hubel.core.types import FloatArray, IndexArray
from hubel.data.loading import load_dataset
from hubel.errors import DataError
from hubel.inference.scoring import REFIT_VARIANCE_FACTOR, score_predictions
from hubel.tasks.classification import ClassificationTask
from hubel.training.candidate import Candidate, score_outputs
from hubel.training.pipeline import train_prepared
from hubel.training.preparation import prepare_run
from hubel.training.prepared import PreparedRun, SampleGroups
from hubel.training.selection import cross_fit_selection, rank_candidates

# The outcomes of one trial, by the name of their column. A rule that was refused has no entry.
type Trial = dict[str, float]

SIMULATED_TEST_COUNT = 200_000
SIMULATED_TASK = ClassificationTask(class_names=["a", "b", "c"])
CANDIDATE_COUNT = 3
COLUMNS = (
    *("reported accuracy", "test accuracy", "interval covers", "called chance"),
    *("`evaluate --recall` holds", "`calibrate --recall` holds", "`--accuracy` holds", "answered"),
)


def check_claims(
    task: ClassificationTask,
    scores: Any,
    held_out: HeldOutPredictions,
    test: HeldOutPredictions,
    recall: float,
    accuracy: float,
) -> Trial:
    """Test the `scores` of a model, and the rules that `held_out` gives for its first class."""
    test_accuracy = task.check_predictions(test.predictions, test.targets).mean()
    trial = {
        "reported accuracy": scores["accuracy"],
        "test accuracy": test_accuracy,
        "interval covers": scores["interval"][0] <= test_accuracy <= scores["interval"][1],
        "called chance": not scores["better_than_chance"],
    }
    name, positives = task.class_names[0], test.predictions[test.targets == 0]
    point = find_recall_threshold(
        name, held_out.predictions[:, 0], held_out.targets == 0, held_out.group_ids, recall
    )
    if point["guaranteed"]:
        test_recall = np.mean(positives[:, 0] >= point["threshold"])
        trial["`evaluate --recall` holds"] = test_recall >= recall
    if rule := fit_rule(task, held_out, Guarantees(recall={name: recall})):
        test_recall = np.mean(rule.predict_targets(positives) == 0)
        trial["`calibrate --recall` holds"] = test_recall >= recall
    if rule := fit_rule(task, held_out, Guarantees(accuracy=accuracy)):
        predicted = rule.predict_targets(test.predictions)
        confidences = rule.compute_likelihoods(test.predictions, predicted)
        is_answered = ~rule.find_abstentions(predicted, confidences)
        trial["`--accuracy` holds"] = np.mean((predicted == test.targets)[is_answered]) >= accuracy
        trial["answered"] = is_answered.mean()
    return trial


def fit_rule(
    task: ClassificationTask, held_out: HeldOutPredictions, guarantees: Guarantees
) -> ClassificationTask | None:
    """Return the calibrated task, or None if Hubel says that the data cannot support it."""
    try:
        return task.calibrate_decision_rule(held_out, guarantees)
    except DataError:
        return None


def select_samples(prepared: PreparedRun, indices: IndexArray, targets: IndexArray) -> PreparedRun:
    """Return the run that has only the samples at `indices`, with `targets` as their labels."""
    data, decoded, features = prepared.data, prepared.data.decoded, prepared.model.features
    assert features is not None
    decoded = replace(
        decoded,
        samples=[decoded.samples[index] for index in indices],
        arrays=decoded.arrays.select_rows(indices),
        digests=[decoded.digests[index] for index in indices],
    )
    groups = SampleGroups(*(np.unique(ids[indices], return_inverse=True)[1] for ids in data.groups))
    counts = data.task.get_class_counts(targets).values()
    task = data.task.model_copy(update={"training_counts": list(counts)})
    return replace(
        prepared,
        data=replace(data, decoded=decoded, targets=targets, groups=groups, task=task),
        model=replace(prepared.model, features=features.select_rows(indices)),
    )


def run_probe_trial(
    prepared: PreparedRun, sample_count: int, seed: int, *, shuffles_labels: bool
) -> tuple[ClassificationTask, Any, HeldOutPredictions, HeldOutPredictions]:
    """Train on about `sample_count` samples, and return the arguments of `check_claims`."""
    rng, data = np.random.default_rng(seed), prepared.data
    group_ids = data.groups.similar_ids
    order = rng.permutation(group_ids.max() + 1)[group_ids]
    is_training = order < np.sort(order)[sample_count]
    targets = rng.permutation(data.targets) if shuffles_labels else data.targets
    indices, test_indices = np.flatnonzero(is_training), np.flatnonzero(~is_training)
    model = train_prepared(select_samples(prepared, indices, targets[indices])).model
    assert prepared.model.features is not None
    assert model.held_out is not None
    with torch.no_grad():
        logits = model.network.head(torch.from_numpy(prepared.model.features[test_indices]).float())
    task = cast(ClassificationTask, model.card.task)
    predictions = task.activate_logits(logits.numpy())
    test = HeldOutPredictions(predictions, targets[test_indices], group_ids[test_indices])
    return task, model.scores, model.held_out, test


def prepare_dataset(path: Path) -> PreparedRun:
    """Extract the features of all splits of the dataset at `path`."""
    recipe = Recipe(effort="fast", epochs=0, scratch=False, precision="float32", device="cpu")
    dataset = load_dataset(path, ReadOptions.from_recipe(recipe))
    dataset.samples = [sample._replace(split="train") for sample in dataset.samples]
    return prepare_run(dataset, recipe)


def draw_outputs(rng: np.random.Generator, targets: IndexArray, separation: float) -> FloatArray:
    """Return Gaussian logits, whose mean is `separation` for the true class."""
    class_count = SIMULATED_TASK.output_count
    noise = rng.normal(size=(len(targets), class_count))
    return np.asarray(separation * np.eye(class_count)[targets] + noise, np.float32)


def select_outputs(
    outputs: list[FloatArray], targets: IndexArray, group_ids: IndexArray
) -> tuple[int, FloatArray]:
    """Return the index of the selected one of `outputs`, and the outputs that Hubel scores."""
    groups = SimpleNamespace(similar_ids=group_ids)
    data = SimpleNamespace(task=SIMULATED_TASK, targets=targets, groups=groups)
    # With this recipe the lowest error always wins, which gives the largest selection bias.
    strategy: Any = SimpleNamespace(prepared=SimpleNamespace(data=data, recipe=Recipe(epochs=1)))
    candidates = []
    for array in outputs:
        error, loss = score_outputs(SIMULATED_TASK, array, targets)
        candidates.append(
            Candidate(
                strategy=strategy,
                results=[],
                validation_indices=np.arange(len(targets)),
                validation_outputs=array,
                validation_error=error,
                validation_loss=loss,
            )
        )
    best = rank_candidates(candidates)[0]
    chosen = np.stack(outputs)[cross_fit_selection(candidates), np.arange(len(targets))]
    return [candidate is best for candidate in candidates].index(True), chosen


def run_simulated_trials(
    trial_count: int, count: int, separation: float, copy_count: int = 1, candidate_count: int = 1
) -> Iterator[Trial]:
    """Yield trials with `count` distinct validation samples, each present `copy_count` times."""
    rng, task = np.random.default_rng(0), SIMULATED_TASK
    test_targets = rng.integers(task.output_count, size=SIMULATED_TEST_COUNT)
    # NumPy reduces over a short axis much faster if that axis is the outer one.
    test_outputs = np.asfortranarray(draw_outputs(rng, test_targets, separation))
    group_ids = np.arange(count).repeat(copy_count)
    for _ in range(trial_count):
        targets = rng.integers(task.output_count, size=count)
        outputs = [
            draw_outputs(rng, targets, separation)[group_ids] for _ in range(candidate_count)
        ]
        targets = targets[group_ids]
        best_index, scored_outputs = select_outputs(outputs, targets, group_ids)
        calibration = task.fit_calibration(outputs[best_index], targets)
        scored, held_out, test = (
            HeldOutPredictions(task.activate_logits(calibration(array)), labels, group_ids)
            for array, labels in [
                (scored_outputs, targets),
                (outputs[best_index], targets),
                (test_outputs, test_targets),
            ]
        )
        factor = REFIT_VARIANCE_FACTOR if candidate_count > 1 else 1
        scores = score_predictions(task, scored, has_fitted_rule=True, variance_factor=factor)
        trial = check_claims(task, scores, held_out, test, recall=0.95, accuracy=0.98)
        yield trial | {"winner": task.check_predictions(held_out.predictions, targets).mean()}


def print_trials(name: str, trials: list[Trial]) -> None:
    """Print the mean of each column, with the number of trials if a rule was refused in some."""
    values = defaultdict(list)
    for trial in trials:
        for column, value in trial.items():
            values[column].append(value)
    cells = []
    for column in COLUMNS:
        count = len(values[column])
        suffix = f" of {count}" if count < len(trials) and "holds" in column else ""
        cells.append(f"{np.mean(values[column]):.1%}{suffix}" if count else "refused")
    if values["winner"] and values["winner"] != values["reported accuracy"]:
        cells[0] += f" (winner's own: {np.mean(values['winner']):.1%})"
    print_row(name, *cells)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("datasets", nargs="*", type=Path)
    parser.add_argument("--trials", type=int, help="default: 500 simulated, or 100 for each size")
    parser.add_argument("--sizes", type=int, nargs="+", default=[150, 500])
    parser.add_argument("--recall", type=float, default=0.9, help="for datasets")
    parser.add_argument("--accuracy", type=float, default=0.95, help="for datasets")
    parser.add_argument("--shuffle-labels", action="store_true")
    arguments = parser.parse_args()
    logging.getLogger("hubel").setLevel(logging.ERROR)
    print_header("Setting", *COLUMNS)
    if not arguments.datasets:
        settings = {
            "Weak model, 200 samples": (200, 1.2),
            "Good model, 200 samples": (200, 3),
            "Good model, 1,000 samples": (1000, 3),
            "Good model, 300 samples in 5 copies each": (300, 3, 5),
            "Best of 3 equal models, 200 samples": (200, 3, 1, CANDIDATE_COUNT),
            "Best of 3 random models, 200 samples": (200, 0, 1, CANDIDATE_COUNT),
        }
        for name, setting in settings.items():
            print_trials(name, list(run_simulated_trials(arguments.trials or 500, *setting)))
    for path in arguments.datasets:
        prepared = prepare_dataset(path)
        for size in arguments.sizes:
            trials = [
                check_claims(
                    *run_probe_trial(
                        prepared, size, seed, shuffles_labels=arguments.shuffle_labels
                    ),
                    arguments.recall,
                    arguments.accuracy,
                )
                for seed in range(arguments.trials or 100)
            ]
            print_trials(f"{path.name}, {size} images", trials)


if __name__ == "__main__":
    main()
