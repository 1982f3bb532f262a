from pathlib import Path

import numpy as np
import pytest
from scipy import signal
from support.datasets import create_chirp, write_audio

from hubel.core.input_source import create_input_source
from hubel.errors import UnreadableError
from hubel.modalities.audio.decoding import read_audio_info
from hubel.modalities.audio.preprocessing import AudioPreprocessor

PREPROCESSOR = AudioPreprocessor(sample_rate=8000, bands=40, usual_frames=50)


def read_spectrogram(path, preprocessor=PREPROCESSOR):
    return preprocessor.read_array(create_input_source(path))


def test_spectrogram_matches_scipy_on_the_mel_scale():
    samples = np.random.default_rng(0).normal(0, 0.1, 700_000)  # Long enough for several blocks.
    hertz, _, spectra = signal.stft(samples, 8000, "hann", 256, 256 - 80, padded=False)
    mels = np.linspace(*2595 * np.log10(1 + np.array([40, 3600]) / 700), 42)
    edges = 700 * (10 ** (mels[:, None] / 2595) - 1)
    low, center, high = edges[:-2], edges[1:-1], edges[2:]
    filters = np.minimum((hertz - low) / (center - low), (high - hertz) / (high - center)).clip(0)
    expected = 10 * np.log10(filters @ np.abs(2 * spectra) ** 2).T
    decibels = read_spectrogram(write_audio("noise.wav", samples, 8000)) / 2 - 127.5
    assert decibels.shape == expected.shape
    assert np.abs(decibels - expected).max() < 0.3


def test_long_recording_keeps_its_loudest_spans():
    samples = np.zeros(8000 * 60)
    samples[8000 * 37 : 8000 * 37 + 2400] = create_chirp("steady", 0.3, 8000)
    preprocessor = PREPROCESSOR.model_copy(update={"most_frames": 600})
    spectrogram = read_spectrogram(write_audio("long.flac", samples, 8000), preprocessor)
    assert len(spectrogram) == 600
    assert (spectrogram.max(1) > 150).sum() >= 30


def test_corrupt_file_is_rejected():
    Path("bad.wav").write_bytes(b"RIFF....")
    with pytest.raises(UnreadableError, match="corrupt, or not audio"):
        read_spectrogram("bad.wav")


def test_metadata_that_is_not_utf8_is_ignored():
    plain = write_audio("tone.wav", np.sin(np.arange(8000) / 5), 8000).read_bytes()
    tag = b"INFOINAM\x04\x00\x00\x00\xe9\xff\xfe\x00"
    offset = plain.index(b"data")
    tagged = plain[:offset] + b"LIST" + len(tag).to_bytes(4, "little") + tag + plain[offset:]
    assert read_audio_info("", tagged) == read_audio_info("", plain) == (8000, 1)
