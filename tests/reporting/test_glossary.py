import pytest

from hubel.config.registry import TASKS
from hubel.reporting.glossary import describe_metric


@pytest.mark.parametrize("task_name", list(TASKS))
def test_every_headline_metric_is_described(task_name):
    keys = TASKS.load_class(task_name).headline_metrics
    assert [key for key in keys if not describe_metric(key, "image")] == []
