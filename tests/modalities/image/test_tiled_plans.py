import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hubel.config.recipe import Recipe
from hubel.config.tiling import MAX_TILE_COUNT, select_tile_size
from hubel.core.modality import ImageSize
from hubel.core.plan import PlanRequest, TrainingMode
from hubel.errors import UsageError
from hubel.modalities.image.preprocessing import ImagePreprocessor
from hubel.modalities.image.tiling import compute_tile_grid, create_tiled_plan
from hubel.utils.images import find_salient_tile


def measure_size(width, height):
    return ImageSize((width * height) ** 0.5, width / height)


def create_plan(tile_size, **fields):
    recipe = Recipe.create(tile=tile_size, **fields)
    request = PlanRequest(recipe=recipe, samples=[], is_cpu=True, assumed_sample_count=100)
    return create_tiled_plan(request, measure_size(3000, 1800), tile_size)


def test_each_tile_is_resized_like_an_image_of_its_size():
    assert create_plan(600).preprocessor.description == "5 x 3 tiles of 224 x 224 pixels"
    assert create_plan(600, size=96).preprocessor.shape == (3 * 96, 5 * 96, 3)


def test_zero_epochs_solve_a_linear_head():
    assert create_plan(600).mode is TrainingMode.HEAD_TRAINING
    assert create_plan(600, epochs=0).mode is TrainingMode.LINEAR_PROBE


@pytest.mark.parametrize(
    "fields", [{"scratch": True}, {"depth": 0.5}, {"mirror": True}, {"adversarial": 0.01}]
)
def test_settings_that_train_the_backbone_are_refused(fields):
    with pytest.raises(UsageError, match="tile=600 requires a frozen"):
        create_plan(600, **fields)


def test_too_many_tiles_are_refused():
    with pytest.raises(UsageError, match="tile=32 gives 94 x 56 tiles"):
        create_plan(32, size=224)


def test_a_tile_count_in_place_of_a_size_is_refused():
    with pytest.raises(UsageError, match="side of a tile in pixels"):
        Recipe.create(tile=4)


def test_a_stored_grid_must_divide_the_input():
    with pytest.raises(ValueError, match="multiples of tile_grid"):
        ImagePreprocessor(height=64, width=64, tile_grid=(2, 3))


@given(st.integers(1000, 20_000), st.integers(1000, 20_000))
def test_the_automatic_tile_count_is_bounded(width, height):
    image_size = measure_size(width, height)
    rows, columns = compute_tile_grid(image_size, select_tile_size(image_size.size, 224))
    assert 4 <= rows * columns <= 1.5 * MAX_TILE_COUNT


def test_the_salient_tile_is_scaled_to_the_original_image():
    saliency = np.zeros((20, 30))
    saliency[10, 29] = 1
    assert find_salient_tile(saliency, (2, 3), 900, 500) == (1, 2, (600, 250, 900, 500))
