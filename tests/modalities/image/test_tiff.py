import io
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import hubel
from hubel import read_image
from hubel.errors import UnreadableError, UsageError
from hubel.modalities.image.decoding import read_upright_size

BANDS = np.random.default_rng(0).integers(0, 256, (20, 24, 6), np.uint8)
BANDS[0, :2] = [[0], [255]]
RGB = BANDS[..., :3]
PLANES = BANDS.transpose(2, 0, 1)


def encode_tiff(*arrays, **options):
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        for values in arrays:
            writer.write(values, **options)
    return buffer.getvalue()


SIX_BAND_FILES = {
    "interleaved": encode_tiff(BANDS, photometric="minisblack", planarconfig="contig"),
    "planar": encode_tiff(PLANES, photometric="minisblack", planarconfig="separate"),
    "rgb_with_extra_samples": encode_tiff(BANDS, photometric="rgb", planarconfig="contig"),
    "pages": encode_tiff(PLANES, metadata=None),
    "one_series_per_page": encode_tiff(*PLANES),
    "one_page_per_row": encode_tiff(BANDS),
}


@pytest.mark.parametrize("compression", [None, "lzw"])
@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        *[("i1", -128, 127), ("i2", -32768, 32767), ("u4", 0, 2**32 - 1)],
        *[("f2", 0, 1), ("f4", 0, 1), ("f8", 0, 1)],
    ],
)
def test_every_sample_type_is_scaled_at_full_depth(dtype, black, white, compression):
    values = (black + RGB / 255 * (white - black)).round(5).astype(dtype)
    data = encode_tiff(values, photometric="rgb", compression=compression)
    assert np.array_equal(read_image(data), RGB)


@pytest.mark.parametrize("dtype", ["i1", "u4"])
def test_pil_image_of_a_tiff_does_not_wrap_around(dtype):
    limits = np.iinfo(dtype)
    data = encode_tiff(np.linspace(limits.min, limits.max, 64).astype(dtype).reshape(8, 8))
    assert np.array_equal(read_image(Image.open(io.BytesIO(data))), read_image(data))


@pytest.mark.parametrize("layout", SIX_BAND_FILES)
def test_selected_bands_become_the_channels(layout):
    data = SIX_BAND_FILES[layout]
    assert np.array_equal(read_image(data, bands=[6, 4, 1]), BANDS[..., [5, 3, 0]])
    assert read_upright_size("", data) == (24, 20)


@pytest.mark.parametrize("layout", SIX_BAND_FILES)
def test_more_than_three_bands_require_a_selection(layout):
    with pytest.raises(UnreadableError, match=r"6 bands.*`bands`"):
        read_image(SIX_BAND_FILES[layout])


def test_absent_band_is_named():
    with pytest.raises(UnreadableError, match="needs band 7"):
        read_image(SIX_BAND_FILES["planar"], bands=[7])


def test_three_grayscale_pages_are_the_channels():
    assert np.array_equal(read_image(encode_tiff(*PLANES[:3])), RGB)


def test_further_color_pages_are_reported(capsys):
    assert np.array_equal(read_image(encode_tiff(RGB, ~RGB)), RGB)
    assert "first of its 2 pages" in capsys.readouterr().err


def test_overview_is_not_a_band(capsys):
    with tifffile.TiffWriter("overview.tif") as writer:
        writer.write(PLANES[0], metadata=None)
        writer.write(PLANES[0, ::2, ::2], subfiletype=1, metadata=None)
    assert (read_image("overview.tif") == BANDS[..., :1]).all()
    assert not capsys.readouterr().err


@pytest.mark.parametrize("alpha_type", ["unassalpha", "assocalpha"])
def test_16_bit_alpha_is_composited_over_white(alpha_type):
    opacity = BANDS[..., 3:4] / 255
    color = RGB * opacity if alpha_type == "assocalpha" else RGB
    values = np.rint(np.dstack([color, opacity * 255]) * 257).astype("u2")
    data = encode_tiff(values, photometric="rgb", extrasamples=[alpha_type])
    assert np.abs(read_image(data) - (255 - (255 - RGB) * opacity)).max() <= 1


@pytest.mark.parametrize("values", [BANDS.astype("u2") * 30, BANDS // 2], ids=["u2", "u1"])
def test_fourth_band_that_is_never_opaque_is_not_alpha(values):
    with pytest.raises(UnreadableError, match="4 bands"):
        read_image(encode_tiff(values[..., :4], photometric="rgb"))


def test_orientation_is_applied_at_high_bit_depth():
    stored = np.rot90(RGB).astype("u2") * 257
    data = encode_tiff(stored, photometric="rgb", extratags=[(274, "H", 1, 6)])
    assert np.array_equal(read_image(data), RGB)
    assert read_upright_size("", data) == (24, 20)


def test_pixel_limit_is_checked_from_the_header():
    tifffile.imwrite("large.tif", np.zeros((8, 8), "f4"), metadata=None)
    with tifffile.TiffFile("large.tif", mode="r+b") as tiff:
        for name in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages.first.tags[name].overwrite(14_000)
    with pytest.raises(UnreadableError, match="170 megapixels"):
        read_image("large.tif")


@pytest.mark.parametrize("length", [6, 100, 1500])
def test_truncated_file_is_refused(length):
    with pytest.raises(UnreadableError):
        read_image(encode_tiff(RGB.astype("u2"), photometric="rgb")[:length])


def test_model_requires_and_then_stores_the_bands():
    generator = np.random.default_rng(0)
    for index in range(16):
        values = generator.integers(0, 1000, (6, 16, 16), np.uint16)
        values[4] += 2000 * (index % 2)
        Path(f"data/{index % 2}").mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(f"data/{index % 2}/{index}.tif", values)
    options = {"arch": "mlp", "epochs": 20, "report": False}
    with pytest.raises(UsageError, match=r"6 bands \(stored as pages\).*`bands`"):
        hubel.train("data", "refused", **options)
    hubel.train("data", "model", bands=5, **options)
    model = hubel.load("model")
    predictions = model.predict(["data/0/0.tif", "data/1/15.tif"]) + model.predict(values)
    assert [prediction.label for prediction in predictions] == ["0", "1", "1"]
