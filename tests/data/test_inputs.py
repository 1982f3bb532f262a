from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.datasets import write_video
from support.readers import write_images

from hubel.core.dataset import ReadOptions
from hubel.core.modality import get_modality
from hubel.data.inputs import expand_inputs
from hubel.errors import UnreadableError


@pytest.fixture(scope="module")
def image_preprocessor():
    return get_modality("image").create_preprocessor(8, 8)


@pytest.fixture(scope="module")
def text_preprocessor():
    return get_modality("text").preprocessor_type.model_construct(medium="text")


@pytest.mark.parametrize("inputs", ["d", "d/*", "d/**", ["d/1.png", Path("d/sub")]])
def test_directories_and_globs_yield_their_images(image_preprocessor, inputs):
    write_images("d/1.png", "d/sub/2.png", "d/.3.png", "d/notes.txt", "d/clip.mp4")
    names = [source.name for source in expand_inputs(inputs, image_preprocessor)]
    assert names == ["d/1.png", "d/sub/2.png"]


def test_glob_without_matches_yields_an_error(image_preprocessor):
    [error] = expand_inputs("missing/*.png", image_preprocessor)
    assert isinstance(error, UnreadableError)


@pytest.mark.parametrize(
    ("shape", "count"), [((5, 6), 1), ((5, 6, 3), 1), ((5, 6, 7), 5), ((2, 5, 6, 3), 2)]
)
def test_array_is_one_image_or_a_batch_by_its_shape(image_preprocessor, shape, count):
    assert len(list(expand_inputs(np.zeros(shape, np.uint8), image_preprocessor))) == count


@pytest.mark.parametrize("name", ["clip.mp4", "*.mp4"])
def test_named_video_yields_one_frame_per_interval(image_preprocessor, name):
    write_video("clip.mp4", np.zeros((10, 16, 16, 3), np.uint8), rate=10)
    frames = expand_inputs(name, image_preprocessor, interval_seconds=0.5)
    assert [frame.timestamp for frame in frames] == [0, 0.5]


def test_strings_in_a_list_are_texts_even_if_they_name_files(text_preprocessor):
    Path("t.csv").write_text("text\nfirst\n")
    assert [source.text for source in expand_inputs(["t.csv"], text_preprocessor)] == ["t.csv"]


@pytest.mark.parametrize("read_table", [str, Path, pd.read_csv])
@pytest.mark.parametrize("text_column", [None, "absent"])
def test_table_yields_its_texts(text_preprocessor, read_table, text_column):
    Path("t.csv").write_text("text,label\nfirst,a\nsecond,b\n")
    options = ReadOptions(text_column=text_column)
    sources = expand_inputs(read_table("t.csv"), text_preprocessor, options=options)
    assert [source.text for source in sources] == ["first", "second"]
