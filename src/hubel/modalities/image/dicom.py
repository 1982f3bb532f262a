"""DICOM images through pydicom, with the grayscale pipeline of a viewer (PS3.3 C.11)."""

import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from hubel.core.input_source import MAX_FILE_BYTES
from hubel.core.types import Array, PixelArray
from hubel.modalities.image.raster import Bands, Raster, check_pixel_count, select_band_indices
from hubel.utils.logging import format_count, logger
from hubel.utils.process import ignore_warnings

# The file meta information, which names the content and its encoding, lies within these bytes.
HEADER_BYTES = 1024

# Old files have no preamble, and begin with one of the first elements of group 8.
_FIRST_TAGS = tuple(bytes([8, 0, element, 0]) for element in (0x00, 0x05, 0x08, 0x16))
_DIRECTORY_CLASS_UID = b"1.2.840.10008.1.3.10"
_DEFLATED_SYNTAX_UID = b"1.2.840.10008.1.2.1.99"
_META_ELEMENTS_OFFSET = 144


def has_dicom_signature(data: bytes) -> bool:
    """Return whether `data` begins like a DICOM file other than a DICOMDIR index."""
    if data.startswith(b"DICM", 128):
        return _DIRECTORY_CLASS_UID not in data[:HEADER_BYTES]
    return data.startswith(_FIRST_TAGS)


def read_dicom_size(data: bytes) -> tuple[int, int]:
    """Return the width and height from the header."""
    with _open_dicom(data, stop_before_pixels=True) as dataset:
        return _get_size(dataset)


def read_patient_id(data: bytes) -> str:
    """Return the patient ID, or "" if `data` has none or is corrupt, which decoding reports."""
    with suppress(Exception), _open_dicom(data, stop_before_pixels=True) as dataset:
        return str(dataset.get("PatientID") or "").strip()
    return ""


def read_dicom(name: str, data: bytes, bands: Bands) -> Raster:
    """Return the image in `data`, as uint8 if the file has a window, and else in rescaled units.

    Grayscale frames are bands. Of color frames, the first is read.

    Args:
        name: The input's name in the warning about frames that are not read.
        data: The content of the file.
        bands: The grayscale frames to read.

    Raises:
        ValueError: If the file has no image that can be decoded, or `bands` does not suit it.
    """
    from pydicom.pixels import apply_color_lut, apply_modality_lut

    with _open_dicom(data) as dataset:
        width, height = _get_size(dataset)
        check_pixel_count(width * height, dataset.SamplesPerPixel)
        frame_count = int(dataset.get("NumberOfFrames") or 1)
        interpretation = dataset.PhotometricInterpretation
        if not interpretation.startswith("MONOCHROME"):
            if frame_count > 1:
                logger.warning(f"{name}: only the first of its {frame_count} frames is read.")
            values = _decode_frame(dataset, 0)
            if interpretation == "PALETTE COLOR":
                values = apply_color_lut(values, dataset)
            return Raster(values[..., :3], icc_profile=dataset.get("ICCProfile"))

        indices = select_band_indices(frame_count, bands, format_count(frame_count, "frame"))
        stored = np.dstack([_decode_frame(dataset, index) for index in indices])
        _promote_functional_groups(dataset, indices[0])
        values = apply_modality_lut(stored, dataset)
        is_inverted = interpretation == "MONOCHROME1"
        if (pixels := _apply_window(values, dataset)) is not None:
            return Raster(~pixels if is_inverted else pixels)
        if values.dtype == np.uint8:
            return Raster(~values if is_inverted else values)
        # As floats, files with and without a rescale share one scale.
        values = values.astype(np.float32)
        if is_inverted and stored.dtype.kind == "f":
            values = -values
        elif is_inverted:
            values = float(apply_modality_lut(_get_stored_range(dataset), dataset).sum()) - values
        padding = dataset.get("PixelPaddingValue")
        return Raster(values, is_missing=stored == padding if isinstance(padding, int) else None)


@contextmanager
def _open_dicom(data: bytes, *, stop_before_pixels: bool = False) -> Iterator[Any]:
    """Mute pydicom's warnings about nonconforming elements, which quote their private values."""
    import pydicom

    _check_inflated_size(data)
    with ignore_warnings(UserWarning, module="pydicom"):
        dataset = pydicom.dcmread(
            io.BytesIO(data), stop_before_pixels=stop_before_pixels, force=True
        )
        if not dataset.file_meta.get("TransferSyntaxUID"):
            is_implicit, _ = dataset.original_encoding
            uid = pydicom.uid
            syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
            dataset.file_meta.TransferSyntaxUID = syntax
        yield dataset


def _check_inflated_size(data: bytes) -> None:
    """Refuse a deflated file that is too large, which pydicom inflates before it reads any tag."""
    if _DEFLATED_SYNTAX_UID not in data[:HEADER_BYTES]:
        return
    meta_length = int.from_bytes(data[_META_ELEMENTS_OFFSET - 4 : _META_ELEMENTS_OFFSET], "little")
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    inflater.decompress(data[_META_ELEMENTS_OFFSET + meta_length :], MAX_FILE_BYTES)
    if inflater.unconsumed_tail:
        raise ValueError(f"it inflates to more than the limit of {MAX_FILE_BYTES >> 30} GB")


def _get_size(dataset: Any) -> tuple[int, int]:
    if not (dataset.get("Columns") and dataset.get("Rows")):
        raise ValueError("a DICOM file without an image, such as a report, or a truncated one")
    return dataset.Columns, dataset.Rows


def _get_stored_range(dataset: Any) -> Array:
    minimum = -(2 ** (dataset.BitsStored - 1)) if dataset.PixelRepresentation else 0
    return np.array([minimum, minimum + 2**dataset.BitsStored - 1])


def _decode_frame(dataset: Any, index: int) -> Array:
    from pydicom import pixels, uid

    syntax = dataset.file_meta.TransferSyntaxUID
    # Without further packages, pydicom decodes only the 8-bit lossy variant of JPEG.
    is_jpeg = syntax in (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes)
    is_ybr = dataset.PhotometricInterpretation.startswith("YBR")
    if is_jpeg and syntax != uid.JPEGBaseline8Bit and not is_ybr:
        return _decode_jpeg(dataset, index)
    with suppress(NotImplementedError):
        if pixels.get_decoder(syntax).is_available:
            return pixels.pixel_array(dataset, index=index)
    raise ValueError(
        f"its DICOM transfer syntax, {syntax.name}, has no decoder. Decompress the file first, "
        "for example with `gdcmconv --raw`"
    )


def _decode_jpeg(dataset: Any, index: int) -> Array:
    import imagecodecs
    from pydicom import encaps, uid

    is_jpeg_ls = dataset.file_meta.TransferSyntaxUID in uid.JPEGLSTransferSyntaxes
    decode = imagecodecs.jpegls_decode if is_jpeg_ls else imagecodecs.jpeg8_decode
    frame_count = int(dataset.get("NumberOfFrames") or 1)
    frame = encaps.get_frame(dataset.PixelData, index, number_of_frames=frame_count)
    # With `out`, a frame that is larger than the header says is refused before it is decoded.
    shape = dataset.Rows, dataset.Columns, dataset.SamplesPerPixel
    values = np.empty(
        shape if dataset.SamplesPerPixel > 1 else shape[:2], f"u{dataset.BitsAllocated // 8}"
    )
    decode(frame, out=values)
    if dataset.PixelRepresentation:
        values = values.view(f"i{values.itemsize}")
    # The shifts clear the unused high bits, or extend the sign into them.
    unused_bit_count = dataset.BitsAllocated - dataset.BitsStored
    return np.asarray(values << unused_bit_count >> unused_bit_count)


def _promote_functional_groups(dataset: Any, frame_index: int) -> None:
    """Copy the rescale and the window of an enhanced image to where classic images have them."""
    frame_groups = list(dataset.get("PerFrameFunctionalGroupsSequence") or [])
    shared_groups = dataset.get("SharedFunctionalGroupsSequence") or []
    for group in (*shared_groups, *frame_groups[frame_index : frame_index + 1]):
        for keyword in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
            if items := group.get(keyword):
                dataset.update(items[0])


def _apply_window(values: Array, dataset: Any) -> PixelArray | None:
    """Apply the first window, or else the first VOI lookup table. Return None without either."""
    from pydicom.pixels import apply_voi, apply_windowing

    widths = np.ravel(dataset.get("WindowWidth") or 0)
    if widths[0] > 0 and dataset.get("WindowCenter") is not None:
        with np.errstate(over="ignore"):
            black, white = apply_windowing(np.array([-np.inf, np.inf]), dataset)
            fractions = (apply_windowing(values, dataset) - black) / (white - black)
    elif tables := dataset.get("VOILUTSequence"):
        _, _, bit_count = tables[0].LUTDescriptor
        fractions = apply_voi(np.rint(values).astype(np.int32), dataset) / (2**bit_count - 1)
    else:
        return None
    return np.asarray(np.rint(fractions.clip(0, 1) * 255), np.uint8)
