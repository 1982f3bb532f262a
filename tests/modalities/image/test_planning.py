import pytest

from hubel import Recipe
from hubel.config.effort import DEFAULT_BACKBONE, SMALL_BACKBONE
from hubel.core.modality import ImageSize
from hubel.core.plan import PlanRequest, TrainingMode
from hubel.errors import UsageError
from hubel.modalities.image.planning import create_image_plan, propose_cheaper_plans


def create_plan(image_size=500, **fields):
    request = PlanRequest(
        recipe=Recipe(**fields), samples=[], is_cpu=True, assumed_sample_count=900
    )
    return create_image_plan(request, ImageSize(image_size, 1))


@pytest.mark.parametrize(
    ("fields", "mode", "is_pretrained"),
    [
        ({}, TrainingMode.FINE_TUNING, True),
        ({"depth": 0}, TrainingMode.LINEAR_PROBE, True),
        ({"effort": "fast"}, TrainingMode.LINEAR_PROBE, True),
        ({"effort": "fast", "epochs": 1}, TrainingMode.FINE_TUNING, True),
        ({"adversarial": 0.01}, TrainingMode.END_TO_END, True),
        ({"scratch": True}, TrainingMode.END_TO_END, False),
        ({"arch": "mlp"}, TrainingMode.END_TO_END, False),
    ],
)
def test_recipe_determines_the_training_mode(fields, mode, is_pretrained):
    plan = create_plan(**fields)
    assert (plan.mode, plan.is_pretrained) == (mode, is_pretrained)


@pytest.mark.parametrize(
    ("image_size", "fields", "expected"),
    [
        (28, {}, 96),
        (128, {}, 160),
        (500, {}, 224),
        (28, {"scratch": True}, 28),
        (500, {"scratch": True}, 48),
        (500, {"size": 100}, 100),
    ],
)
def test_input_size_follows_the_images_within_limits(image_size, fields, expected):
    assert create_plan(image_size, **fields).preprocessor.shape == (expected, expected, 3)


def test_initialization_is_rejected_for_pretrained_weights():
    with pytest.raises(UsageError, match="init='he' does not apply to pretrained weights"):
        create_plan(init="he")


def test_cheaper_plans_end_with_the_small_backbone_at_the_minimum_size():
    first, *_, last = propose_cheaper_plans(create_plan(), Recipe())
    assert (first.architecture, first.preprocessor.height) == (DEFAULT_BACKBONE, 224)
    assert (last.architecture, last.preprocessor.height) == (SMALL_BACKBONE, 96)


def test_cheaper_plans_keep_a_requested_size():
    plans = propose_cheaper_plans(create_plan(size=200), Recipe(size=200))
    assert {plan.preprocessor.height for plan in plans} == {200}


def test_scratch_plan_has_no_cheaper_alternative():
    assert list(propose_cheaper_plans(create_plan(scratch=True), Recipe(scratch=True))) == []
