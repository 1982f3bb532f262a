from pathlib import Path

import numpy as np
import pytest
from support.datasets import write_audio
from support.readers import load, write_images

from hubel.config.registry import MODALITIES
from hubel.core.input_source import InputSource
from hubel.core.modality import get_modality
from hubel.data.discovery import can_read_file, detect_modality, get_suffix_modality, walk_files
from hubel.modalities.audio import AudioModality


class SignalModality(AudioModality):
    name = "signal"
    file_suffixes = frozenset({".signal"})
    extra_file_suffixes = frozenset()


def create_sources(*names):
    return [InputSource(name, Path(name)) for name in names]


def test_files_are_listed_in_natural_order_without_hidden_ones():
    write_images("d/10.png", "d/2.png", "d/a/1.png", "d/.hidden/3.png", "d/~$4.png")
    assert list(map(str, walk_files(Path("d")))) == ["d/2.png", "d/10.png", "d/a/1.png"]


@pytest.mark.parametrize(
    ("names", "modality_name"),
    [
        ([], "image"),
        (["a.png", "b.wav", "c.WAV"], "audio"),
        (["a.wav", "b.png"], "image"),
        (["a.png", "a.txt", "README.txt"], "image"),
        (["a.txt", "b.txt"], "text"),
        (["missing.mp4"], "video"),
        (["missing"], "image"),
    ],
)
def test_modality_is_that_of_most_files(names, modality_name):
    assert detect_modality(create_sources(*names)).name == modality_name


def test_video_container_without_a_video_track_is_audio():
    write_audio("a.webm", np.zeros(4800), 48000)
    assert detect_modality(create_sources("a.webm")).name == "audio"


def test_unnamed_bytes_are_detected_by_content():
    content = write_audio("a.wav", np.zeros(800), 8000).read_bytes()
    assert detect_modality([InputSource("#0", content)]).name == "audio"


@pytest.mark.parametrize(
    ("modality_name", "file_name", "expected"),
    [
        ("image", "download", True),
        ("image", "a.mp4", False),
        ("audio", "a.mp4", True),
        ("audio", "download", False),
    ],
)
def test_can_read_file(modality_name, file_name, expected):
    assert can_read_file(get_modality(modality_name), file_name) == expected


def test_modality_that_is_registered_later_is_detected(monkeypatch):
    assert get_suffix_modality("a.signal") is None
    monkeypatch.setitem(MODALITIES, "signal", f"{__name__}:SignalModality")
    write_images("d/up/1.signal", "d/down/2.signal")
    assert load("d").modality_name == "signal"
