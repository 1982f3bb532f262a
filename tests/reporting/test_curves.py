import numpy as np
import pytest

from hubel.core.dataset import Sample
from hubel.core.input_source import InputSource
from hubel.inference.evaluation import Evaluation
from hubel.reporting.charts import HEIGHT, WIDTH
from hubel.reporting.curves import MAX_CURVE_COUNT, create_curve_section
from hubel.tasks.classification import ClassificationTask


@pytest.fixture(scope="module")
def evaluation():
    """Eight classes, of which a later one is easier."""
    task = ClassificationTask(class_names=list("abcdefgh"))
    targets = np.arange(4000) % 8
    logits = np.random.default_rng(0).normal(size=(4000, 8)) + np.diag(np.arange(8) / 2)[targets]
    samples = [Sample(InputSource("", b""), (task.class_names[index],)) for index in targets]
    return Evaluation.from_predictions(task, samples, task.activate_logits(logits), "image")


def test_the_hardest_classes_are_plotted(evaluation):
    section = create_curve_section(evaluation)
    assert (section.shown_count, section.total_count) == (MAX_CURVE_COUNT, 8)
    assert [name[0] for name, _ in section.charts[0].named_lines] == list("abcdef")


@pytest.mark.parametrize(("chart_index", "key"), [(0, "auroc"), (1, "average_precision")])
def test_the_area_under_a_line_is_its_metric(evaluation, chart_index, key):
    _, points = create_curve_section(evaluation).charts[chart_index].named_lines[3]
    x_values, y_values = np.transpose(points)
    area = np.trapezoid(1 - y_values / HEIGHT, x_values / WIDTH)
    assert area == pytest.approx(evaluation["per_class"]["d"][key], abs=0.003)
