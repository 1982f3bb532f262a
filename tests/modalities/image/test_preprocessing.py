import io

import numpy as np
import pytest
from PIL import Image

from hubel import read_image
from hubel.core.input_source import InputSource
from hubel.modalities.image.bit_depth import ValueRange
from hubel.modalities.image.preprocessing import ImagePreprocessor

PREPROCESSOR = ImagePreprocessor(height=32, width=32)
PREPROCESSOR_12_BIT = ImagePreprocessor(height=4, width=4, scales={"integer": ValueRange(0, 4095)})
CROPPING_PREPROCESSOR = ImagePreprocessor(height=28, width=28, centre_crop=0.875)


def encode_16_bit_png(value):
    buffer = io.BytesIO()
    Image.fromarray(np.full((8, 8), value, "u2")).save(buffer, "PNG")
    return buffer.getvalue()


def create_strip():
    """A wide image with a red left end and a blue right end."""
    strip = np.zeros((20, 400, 3), np.uint8)
    strip[:, :25, 0] = strip[:, -25:, 2] = 255
    return strip


@pytest.mark.parametrize(("value", "expected"), [(400, 25), (4000, 249)])
def test_fitted_range_preserves_relative_brightness(value, expected, capsys):
    assert PREPROCESSOR_12_BIT("x", encode_16_bit_png(value)).max() == expected
    assert not capsys.readouterr().err


def test_values_beyond_the_fitted_range_are_reported(capsys):
    PREPROCESSOR_12_BIT("bright.png", encode_16_bit_png(9000))
    assert "bright.png: its values range from 9000" in capsys.readouterr().err


def test_fitted_range_covers_all_measured_images():
    measurements = [
        PREPROCESSOR.measure_input("", encode_16_bit_png(value)) for value in (90, 3000)
    ]
    assert PREPROCESSOR.fit_statistics(measurements).scales == {"integer": (0, 4095)}


def test_fitting_keeps_an_existing_range():
    measurement = PREPROCESSOR.measure_input("", encode_16_bit_png(60_000))
    assert PREPROCESSOR_12_BIT.fit_statistics([measurement]) == PREPROCESSOR_12_BIT


def test_8_bit_image_needs_no_measurement():
    assert PREPROCESSOR.measure_input("", create_strip()) is None


def test_wide_image_is_resized_without_cropping():
    array = PREPROCESSOR("", create_strip())
    assert array[:, 0, 0].min() > 200
    assert array[:, -1, 2].min() > 200


def test_uncropped_array_ignores_the_center_crop():
    source = InputSource("", create_strip())
    assert not CROPPING_PREPROCESSOR.read_array(source).any()
    assert CROPPING_PREPROCESSOR.read_uncropped_array(source)[:, 0, 0].min() > 200


def test_center_crop_undoes_the_onnx_padding():
    batch = np.random.default_rng(0).integers(0, 256, (1, 28, 28, 3), np.uint8)
    [padded] = CROPPING_PREPROCESSOR.prepare_onnx_input(batch)
    assert padded.shape == CROPPING_PREPROCESSOR.include_crop_margin().shape
    assert np.array_equal(CROPPING_PREPROCESSOR("", padded), batch[0])


def test_reduced_jpeg_decoding_matches_full_decoding():
    rows, columns = np.mgrid[:48, :80]
    pixels = np.dstack([columns * 255 // 79, rows * 255 // 47, (columns + rows) * 2])
    buffer = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).resize((4000, 3000)).save(buffer, "JPEG", quality=95)
    jpeg = buffer.getvalue()
    preprocessor = ImagePreprocessor(height=64, width=64)
    difference = preprocessor("", jpeg).astype(int) - preprocessor("", read_image(jpeg))
    assert np.abs(difference).mean() < 0.5
