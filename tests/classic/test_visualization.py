"""`hubel filter`."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from support.images import write_class_directories


@pytest.fixture
def image_paths():
    return write_class_directories(Path("d"), {"disc": 1, "cross": 1})


def test_default_writes_all_views_to_one_figure(image_paths, run_command):
    [record] = run_command("filter", image_paths[0], "--json").records
    assert len(record["views"]) == 17
    assert Image.open("0-filtered.png").width > 1000


def test_output_directory_gets_one_image_per_view(image_paths, run_command):
    path, other_path = image_paths
    flags = "--kernel", "box", "--kernel", "1 -1", "--pool", "max", "--swap", other_path, "--grey"
    assert run_command("filter", path, *flags, "--out", "views").exit_code == 0
    grayscale = np.asarray(Image.open(path).convert("L"), float)
    blurred = ndimage.uniform_filter(grayscale, 3, mode="constant")
    assert np.asarray(Image.open("views/box, convolved.png")) == pytest.approx(blurred, abs=0.51)
    assert Image.open("views/max pooling.png").size == (32, 32)
    assert len(list(Path("views").iterdir())) == 7


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--kernel", "blurry"], "one of box"),
        (["--kernel", "1 2; 3"], "differ in length"),
        (["--kernel", "nan 1/0"], "rows of numbers"),
        (["--kernel", "1 " * 64], "63 rows"),
        (["--pool", "max", "--window", 65], "does not fit"),
        (["--out", "d/disc/0.png"], "not an earlier result"),
        (["--out", "sheet.jpg"], "ends in .png"),
    ],
)
def test_invalid_option_is_a_usage_error(image_paths, run_command, flags, message):
    result = run_command("filter", image_paths[0], *flags)
    assert result.exit_code == 2
    assert message in result.stderr
