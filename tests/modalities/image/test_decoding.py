import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import tifffile
from hypothesis import given, strategies
from PIL import ExifTags, Image, ImageCms

from hubel import read_image
from hubel.errors import UnreadableError
from hubel.modalities.image.decoding import decode_image, read_upright_size

pillow_heif.register_heif_opener()

ROWS, COLUMNS = np.mgrid[:48, :80]
PHOTO = np.dstack([COLUMNS * 255 // 79, ROWS * 255 // 47, (COLUMNS + ROWS) * 2]).astype(np.uint8)
GRAY = PHOTO[..., 0]
ALPHA = PHOTO[..., 1]
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# By EXIF orientation: the counterclockwise quarter turns of the stored pixels, and any flip.
STORED_ORIENTATIONS = {
    1: (0, False),
    2: (0, True),
    3: (2, False),
    4: (2, True),
    5: (1, True),
    6: (1, False),
    7: (3, True),
    8: (3, False),
}


def encode_image(image, image_format, **options):
    buffer = io.BytesIO()
    image = image if isinstance(image, Image.Image) else Image.fromarray(image)
    quality = {} if image_format == "TIFF" else {"quality": 95}
    image.save(buffer, image_format, **quality, **options)
    return buffer.getvalue()


def encode_rgb_png(width, height, bit_depth, rows):
    chunks = [
        (b"IHDR", struct.pack(">2I5B", width, height, bit_depth, 2, 0, 0, 0)),
        (b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows))),
        (b"IEND", b""),
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        len(body).to_bytes(4) + name + body + zlib.crc32(name + body).to_bytes(4)
        for name, body in chunks
    )


def encode_tiff(values, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, **options)
    return buffer.getvalue()


def encode_noise_jpeg(seed, progressive):
    noise = np.random.default_rng(seed).integers(0, 256, (40, 56, 3), np.uint8)
    return encode_image(noise, "JPEG", progressive=progressive)


def assert_decodes_to(data, expected, tolerance=0.0):
    pixels = read_image(data)
    expected = np.dstack([expected] * 3) if expected.ndim == 2 else expected
    assert (pixels.dtype, pixels.shape) == (np.uint8, expected.shape)
    assert np.abs(pixels.astype(int) - expected).mean() <= tolerance


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF"])
@pytest.mark.parametrize("orientation", STORED_ORIENTATIONS)
def test_exif_orientation_is_applied(image_format, orientation):
    quarter_turns, is_flipped = STORED_ORIENTATIONS[orientation]
    stored = np.rot90(PHOTO[:, ::-1] if is_flipped else PHOTO, quarter_turns)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    data = encode_image(np.ascontiguousarray(stored), image_format, exif=exif.tobytes())
    assert_decodes_to(data, PHOTO, 3)
    assert_decodes_to(Image.open(io.BytesIO(data)), PHOTO, 3)
    assert read_upright_size("", data) == (80, 48)


@pytest.mark.parametrize(
    "image_format", ["BMP", "GIF", "MPO", "HEIF", "AVIF", "WEBP", "PNG", "TIFF"]
)
def test_first_frame_is_decoded_regardless_of_suffix(image_format):
    animation = {"save_all": True, "append_images": [Image.fromarray(~PHOTO)]}
    options = {} if image_format == "BMP" else animation
    Path("misnamed.jpg").write_bytes(encode_image(PHOTO, image_format, **options))
    assert_decodes_to(Path("misnamed.jpg"), PHOTO, 5)


def test_cmyk_is_converted_to_rgb():
    assert_decodes_to(encode_image(Image.fromarray(PHOTO).convert("CMYK"), "JPEG"), PHOTO, 3)


def test_palette_is_converted_to_rgb():
    image = Image.fromarray(PHOTO).quantize(16)
    expected = np.reshape(image.getpalette(), (-1, 3))[np.asarray(image)]
    assert_decodes_to(encode_image(image, "PNG"), expected)


def test_grayscale_is_converted_to_rgb():
    assert_decodes_to(encode_image(GRAY, "PNG"), GRAY)


def test_bilevel_is_converted_to_rgb():
    assert_decodes_to(encode_image(GRAY > 99, "TIFF"), np.where(GRAY > 99, 255, 0))


def test_icc_profile_is_applied():
    red_blue_swap = (
        SRGB_PROFILE.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    )
    assert_decodes_to(encode_image(PHOTO, "PNG", icc_profile=red_blue_swap), PHOTO[..., ::-1], 1)


@pytest.mark.parametrize("profile", [SRGB_PROFILE, b"nonsense"], ids=["srgb", "corrupt"])
def test_srgb_or_corrupt_icc_profile_changes_nothing(profile):
    assert_decodes_to(encode_image(PHOTO, "PNG", icc_profile=profile), PHOTO)


@pytest.mark.parametrize("pixels", [PHOTO, GRAY[..., None]], ids=["rgb", "grayscale"])
def test_alpha_is_composited_over_white(pixels):
    expected = 255 - (255 - pixels) * (ALPHA[..., None] / 255)
    assert_decodes_to(encode_image(np.dstack([pixels, ALPHA]), "PNG"), expected.squeeze(), 0.5)


@pytest.mark.parametrize(("mode", "image_format"), [("L", "PNG"), ("P", "GIF")])
def test_transparent_color_becomes_white(mode, image_format):
    data = encode_image(Image.fromarray(GRAY).convert(mode), image_format, transparency=0)
    assert_decodes_to(data, np.where(GRAY == 0, 255, GRAY))


def test_transparent_color_of_16_bit_grayscale_becomes_white():
    data = encode_image(GRAY.astype("u2") * 257, "PNG", transparency=0)
    assert_decodes_to(data, np.where(GRAY == 0, 255, GRAY))


@pytest.mark.parametrize(
    ("dtype", "white"),
    [("u2", 65535), ("u2", 4095), (">u2", 1023), ("i4", 65535), ("f4", 1), ("f4", 255)],
)
def test_high_bit_depth_is_scaled_without_clipping(dtype, white):
    assert_decodes_to(encode_image((GRAY / 255 * white).astype(dtype), "TIFF"), GRAY, 0.5)


@pytest.mark.parametrize("white", [65535, 4095])
def test_16_bit_color_keeps_its_low_byte(white):
    rows = [row.tobytes() for row in np.rint(PHOTO / 255 * white).astype(">u2")]
    assert_decodes_to(encode_rgb_png(80, 48, 16, rows), PHOTO, 0.1)


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("byte_order", "<>")
@pytest.mark.parametrize(("dtype", "white"), [("u2", 65535), ("i2", 4095), ("i4", 4095), ("f4", 1)])
def test_high_bit_depth_tiff_decodes_in_either_byte_order(dtype, white, byte_order, compression):
    values = (GRAY / 255 * white).astype(dtype)
    data = encode_tiff(values, byteorder=byte_order, compression=compression)
    assert np.abs(read_image(data)[..., 0] - GRAY.astype(int)).max() <= 1


def test_16_bit_min_is_white_tiff_is_inverted():
    data = encode_tiff(65535 - GRAY.astype("u2") * 257, photometric="miniswhite")
    assert np.array_equal(read_image(data)[..., 0], GRAY)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_16_bit_planar_tiff_is_rejected(compression):
    planes = PHOTO.astype("u2").transpose(2, 0, 1)
    data = encode_tiff(planes, photometric="rgb", planarconfig="separate", compression=compression)
    with pytest.raises(UnreadableError, match="color planes"):
        read_image(data)


@pytest.mark.parametrize("progressive", [False, True])
@given(seed=strategies.integers(0, 999))
def test_jpeg_trailer_is_ignored(progressive, seed):
    jpeg = encode_noise_jpeg(seed, progressive)
    assert_decodes_to(jpeg + b"a phone's trailer", read_image(jpeg))


@pytest.mark.parametrize("progressive", [False, True])
@given(seed=strategies.integers(0, 999))
def test_jpeg_without_end_marker_is_decoded(progressive, seed):
    jpeg = encode_noise_jpeg(seed, progressive)
    assert_decodes_to(jpeg[:-2], read_image(jpeg))


@pytest.mark.parametrize("progressive", [False, True])
@given(seed=strategies.integers(0, 999))
def test_truncated_jpeg_is_rejected(progressive, seed):
    jpeg = encode_noise_jpeg(seed, progressive)
    with pytest.raises(UnreadableError):
        read_image(jpeg[: len(jpeg) // 2 + seed])


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html><title>404</title>", "web page"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 1 1\n", "not an image"),
        (encode_image(PHOTO, "PNG")[:90], "runcated"),
        (encode_rgb_png(14_000, 13_000, 8, [b""]), "170 megapixels"),
        (encode_rgb_png(13_200, 13_000, 8, [b""]), "170 megapixels"),
    ],
    ids=["empty", "html", "postscript", "truncated", "above_pillow_limit", "above_own_limit"],
)
def test_error_names_the_file_and_the_reason(data, reason):
    Path("bad.jpg").write_bytes(data)
    with pytest.raises(UnreadableError, match=f"bad.jpg: .*{reason}"):
        read_image("bad.jpg")


@given(
    strategies.sampled_from(["JPEG", "PNG", "GIF", "WEBP", "BMP"]),
    strategies.floats(0.1, 0.99),
    strategies.binary(max_size=8),
)
def test_corrupt_file_gives_pixels_or_a_reason(image_format, position, replacement):
    data = encode_image(PHOTO, image_format)
    offset = int(position * len(data))
    try:
        has_result = read_image(data[:offset] + replacement + data[offset + 8 :]).shape[2] == 3
    except UnreadableError as error:
        has_result = bool(error.reason)
    assert has_result


@pytest.mark.parametrize(
    "array",
    [PHOTO / 255, PHOTO.astype(float), PHOTO.astype(int), PHOTO.transpose(2, 0, 1)],
    ids=["unit_float", "float", "int", "channels_first"],
)
def test_common_array_layouts_are_accepted(array):
    assert_decodes_to(array, PHOTO)


def test_one_dimensional_array_is_rejected():
    with pytest.raises(UnreadableError, match="shape"):
        read_image(np.zeros(9))


def test_large_jpeg_is_decoded_at_reduced_size():
    jpeg = encode_image(Image.fromarray(PHOTO).resize((4000, 3000)), "JPEG")
    assert decode_image("", jpeg, min_size=300).size == (500, 375)
