"""Simulate training on the audit's `suggested` column, on embeddings that `hubel embed` saved.

Each seed draws training samples, and tests on all others. The class is a file's directory. A weak
model sees only a few random projections of the embedding.

The first table corrupts a fraction of the labels, and accepts the audit's corrections. The second
leaves all but some labels empty, and accepts its suggestions for those rows.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import create_parser, print_header, print_row

from hubel.analysis.label_errors import (
    SuspectLabel,
    find_suspect_labels,
    refit_without_outliers,
    suggest_labels,
)
from hubel.core.dataset import Dataset, Sample
from hubel.core.input_source import InputSource
from hubel.core.types import BoolArray, FloatArray, IndexArray
from hubel.data.array_store import ArrayStore
from hubel.data.suggestions import remove_leaking_suggestions
from hubel.tasks.classification import ClassificationTask
from hubel.training.strategies.ridge import RidgeProblem, RidgeSolution
from hubel.utils.logging import logger

WEAK_FEATURE_COUNT = 24
NOISE_RATES = (0, 0.1)
PARTLY_LABELED_COUNT = 100
VALIDATION_FRACTION = 0.25


class Trial(NamedTuple):
    """Shuffled samples, of which the first `sample_count` are for training."""

    features: ArrayStore
    true_labels: IndexArray
    sample_count: int

    def fit_head(self, labels: IndexArray, is_used: BoolArray, **fields: str) -> RidgeSolution:
        class_names = list(map(str, range(self.true_labels.max() + 1)))
        problem = RidgeProblem(
            features=self.features,
            block_ends=self.features.shape,
            task=ClassificationTask.model_validate({"class_names": class_names, **fields}),
            targets=labels,
            group_ids=np.arange(self.sample_count),
        )
        return problem.fit_head(np.flatnonzero(is_used))

    def measure_test_accuracy(self, labels: IndexArray, is_used: BoolArray) -> float:
        indices = np.arange(self.sample_count, len(self.true_labels))
        outputs = self.fit_head(labels, is_used).compute_outputs(indices)
        return float((outputs.argmax(1) == self.true_labels[indices]).mean())

    def measure_validation_accuracy(
        self, labels: IndexArray, is_scored: BoolArray, is_trained: BoolArray
    ) -> float:
        indices = np.flatnonzero(is_scored)
        indices = indices[: round(VALIDATION_FRACTION * len(indices))]
        is_used = is_trained & ~np.isin(np.arange(self.sample_count), indices)
        outputs = self.fit_head(labels, is_used).compute_outputs(indices)
        return float((outputs.argmax(1) == labels[indices]).mean())


def create_trial(
    embeddings: FloatArray, labels: IndexArray, sample_count: int, is_weak: bool, seed: int
) -> Trial:
    rng = np.random.default_rng(seed)
    order = rng.permutation(len(labels))
    features = embeddings[order]
    if is_weak:
        features = features @ rng.normal(size=(features.shape[1], WEAK_FEATURE_COUNT))
    store = ArrayStore(len(features), features.shape[1:], np.float32)
    for index, row in enumerate(features.astype(np.float32)):
        store.write_row([index], row.tobytes())
    return Trial(store, labels[order], sample_count)


def apply_suggestions(
    labels: IndexArray, suggestions: list[SuspectLabel], offset: int = 0
) -> tuple[IndexArray, BoolArray]:
    """Return the `suggested` column, and the rows in which it differs from `label`."""
    suggested, is_changed = labels.copy(), np.zeros(len(labels), bool)
    for suggestion in suggestions:
        if suggestion.is_confident:
            suggested[offset + suggestion.sample_index] = int(suggestion.suggested)
            is_changed[offset + suggestion.sample_index] = True
    return suggested, is_changed


def select_training_rows(
    labels: IndexArray, is_user_label: BoolArray, is_suggestion: BoolArray
) -> BoolArray:
    """Return the rows that `hubel train` uses."""
    samples = [
        Sample(
            InputSource(str(index), ""), (str(labels[index]),), is_suggestion=is_suggestion[index]
        )
        for index in np.flatnonzero(is_user_label | is_suggestion)
    ]
    dataset = Dataset("the simulation", samples)
    remove_leaking_suggestions(dataset)
    return np.isin(range(len(labels)), [int(sample.source.name) for sample in dataset.samples])


def simulate_corrections(trial: Trial, noise_rate: float, seed: int) -> list[float]:
    rng = np.random.default_rng([seed, 1])
    true_labels, class_count = trial.true_labels[: trial.sample_count], trial.true_labels.max() + 1
    is_corrupted = rng.permutation(len(true_labels)) < noise_rate * len(true_labels)
    shifts = is_corrupted * rng.integers(1, class_count, len(true_labels))
    labels, is_any = (true_labels + shifts) % class_count, np.ones(len(true_labels), bool)
    head = refit_without_outliers(trial.fit_head(labels, is_any, class_weight="balanced"))
    task = head.problem.task
    predictions = task.calibrate_outputs(head.compute_leave_one_out_outputs(), labels)
    suspects = find_suspect_labels(task, predictions, labels)
    suggested, is_changed = apply_suggestions(labels, suspects)
    is_trained = select_training_rows(suggested, ~is_changed, is_changed)
    return [
        (predictions.argmax(1) != labels).mean(),
        len(suspects) / len(labels),
        is_corrupted[[suspect.sample_index for suspect in suspects]].sum() / len(labels),
        is_changed.mean(),
        trial.measure_test_accuracy(labels, is_any),
        trial.measure_test_accuracy(suggested, is_trained),
        trial.measure_validation_accuracy(suggested, ~is_changed, is_trained),
    ]


def simulate_completion(trial: Trial) -> list[float]:
    labels = trial.true_labels[: trial.sample_count]
    is_labeled = np.arange(len(labels)) < PARTLY_LABELED_COUNT
    head = refit_without_outliers(trial.fit_head(labels, is_labeled, class_weight="balanced"))
    task = head.problem.task
    calibration = task.fit_calibration(head.compute_leave_one_out_outputs(), labels[is_labeled])
    outputs = head.compute_outputs(np.flatnonzero(~is_labeled))
    suggestions = suggest_labels(task, task.activate_logits(calibration(outputs)))
    suggested, is_filled = apply_suggestions(labels, suggestions, PARTLY_LABELED_COUNT)
    is_trained = select_training_rows(suggested, is_labeled, is_filled)
    return [
        is_filled[~is_labeled].mean(),
        trial.measure_validation_accuracy(suggested, is_labeled, is_labeled | is_filled),
        trial.measure_test_accuracy(labels, is_labeled),
        trial.measure_test_accuracy(suggested, is_trained),
        trial.measure_validation_accuracy(suggested, is_labeled, is_trained),
    ]


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("embeddings", type=Path, nargs="+", help="an .npz file for each dataset")
    parser.add_argument("--seeds", type=int, default=20, help="the number of trials")
    parser.add_argument("--samples", type=int, default=400, help="the size of the training set")
    arguments = parser.parse_args()
    logger.disabled = True
    correction_rows, completion_rows = [], []
    for path in arguments.embeddings:
        with np.load(path) as arrays:
            embeddings = arrays["embeddings"]
            class_names = [Path(name).parent.name for name in arrays["paths"]]
        labels = np.unique(class_names, return_inverse=True)[1]
        for model_name in ("weak", "full"):
            corrections, completions = [], []
            for seed in range(arguments.seeds):
                trial = create_trial(
                    embeddings, labels, arguments.samples, model_name == "weak", seed
                )
                corrections.append(
                    [simulate_corrections(trial, rate, seed) for rate in NOISE_RATES]
                )
                completions.append(simulate_completion(trial))
            for rate, means in zip(NOISE_RATES, np.mean(corrections, axis=0), strict=True):
                correction_rows.append((path.stem, model_name, [rate, *means]))
            completion_rows.append((path.stem, model_name, np.mean(completions, axis=0)))

    score_names = "Test, label", "Test, suggested", "Validation, suggested"
    finding_names = "Corrupted", "Disagree", "Suspect", "Suspect and corrupted", "Changed"
    completion_names = "Filled", "Validation, if all were trained on"
    for names, rows in [(finding_names, correction_rows), (completion_names, completion_rows)]:
        print_header("Dataset", "Model", *names, *score_names)
        for dataset_name, model_name, fractions in rows:
            print_row(dataset_name, model_name, *(f"{fraction:.1%}" for fraction in fractions))
        print()


if __name__ == "__main__":
    main()
