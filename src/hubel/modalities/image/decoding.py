"""The image decoder: a file, a PIL image or an array becomes the pixels that a viewer shows."""

import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile, UnidentifiedImageError

from hubel.core.input_source import Content, InputLike, create_input_source
from hubel.core.types import Array, PixelArray
from hubel.errors import UnreadableError
from hubel.modalities.image import bit_depth
from hubel.modalities.image.bit_depth import ValueRange, ValueType
from hubel.utils.logging import logger
from hubel.utils.process import ignore_warnings

MAX_PIXELS = 170_000_000

# Pillow supports more formats, but runs external programs for some of them.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF", "AVIF", "JPEG2000", "PPM")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_JPEG_START_OF_IMAGE = b"\xff\xd8"
_JPEG_START_OF_SCAN = b"\xff\xda"
_JPEG_END_OF_IMAGE = b"\xff\xd9"
_PNG_ORIENTATION_CHUNK = re.compile(b"eXIf|Raw profile type exif|XML:com.adobe.xmp")
_EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_image(picture: InputLike) -> PixelArray:
    """Read an image as Hubel's models see it before resizing.

    The EXIF orientation and any ICC profile are applied, high bit depths are scaled to 8 bits, and
    transparency is composited over white.

    Args:
        picture: A path, the bytes of a file, a PIL image or an array.

    Returns:
        The sRGB pixels as a uint8 array of height x width x 3.

    Raises:
        UnreadableError: If `picture` cannot be read or decoded.
        UsageError: If `picture` has any other type.
    """
    source = create_input_source(picture)
    return np.array(decode_image(source.name, source.load_content()))


def decode_image(
    name: str,
    content: Content,
    scales: Mapping[ValueType, ValueRange] | None = None,
    min_size: int | None = None,
) -> Image.Image:
    """Decode `content` to an upright RGB image.

    Args:
        name: The input's name in errors and warnings.
        content: The bytes of a file, a PIL image or an array.
        scales: The value ranges for high bit depths. By default they are inferred from the image.
        min_size: If set, a large JPEG is decoded at a reduced size with sides no shorter than this.

    Raises:
        UnreadableError: If `content` cannot be decoded.
    """
    with _translate_errors(name):
        image, values = _open_content(content, min_size)
        if image:
            image.load()  # Pillow rotates a TIFF while loading it, and then removes the tag.
        transpose = _EXIF_TRANSPOSES.get(_read_orientation(image)) if image else None
        icc_profile = image.info.get("icc_profile") if image else None
        if values is not None:
            image = Image.fromarray(_reduce_bit_depth(name, values, scales or {}))
        assert image is not None
        image = _convert_to_srgb(image, icc_profile)
        return image if transpose is None else image.transpose(transpose)


def has_image_header(file: Path | bytes) -> bool:
    """Return whether `file` begins with a valid header of a format that Pillow reads natively."""
    with (
        _ignore_pillow_warnings(),
        suppress(OSError, ValueError, Image.DecompressionBombError),
        Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, formats=_FORMATS),
    ):
        return True
    return False


def read_upright_size(name: str, content: Content) -> tuple[int, int]:
    """Return the width and height of `content` after EXIF rotation, from its header alone."""
    with _translate_errors(name):
        if isinstance(content, np.ndarray):
            height, width, _ = _convert_to_channels_last(content).shape
            return width, height
        image = content if isinstance(content, Image.Image) else _open_bytes(content)
        # Pillow would decode a whole PNG to look for an orientation behind the pixels.
        is_untagged_png = (
            image.format == "PNG"
            and isinstance(content, bytes)
            and not _PNG_ORIENTATION_CHUNK.search(content)
        )
        swaps_axes = image.format != "TIFF" and not is_untagged_png and _read_orientation(image) > 4
        return (image.height, image.width) if swaps_axes else image.size


def measure_value_range(name: str, content: Content) -> tuple[ValueType, ValueRange] | None:
    """Return the type and range of the values in `content`, or None for an 8-bit image."""
    with _translate_errors(name):
        _, values = _open_content(content, None)
        if values is None or values.dtype == np.uint8:
            return None
        value_range = bit_depth.measure_range(values, ignore_hot_pixels=True)
        return bit_depth.get_value_type(values), value_range


@contextmanager
def _ignore_pillow_warnings() -> Iterator[None]:
    """`MAX_PIXELS` is the effective limit, and malformed metadata does not prevent decoding."""
    with (
        ignore_warnings(Image.DecompressionBombWarning),
        ignore_warnings(UserWarning, module=r"PIL\.TiffImagePlugin"),
    ):
        yield


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        with _ignore_pillow_warnings():
            yield
    except UnidentifiedImageError as error:
        raise UnreadableError(name, "not an image in any known format") from error
    except Image.DecompressionBombError as error:
        reason = f"more than the limit of {MAX_PIXELS // 10**6} megapixels"
        raise UnreadableError(name, reason) from error
    except Exception as error:  # Decoders raise many types of error for corrupt files.
        raise UnreadableError(name, str(error).strip() or type(error).__name__) from error


def _open_content(
    content: Content, min_size: int | None
) -> tuple[Image.Image | None, Array | None]:
    """Return the PIL image, if there is one, and the values if Pillow cannot represent them."""
    if isinstance(content, np.ndarray):
        return None, _convert_to_channels_last(content)
    if isinstance(content, Image.Image):
        return content, bit_depth.read_high_bit_depth(content, None)
    image = _open_bytes(content)
    if min_size and image.format in ("JPEG", "MPO"):
        image.draft(None, (min_size, min_size))
    return image, bit_depth.read_high_bit_depth(image, partial(_open_bytes, content))


def _open_bytes(data: bytes | str | Path) -> ImageFile.ImageFile:
    if not isinstance(data, bytes):
        raise UnidentifiedImageError
    if not data:
        raise ValueError("the file is empty")
    if data[:64].lstrip().startswith(b"<"):
        raise ValueError("a web page or other markup, not an image")
    is_jpeg = data.startswith(_JPEG_START_OF_IMAGE)
    if is_jpeg and _JPEG_END_OF_IMAGE not in data[data.rfind(_JPEG_START_OF_SCAN) :]:
        data = _append_end_marker(data)
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except UnidentifiedImageError:
        if data[8:12] not in _HEIF_BRANDS:
            raise
        image = _open_heif(data)
    _check_pixel_count(image)
    return image


def _append_end_marker(jpeg: bytes) -> bytes:
    """Return `jpeg` with its missing end marker, or raise `ValueError` if data is missing too.

    At the marker, the decoder would fill missing rows with gray. Only an incomplete scan reads on
    into filler bytes, so only then do two different fillers decode to different pixels.
    """
    decodings = set()
    for filler in (bytes(256), bytes(range(255))):
        image = Image.open(io.BytesIO(jpeg + filler + _JPEG_END_OF_IMAGE), formats=("JPEG",))
        _check_pixel_count(image)
        decodings.add(image.tobytes())
    if len(decodings) > 1 or ("progressive" in image.info and not _has_all_scans(jpeg)):
        raise ValueError("image file is truncated")
    return jpeg + _JPEG_END_OF_IMAGE


def _has_all_scans(jpeg: bytes) -> bool:
    """Return whether a progressive JPEG has the last bit of every component's last coefficient."""
    is_complete: dict[int, bool] = {}
    for header in re.finditer(rb"\xff\xda\x00[\x08-\x0e][\x01-\x04]", jpeg):
        component_count = header.group()[-1]
        end = header.end() + 2 * component_count
        _, last_coefficient, approximation = jpeg[end : end + 3].ljust(3)
        high_bit, low_bit = divmod(approximation, 16)
        if last_coefficient == 63 or high_bit == 0:  # Other scans refine lower frequencies.
            component_ids = jpeg[header.end() : end : 2]
            is_complete |= dict.fromkeys(component_ids, last_coefficient == 63 and low_bit == 0)
    return all(is_complete.values())


def _check_pixel_count(image: Image.Image) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError


def _open_heif(data: bytes) -> ImageFile.ImageFile:
    """Use the plugin's class directly: registering it would change `Image.open` for the process."""
    from pillow_heif import HeifImageFile

    try:
        image: ImageFile.ImageFile = HeifImageFile(io.BytesIO(data))
    except SyntaxError as error:
        raise UnidentifiedImageError from error
    return image


def _convert_to_channels_last(array: Array) -> Array:
    shape = array.shape
    if array.ndim == 2:
        array = array[..., None]
    elif array.ndim == 3 and shape[2] not in (1, 3, 4):
        array = array.transpose(1, 2, 0)
    if array.ndim != 3 or array.shape[2] not in (1, 3, 4) or not array.size:
        raise ValueError(f"an array of shape {shape}, not height x width (x 1, 3 or 4 channels)")
    if array.dtype.kind not in "buif":
        raise ValueError(f"an array of dtype {array.dtype}, not of numbers")
    return array * np.uint8(255) if array.dtype == bool else array


def _read_orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, TypeError, ValueError):  # Viewers ignore corrupt metadata too.
        return 1


def _reduce_bit_depth(
    name: str, values: Array, scales: Mapping[ValueType, ValueRange]
) -> PixelArray:
    if values.dtype != np.uint8:
        value_type = bit_depth.get_value_type(values)
        value_range = scales.get(value_type) or bit_depth.infer_nominal_range(
            value_type, [bit_depth.measure_range(values)]
        )
        minimum, maximum = bit_depth.measure_range(values, ignore_hot_pixels=True)
        if minimum < value_range.black or maximum > value_range.white:
            logger.warning(
                f"{name}: its values range from {minimum:g} to {maximum:g}, and were clipped to "
                f"the model's range of {value_range.black:g} to {value_range.white:g}."
            )
        values = bit_depth.convert_to_uint8(values, value_range)
    return values[..., 0] if values.shape[2] == 1 else values


def _convert_to_srgb(image: Image.Image, icc_profile: bytes | None) -> Image.Image:
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    mode = {"CMYK": "CMYK", "L": "L", "LA": "L", "1": "L"}.get(image.mode, "RGB")
    if alpha and image.mode == "P":
        image = image.convert("RGBA")
    image = image.convert(mode)
    transform = _build_color_transform(icc_profile, mode) if icc_profile else None
    image = transform.apply(image) if transform else image.convert("RGB")
    return Image.composite(image, Image.new("RGB", image.size, "white"), alpha) if alpha else image


@lru_cache(maxsize=16)
def _build_color_transform(icc_profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return None if `icc_profile` is equivalent to sRGB, or is invalid for `mode`."""
    with suppress(OSError, ImageCms.PyCMSError):
        transform = ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(icc_profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,  # Makes the transform thread-safe.
        )
        probe = Image.frombytes(mode, (16, 16), np.random.default_rng(0).bytes(1024))
        difference = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
        return transform if np.abs(difference).max() > 1 else None
    return None
