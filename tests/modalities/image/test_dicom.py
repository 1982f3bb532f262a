import csv
import io
from collections import defaultdict
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import encaps, uid

import hubel
from hubel import read_image
from hubel.errors import UnreadableError
from hubel.modalities.image.decoding import has_image_header, read_upright_size

RAMP = np.arange(256).reshape(8, 32)
STORED = (RAMP * 16).astype("u2")
WINDOW = {"RescaleSlope": 0.5, "RescaleIntercept": -1024, "WindowCenter": 40, "WindowWidth": 400}
# The linear function of PS3.3 C.11.2.1.2.
WINDOWED = np.rint(255 * np.clip((STORED * 0.5 - 1024 - 39.5) / 399 + 0.5, 0, 1))


def create_dataset(values, interpretation="MONOCHROME2", **elements):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(values, interpretation, 8 if values.itemsize == 1 else 12)
    dataset.update(elements)
    return dataset


def encode_dataset(dataset):
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def read_gray(dataset, **options):
    return read_image(encode_dataset(dataset), **options)[..., 0].astype(int)


def encapsulate_frame(dataset, syntax, frame):
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.PixelData = encaps.encapsulate([bytes(frame)])
    dataset["PixelData"].VR = "OB"


def test_rescale_and_window_are_applied():
    assert np.array_equal(read_gray(create_dataset(STORED, **WINDOW)), WINDOWED)


def test_first_of_several_windows_is_applied():
    elements = WINDOW | {"WindowCenter": [40, -600], "WindowWidth": [400, 1500]}
    assert np.array_equal(read_gray(create_dataset(STORED, **elements)), WINDOWED)


def test_window_of_an_enhanced_image_is_applied():
    group, transform, window = pydicom.Dataset(), pydicom.Dataset(), pydicom.Dataset()
    transform.update({key: WINDOW[key] for key in ("RescaleSlope", "RescaleIntercept")})
    window.update({key: WINDOW[key] for key in ("WindowCenter", "WindowWidth")})
    group.PixelValueTransformationSequence = [transform]
    group.FrameVOILUTSequence = [window]
    dataset = create_dataset(STORED, SharedFunctionalGroupsSequence=[group])
    assert np.array_equal(read_gray(dataset), WINDOWED)


@pytest.mark.parametrize(("elements", "expected"), [(WINDOW, WINDOWED), ({}, RAMP)])
def test_monochrome1_is_inverted(elements, expected):
    pixels = read_gray(create_dataset(STORED, "MONOCHROME1", **elements))
    assert np.abs(pixels - (255 - expected)).max() <= 1


def test_color_is_unchanged():
    pixels = np.dstack([RAMP, 255 - RAMP, RAMP // 2]).astype("u1")
    assert np.array_equal(read_image(encode_dataset(create_dataset(pixels, "RGB"))), pixels)


@pytest.mark.parametrize("is_signed", [False, True])
@pytest.mark.parametrize("syntax", [uid.JPEGLosslessSV1, uid.JPEGLSLossless])
def test_lossless_jpeg_matches_the_uncompressed_image(syntax, is_signed):
    values = STORED.astype("i2") - 2048 if is_signed else STORED
    dataset = create_dataset(values)
    expected = read_gray(dataset)
    bits = values.view("u2") & 0xFFF
    if syntax == uid.JPEGLSLossless:
        frame = imagecodecs.jpegls_encode(bits)
    else:
        frame = imagecodecs.jpeg8_encode(bits, lossless=True, bitspersample=12)
    encapsulate_frame(dataset, syntax, frame)
    assert np.array_equal(read_gray(dataset), expected)


def test_deflated_file_is_read():
    dataset = create_dataset(STORED, **WINDOW)
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    assert np.array_equal(read_gray(dataset), WINDOWED)


def test_transfer_syntax_without_a_decoder_is_named():
    dataset = create_dataset(STORED)
    encapsulate_frame(dataset, uid.MPEG2MPML, bytes(8))
    with pytest.raises(UnreadableError, match=r"MPEG2.*Decompress"):
        read_gray(dataset)


def test_volume_requires_a_selection_of_frames():
    dataset = create_dataset(np.stack([STORED * 0] * 4 + [STORED]), **WINDOW)
    with pytest.raises(UnreadableError, match=r"5 frames.*`bands`"):
        read_gray(dataset)
    assert np.array_equal(read_gray(dataset, bands=[5]), WINDOWED)


def test_pixel_limit_is_checked_from_the_header():
    with pytest.raises(UnreadableError, match="170 megapixels"):
        read_gray(create_dataset(STORED, Rows=14_000, Columns=14_000))


def test_header_gives_the_format_and_the_size():
    data = encode_dataset(create_dataset(STORED))
    assert has_image_header(data)
    assert read_upright_size("", data) == (32, 8)


def train_on_patients(patient_ids):
    """Return the groups in the split of each patient's files, which are named by UIDs."""
    generator = np.random.default_rng(0)
    for index, patient_id in enumerate(patient_ids):
        values = generator.integers(0, 4096, (16, 16), np.uint16)
        path = Path(f"data/{index % 2}/1.2.840.{index}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_dataset(create_dataset(values, PatientID=patient_id)))
    hubel.train("data", "model", arch="mlp", epochs=1, report=False)
    groups = defaultdict(set)
    with Path("model/split.csv").open(encoding="utf-8-sig") as stream:
        for path, _, _, group, *_ in list(csv.reader(stream))[1:]:
            groups[patient_ids[int(path.rpartition(".")[2])]].add(group)
    return groups


def test_patient_is_a_group_and_is_not_stored():
    groups = train_on_patients([f"PRIVATE{index // 4}" for index in range(24)])
    assert [len(patient_groups) for patient_groups in groups.values()] == [1] * 6
    files = [path for path in Path("model").rglob("*") if path.is_file()]
    assert not any(b"PRIVATE" in path.read_bytes() for path in files)


def test_one_patient_id_for_all_files_is_ignored(capsys):
    assert len(train_on_patients(["Anonymous"] * 12)["Anonymous"]) == 12
    assert "same patient ID" in capsys.readouterr().err
