import io

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given, strategies

from hubel import read_image
from hubel.core.dataset import Sample
from hubel.core.input_source import InputSource
from hubel.core.preprocessor import _parse_preprocessor
from hubel.data.decoding import decode_samples
from hubel.data.inputs import expand_inputs
from hubel.errors import UsageError
from hubel.modalities.image.preprocessing import ImagePreprocessor

PREPROCESSOR = ImagePreprocessor(height=16, width=16)
RAMP = np.arange(256).reshape(16, 16)
THERMAL = (29_300 + 2 * RAMP).astype("u2")


def encode_tiff(values, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, **options)
    return buffer.getvalue()


def decode_dataset(images, **options):
    files = [encode_tiff(values, **options) for values in images]
    samples = [Sample(InputSource(f"{index}.tif", file), ()) for index, file in enumerate(files)]
    decoded = decode_samples(samples, PREPROCESSOR)
    return decoded.arrays[range(len(samples))], decoded.preprocessor


def add_patch(values, patch):
    patched = values.copy()
    patched[:4, :4] = patch
    return patched


def count_levels(pixels):
    return len(np.unique(pixels))


def test_narrow_range_keeps_its_contrast_and_brightness_order():
    (cold, warm), _ = decode_dataset([THERMAL, THERMAL + 100])
    assert count_levels(cold) > 180
    assert (warm > cold).all()


def test_narrow_range_keeps_its_contrast_without_a_model():
    assert count_levels(read_image(encode_tiff(THERMAL))) > 220


@pytest.mark.parametrize("fill_value", [-9999, np.nan, np.inf, -3.4e38, 9.97e36, -500, 4000])
@pytest.mark.parametrize("patched_count", [1, 6])
def test_undeclared_fill_value_does_not_change_the_scale(fill_value, patched_count):
    clean = (RAMP / 255).astype("f4")
    images = [add_patch(clean, fill_value)] * patched_count + [clean] * (6 - patched_count)
    arrays, _ = decode_dataset(images)
    assert (arrays[:, 4:, :, 0] == RAMP[4:]).all()


def test_declared_no_data_becomes_black_without_a_warning(capsys):
    image = add_patch((RAMP / 255).astype("f4"), 2.5)
    [pixels], _ = decode_dataset([image], extratags=[(42113, "s", 0, "2.5")])
    assert np.array_equal(pixels[..., 0], add_patch(RAMP, 0))
    assert not capsys.readouterr().err


@pytest.mark.parametrize("patch", [65535, 40_000 + 1000 * np.arange(16).reshape(4, 4)])
def test_bright_patch_in_one_file_does_not_change_the_scale(patch):
    arrays, _ = decode_dataset([add_patch(THERMAL, patch), *[THERMAL] * 5])
    assert count_levels(arrays[1]) > 220
    assert (arrays[0, :4, :4] == 255).all()


def test_bright_regions_of_different_values_stay_different():
    noise = (RAMP % 20).astype("u2")
    arrays, _ = decode_dataset([add_patch(noise, 1000), add_patch(noise, 3000)] * 3)
    assert arrays[0, 0, 0, 0] + 100 < arrays[1, 0, 0, 0]


def test_image_without_valid_pixels_is_black():
    arrays, _ = decode_dataset([np.full((16, 16), np.nan, "f4")])
    assert not arrays.any()


@given(
    dtype=strategies.sampled_from(["i1", "i2", "u2", "i4", "u4"]), position=strategies.floats(0, 1)
)
def test_integers_anywhere_in_their_range_keep_their_order(dtype, position):
    limits = np.iinfo(dtype)
    offset = limits.min + int(position * (limits.max - limits.min - 255))
    pixels = read_image(encode_tiff((RAMP + offset).astype(dtype)))[..., 0].ravel()
    assert (np.diff(pixels.astype(int)) >= 0).all()
    assert count_levels(pixels) >= 16


def test_each_band_gets_its_own_scale():
    bands = np.stack([RAMP * 257, RAMP.T]).astype("u2")
    [pixels], preprocessor = decode_dataset([bands], photometric="minisblack")
    assert np.array_equal(pixels[..., :2], np.dstack([RAMP, RAMP.T]))
    assert np.array_equal(preprocessor("", bands), pixels)


def test_image_below_the_stored_scale_is_reported(capsys):
    _, preprocessor = decode_dataset([THERMAL])
    preprocessor("cold.tif", encode_tiff(THERMAL - 400))
    assert "cold.tif: its values range from 28900" in capsys.readouterr().err


def test_cast_to_float_keeps_the_stored_scale():
    (cold, _), preprocessor = decode_dataset([THERMAL, THERMAL + 300])
    assert np.array_equal(preprocessor("", THERMAL.astype("f4")), cold)


def test_16_bit_gray_png_with_alpha_keeps_its_low_byte():
    alpha = add_patch(np.full((16, 16), 65535), 0)
    data = imagecodecs.png_encode(np.dstack([RAMP, alpha]).astype("u2"))
    assert np.array_equal(read_image(bytes(data))[..., 0], add_patch(RAMP, 255))


def test_stored_model_without_decoder_version_decodes_as_it_was_trained():
    stored = _parse_preprocessor({"medium": "image", "height": 16, "width": 16})
    pages = np.stack([RAMP, RAMP.T]).astype("u1")
    assert (stored("", encode_tiff(pages, photometric="minisblack")) == RAMP[..., None]).all()
    assert np.array_equal(stored("", encode_tiff(THERMAL))[..., 0], np.rint(THERMAL / 257))


def test_channels_first_tensor_is_one_input():
    import torch

    assert len(list(expand_inputs(torch.zeros(3, 16, 16), PREPROCESSOR))) == 1


def test_array_that_may_be_channels_first_is_refused_with_its_shape():
    with pytest.raises(UsageError, match=r"\(3, 16, 16\)"):
        list(expand_inputs(np.zeros((3, 16, 16)), PREPROCESSOR))
