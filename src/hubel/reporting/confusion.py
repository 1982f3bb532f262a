"""The confusion matrix of a report, with example thumbnails in its cells."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, product
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hubel.core.categorical import CategoricalTask

if TYPE_CHECKING:
    from hubel.inference.evaluation import Evaluation
    from hubel.reporting.sections import PreviewSource

MAX_CLASS_COUNT = 10
_THUMBNAILS_PER_CELL = 4
# From this many classes on, a cell is too small for a partly filled 2 x 2 grid of thumbnails.
_DENSE_CLASS_COUNT = 7


class ConfusedPair(NamedTuple):
    """Two classes, and how often either was predicted for the other."""

    first_name: str
    second_name: str
    mistake_count: int


class MatrixCell(NamedTuple):
    """The number of samples with one true and one predicted class, and a few as data URLs."""

    sample_count: int
    thumbnail_urls: list[str]


class ConfusionMatrix(NamedTuple):
    """The most confused `class_names` of `total_class_count`. Rows are the true classes."""

    class_names: list[str]
    rows: list[list[MatrixCell]]
    total_class_count: int
    most_confused: ConfusedPair | None


def create_confusion_matrix(
    task: CategoricalTask, evaluation: "Evaluation", previews: "PreviewSource"
) -> ConfusionMatrix:
    """Return the confusion matrix of up to `MAX_CLASS_COUNT` classes, the most confused first."""
    cells = _group_samples(task, evaluation)
    pair_counts: Counter[tuple[int, int]] = Counter()
    for cell, sample_indices in cells.items():
        if min(cell) != max(cell):
            pair_counts[min(cell), max(cell)] += len(sample_indices)
    ranked_pairs = pair_counts.most_common()
    confused_classes = chain.from_iterable(pair for pair, _ in ranked_pairs)
    scored_classes = sorted({true_class for true_class, _ in cells})
    classes = sorted(list(dict.fromkeys([*confused_classes, *scored_classes]))[:MAX_CLASS_COUNT])

    most_confused = None
    if ranked_pairs:
        (first, second), mistake_count = ranked_pairs[0]
        most_confused = ConfusedPair(
            task.class_names[first], task.class_names[second], mistake_count
        )
    is_dense = len(classes) >= _DENSE_CLASS_COUNT
    return ConfusionMatrix(
        class_names=[task.class_names[index] for index in classes],
        rows=[
            [_create_cell(cells.get((row, column), []), previews, is_dense) for column in classes]
            for row in classes
        ],
        total_class_count=len(task.class_names),
        most_confused=most_confused,
    )


def _group_samples(
    task: CategoricalTask, evaluation: "Evaluation"
) -> dict[tuple[int, int], list[int]]:
    """Return the sample indices by `(true class, predicted class)`.

    With several labels per sample, each false negative is paired with each false positive.
    """
    predicted_rows = task.to_multi_hot(task.predict_targets(evaluation.predictions))
    target_rows = task.to_multi_hot(evaluation.targets)
    cells = defaultdict(list)
    for sample_index, (predicted, target) in enumerate(
        zip(predicted_rows, target_rows, strict=True)
    ):
        for class_index in np.flatnonzero(predicted & target).tolist():
            cells[class_index, class_index].append(sample_index)
        false_negatives = np.flatnonzero(target & ~predicted).tolist()
        false_positives = np.flatnonzero(predicted & ~target).tolist()
        for true_class, predicted_class in product(false_negatives, false_positives):
            cells[true_class, predicted_class].append(sample_index)
    return cells


def _create_cell(
    sample_indices: Sequence[int], previews: "PreviewSource", is_dense: bool
) -> MatrixCell:
    is_single = is_dense and len(sample_indices) < _THUMBNAILS_PER_CELL
    shown_indices = sample_indices[: 1 if is_single else _THUMBNAILS_PER_CELL]
    return MatrixCell(len(sample_indices), previews.render_thumbnails(shown_indices))
