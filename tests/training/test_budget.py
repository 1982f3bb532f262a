from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from support.images import create_image_arrays
from support.training import train_quickly

from hubel import Recipe
from hubel.config.effort import DEFAULT_BACKBONE, SMALL_BACKBONE
from hubel.core.dataset import Sample
from hubel.core.input_source import InputSource
from hubel.core.modality import get_modality
from hubel.core.plan import PlanRequest
from hubel.training import budget, context

SECONDS_PER_PIXEL = {DEFAULT_BACKBONE: 1e-6, SMALL_BACKBONE: 1e-7}


def measure_plan(plan):
    return SECONDS_PER_PIXEL[plan.architecture] * plan.preprocessor.input_cost


def test_time_limit_shortens_the_schedule(monkeypatch):
    monkeypatch.setattr(context, "FINISHING_SECONDS", 0)
    data = create_image_arrays({"disc": 110, "cross": 110})
    model = train_quickly(data, epochs=100_000, time="2s")
    assert 0 < model.card.training.trainer.step_count < 100_000


@pytest.mark.parametrize(
    ("seconds", "architecture", "image_size", "is_subset"),
    [
        (999, DEFAULT_BACKBONE, 224, False),
        (30, DEFAULT_BACKBONE, 128, False),
        (8, SMALL_BACKBONE, 224, False),
        (1, SMALL_BACKBONE, 96, True),
    ],
)
def test_time_limit_selects_the_best_affordable_plan(
    seconds, architecture, image_size, is_subset, monkeypatch
):
    monkeypatch.setattr(budget, "_measure_decoding_seconds", lambda *arguments: 0)
    sample = Sample(InputSource("#0", np.zeros((440, 570, 3), np.uint8)), ("disc",))
    request = PlanRequest(recipe=Recipe(), samples=[sample] * 1000, is_cpu=True)
    deadline = SimpleNamespace(get_remaining_seconds=lambda: seconds)
    plan = get_modality("image").create_plan(request)
    plan = budget.select_affordable_plan(plan, request, measure_plan, deadline)
    assert plan.architecture == architecture
    assert plan.preprocessor.height == image_size
    assert bool(plan.max_sample_count) == is_subset


def create_samples(labels):
    return [Sample(InputSource(f"#{index}", b""), (label,)) for index, label in enumerate(labels)]


def test_subset_keeps_samples_of_a_rare_class():
    samples = create_samples(["common"] * 990 + ["rare"] * 10)
    subset = budget.select_stratified_subset(samples, 100, 0, has_classes=True)
    assert Counter(sample.labels[0] for sample in subset) == {"common": 99, "rare": 8}


def test_subset_ignores_labels_that_are_not_classes():
    samples = create_samples(map(str, range(1000)))
    assert len(budget.select_stratified_subset(samples, 100, 0, has_classes=False)) == 100
