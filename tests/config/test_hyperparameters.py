import pytest
from hypothesis import given
from hypothesis import strategies as st

from hubel import Recipe
from hubel.config.hyperparameters import apply_recipe, compute_input_size, requests_fine_tuning
from hubel.config.trainer import AugmentationConfig, TrainerConfig
from hubel.errors import UsageError

DEFAULTS = TrainerConfig(
    epochs=1, batch_size=8, optimizer="adamw", learning_rate=1, momentum=0.1, weight_decay=1
)
# A recipe key, a value that differs from `DEFAULTS`, and the field that it must reach.
TRAINER_OVERRIDES = [
    ("depth", 0.25, "trainable_fraction"),
    ("epochs", 7, "epochs"),
    ("patience", 3, "early_stopping_patience"),
    ("batch_size", 12, "batch_size"),
    ("optimiser", "sgd", "optimizer"),
    ("learning_rate", 0.5, "learning_rate"),
    ("momentum", 0.7, "momentum"),
    ("schedule", "cosine", "schedule"),
    ("warm_up", 0.3, "warmup_fraction"),
    ("weight_decay", 0.2, "weight_decay"),
    ("label_smoothing", 0.4, "label_smoothing"),
    ("rising_size", True, "progressive_resizing"),
    ("shared_norms", False, "sync_batchnorm"),
    ("adversarial", 0.1, "adversarial_epsilon"),
    ("fooling", 0.5, "fooling_fraction"),
]
AUGMENTATION_OVERRIDES = [
    ("rotation", 30, "rotation_degrees"),
    ("scale", 0.1, "scale"),
    ("crop", 0.1, "translation"),
    ("resized_crop", 0.1, "min_crop_area"),
    ("light", 0.1, "brightness"),
    ("colour", 0.1, "saturation"),
    ("mirror", True, "horizontal_flip"),
    ("upside_down", True, "vertical_flip"),
    ("time_mask", 0.1, "time_mask"),
    ("frequency_mask", 0.1, "frequency_mask"),
    ("word_dropout", 0.1, "token_dropout"),
]


@pytest.mark.parametrize(("key", "value", "field"), TRAINER_OVERRIDES)
def test_a_recipe_key_changes_exactly_its_trainer_field(key, value, field):
    config = apply_recipe(DEFAULTS, Recipe(**{key: value}))
    assert dict(config) == dict(DEFAULTS) | {field: value}


@pytest.mark.parametrize(("key", "value", "field"), AUGMENTATION_OVERRIDES)
def test_a_recipe_key_changes_exactly_its_augmentation_field(key, value, field):
    config = apply_recipe(DEFAULTS, Recipe(**{key: value}))
    assert config.augmentation == AugmentationConfig(**{field: value})


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({}, False), ({"epochs": 0}, False), ({"mirror": False}, False), ({"rotation": 5}, True)],
)
def test_only_enabled_settings_request_fine_tuning(fields, expected):
    assert requests_fine_tuning(Recipe(**fields)) is expected


def test_a_batch_must_give_each_rank_two_samples(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "4")
    with pytest.raises(UsageError, match=r"batch_size=6 .* batch_size >= 8"):
        apply_recipe(DEFAULTS, Recipe(batch_size=6))


@given(st.floats(128, 512), st.floats(1 / 16, 16))
def test_the_input_size_keeps_the_requested_area(size, aspect_ratio):
    height, width = compute_input_size(size, aspect_ratio, stride=1)
    assert height * width == pytest.approx(size**2, rel=0.03)


def test_progressive_resizing_costs_less_than_full_size():
    config = DEFAULTS.model_copy(update={"progressive_resizing": True})
    assert config.estimate_cost(0, 1) == pytest.approx(0.45 * 0.75**2 + 0.2 * 0.875**2 + 0.35)
