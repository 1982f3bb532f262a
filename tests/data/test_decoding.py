import io

import numpy as np
import pytest
from PIL import Image

from hubel.core.dataset import Sample
from hubel.core.input_source import InputSource
from hubel.data.decoding import decode_samples, measure_samples
from hubel.modalities.image.preprocessing import ImagePreprocessor

PREPROCESSOR = ImagePreprocessor(height=4, width=4)
UNREADABLE_SAMPLE = Sample(InputSource("broken.png", b"not an image"), ("label",))


def create_sample(value, dtype=np.uint8):
    file = io.BytesIO()
    Image.fromarray(np.full((4, 4), value, dtype)).save(file, "PNG")
    return Sample(InputSource(f"{value}.png", file.getvalue()), ("label",))


def get_first_pixels(decoded):
    return decoded.arrays[range(len(decoded.samples))][:, 0, 0, 0].tolist()


def test_unreadable_samples_are_skipped():
    decoded = decode_samples(
        [create_sample(10), UNREADABLE_SAMPLE, create_sample(20)], PREPROCESSOR
    )
    assert get_first_pixels(decoded) == [10, 20]
    assert [error.name for error in decoded.skipped] == ["broken.png"]


@pytest.mark.parametrize(("color", "expected"), [((9, 9, 9), True), ((9, 9, 10), False)])
def test_one_color_image_makes_the_dataset_color(color, expected):
    sample = Sample(InputSource("#0", np.full((4, 4, 3), color, np.uint8)), ("label",))
    assert decode_samples([create_sample(10), sample], PREPROCESSOR).is_grayscale is expected


def test_statistics_are_fitted_to_each_dataset_despite_the_cache():
    samples = [create_sample(1023, np.uint16), create_sample(4095, np.uint16)]
    assert get_first_pixels(decode_samples(samples[:1], PREPROCESSOR)) == [255]
    assert get_first_pixels(decode_samples(samples, PREPROCESSOR)) == [64, 255]


def test_existing_statistics_are_kept():
    fitted = decode_samples([create_sample(4095, np.uint16)], PREPROCESSOR).preprocessor
    assert get_first_pixels(decode_samples([create_sample(1023, np.uint16)], fitted)) == [64]


def test_measurements_omit_unreadable_samples():
    samples = [UNREADABLE_SAMPLE, create_sample(10)]
    assert measure_samples(samples, lambda name, content: PREPROCESSOR(name, content).max()) == [10]
