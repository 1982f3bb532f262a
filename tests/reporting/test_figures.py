from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hubel.errors import UsageError
from hubel.reporting.figures import check_figure_path, render_tiles, write_image_grid
from hubel.utils.outputs import OutputWriter


@pytest.mark.parametrize(
    ("tile_shape", "grid_shape"), [((5, 24, 24, 1), (2, 3)), ((2, 5, 24, 24, 3), (2, 5))]
)
def test_tiles_form_an_rgb_grid(tile_shape, grid_shape):
    row_count, column_count = grid_shape
    assert render_tiles(np.zeros(tile_shape)).shape == (26 * row_count, 26 * column_count, 3)


def test_a_title_is_not_parsed_as_a_formula():
    write_image_grid(Path("grid.png"), [(r"$\invalid$ 猫", np.zeros((4, 4)))], OutputWriter("test"))
    with Image.open("grid.png") as image:
        assert image.format == "PNG"


def test_a_figure_path_must_end_in_png():
    with pytest.raises(UsageError, match=r"ends in \.png"):
        check_figure_path(Path("figure.jpg"), OutputWriter("test"))
