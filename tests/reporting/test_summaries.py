import pytest
from support.toy_task import ToyRegressionTask

from hubel.reporting.summaries import format_calibration, format_class_balance, format_scores


def test_a_task_without_classes_reports_its_own_metric():
    lines = format_scores(ToyRegressionTask(), {"count": 60, "mae": 1.25}, "image")
    assert lines == ["Evaluation on 60 images: mean absolute error 1.25."]


def test_a_score_from_few_samples_is_called_rough():
    assert "rough" in format_scores(ToyRegressionTask(), {"count": 9, "mae": 1}, "image")[-1]


def test_a_model_at_chance_says_so_before_its_score():
    scores = {"count": 60, "mae": 1, "better_than_chance": False}
    first_line, second_line = format_scores(ToyRegressionTask(), scores, "image")
    assert "not measurably better than chance" in first_line
    assert "the labels are wrong" in first_line
    assert second_line.startswith("Evaluation on 60 images")


@pytest.mark.parametrize(
    ("fraction", "min_confidence", "ending"),
    [
        (0, None, "at least 230 confident predictions without a mistake."),
        (0.5, 0.8765431, "50.0% of the images at 99% accuracy, with --min-confidence 0.876544."),
        (1, 0.5, "100.0% of the images at 99% accuracy."),
    ],
)
def test_coverage_names_a_threshold_only_if_one_is_needed(fraction, min_confidence, ending):
    coverage = {"accuracy": 0.99, "share": fraction, "min_confidence": min_confidence}
    assert format_calibration({"ece": 0.01, "coverage": coverage}, "image").endswith(ending)


@pytest.mark.parametrize(
    ("class_counts", "expected"),
    [
        ({"a": 50, "b": 10}, "imbalanced: sizes range from 10 ('b') to 50 ('a')"),
        ({"a": 49, "b": 10}, "roughly balanced"),
        ({"a": 3, "b": 3}, "balanced, with 3 samples each"),
    ],
)
def test_class_balance_compares_the_smallest_and_the_largest_class(class_counts, expected):
    assert expected in format_class_balance(class_counts)
