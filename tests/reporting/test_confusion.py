from types import SimpleNamespace

import numpy as np

from hubel.reporting.confusion import MAX_CLASS_COUNT, create_confusion_matrix
from hubel.tasks.classification import ClassificationTask


def create_matrix(class_count, targets, predicted):
    task = ClassificationTask(class_names=[f"class{index}" for index in range(class_count)])
    evaluation = SimpleNamespace(
        targets=np.array(targets), predictions=np.eye(class_count)[predicted]
    )
    return create_confusion_matrix(task, evaluation, SimpleNamespace(render_thumbnails=list))


def test_rows_are_true_classes_and_columns_are_predicted_classes():
    matrix = create_matrix(2, targets=[0, 0, 0, 1], predicted=[0, 1, 1, 1])
    assert [[cell.sample_count for cell in row] for row in matrix.rows] == [[1, 2], [0, 1]]


def test_the_most_confused_pair_counts_both_directions():
    matrix = create_matrix(4, targets=[0, 0, 2, 2, 3], predicted=[1, 1, 3, 3, 2])
    assert matrix.most_confused == ("class2", "class3", 3)


def test_a_truncated_matrix_keeps_the_confused_classes():
    matrix = create_matrix(20, targets=[*range(20), 18], predicted=[*range(20), 19])
    assert len(matrix.class_names) == MAX_CLASS_COUNT
    assert matrix.class_names[-2:] == ["class18", "class19"]
