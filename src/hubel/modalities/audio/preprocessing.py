"""`AudioPreprocessor`: converts a recording to a log-mel spectrogram."""

from functools import lru_cache
from typing import ClassVar, Literal, override

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from pydantic import Field

from hubel.core.input_source import Content
from hubel.core.preprocessor import Preprocessor
from hubel.core.types import Array
from hubel.modalities.audio.decoding import read_waveform

FRAMES_PER_SECOND = 100
DEFAULT_MAX_FRAMES = 120 * FRAMES_PER_SECOND
WINDOW_SECONDS = 0.032
MIN_FREQUENCY = 40
# As a fraction of the sample rate. Resamplers differ in how they attenuate the rest up to 0.5.
MAX_RELATIVE_FREQUENCY = 0.45
# The values 0..255 cover this many decibels, up to the level of a full-scale sine.
DECIBEL_RANGE = 127.5
# A recording beyond `most_frames` is split into this many segments, which each keep their loudest
# span.
SEGMENT_COUNT = 12


class AudioPreprocessor(Preprocessor):
    """Produces uint8 arrays of frames x `bands`, in steps of 0.5 dB. Channels are averaged.

    Attributes:
        sample_rate: The rate in hertz that every recording is resampled to.
        bands: The number of mel bands.
        usual_frames: The mean number of frames in a training recording.
        most_frames: The maximum number of frames.
    """

    onnx_input_name: ClassVar = "spectrograms"
    streams_files: ClassVar = True

    medium: Literal["audio"] = "audio"
    sample_rate: int = Field(ge=4000, le=384_000)
    bands: int = Field(ge=8, le=256)
    usual_frames: int = Field(ge=1, le=2**16)
    most_frames: int = Field(default=DEFAULT_MAX_FRAMES, ge=SEGMENT_COUNT, le=2**16)

    @override
    def __call__(self, name: str, content: Content) -> Array:
        spectrogram = self.compute_spectrogram(name, content)
        return spectrogram[self.select_frames(spectrogram)]

    @property
    @override
    def shape(self) -> tuple[int, ...]:
        return self.usual_frames, self.bands

    @property
    @override
    def description(self) -> str:
        return f"{self.bands} mel bands at {self.sample_rate:,} Hz"

    @property
    def hop_length(self) -> int:
        """The number of samples from one frame to the next."""
        return round(self.sample_rate / FRAMES_PER_SECOND)

    @override
    def compute_fingerprint(self, array: Array) -> bytes:
        # Keep the top 50 dB and trim silence, so that gain and padding do not matter.
        levels = array.astype(np.float32) - array.max() + 100
        loud_frames = np.flatnonzero(levels.max(1) > 40)
        image = Image.fromarray(levels[loud_frames[0] : loud_frames[-1] + 1].clip(0) * 2.55)
        return np.asarray(image.resize((24, 32), Image.Resampling.BOX), np.uint8).tobytes()

    def compute_spectrogram(self, name: str, content: Content) -> Array:
        """Return all frames of `content`. They are centered, with zero padding at both ends."""
        window_length = round(WINDOW_SECONDS * self.sample_rate)
        padding = np.zeros(window_length // 2, np.float32)
        pending = padding
        blocks = []
        for samples, is_last in read_waveform(name, content, self.sample_rate):
            pending = np.concatenate([pending, samples, padding] if is_last else [pending, samples])
            if len(pending) >= window_length:
                frames = sliding_window_view(pending, window_length)[:: self.hop_length]
                blocks.append(self._compute_log_mel(frames))
                pending = pending[len(frames) * self.hop_length :]
        return np.concatenate(blocks)

    def select_frames(self, spectrogram: Array) -> Array:
        """Return the indices of the at most `most_frames` frames that the network receives."""
        indices = np.arange(len(spectrogram))
        if len(indices) <= self.most_frames:
            return indices
        span_length = self.most_frames // SEGMENT_COUNT
        spans = []
        for segment in np.array_split(indices, SEGMENT_COUNT):
            total_amplitude = np.cumsum([0, *10 ** (spectrogram[segment].max(1) / 40)])
            start = int(np.argmax(total_amplitude[span_length:] - total_amplitude[:-span_length]))
            spans.append(segment[start : start + span_length])
        return np.concatenate(spans)

    def _compute_log_mel(self, frames: Array) -> Array:
        window, filterbank = _create_filterbank(frames.shape[1], self.sample_rate, self.bands)
        spectra = np.fft.rfft(frames * window)
        decibels = 10 * np.log10((spectra.real**2 + spectra.imag**2) @ filterbank + 1e-20)
        levels = ((decibels + DECIBEL_RANGE) / DECIBEL_RANGE).clip(0, 1)
        return np.asarray(np.rint(255 * levels), np.uint8)


def compute_mel_frequencies(sample_rate: int, band_count: int) -> Array:
    """Return `band_count + 2` frequencies. Band `n` starts at entry `n` and ends at `n + 2`."""
    low, high = np.log1p(np.array([MIN_FREQUENCY, MAX_RELATIVE_FREQUENCY * sample_rate]) / 700)
    return np.asarray(700 * np.expm1(np.linspace(low, high, band_count + 2)))


@lru_cache(maxsize=4)
def _create_filterbank(
    window_length: int, sample_rate: int, band_count: int
) -> tuple[Array, Array]:
    """Return a normalized Hann window, and triangular mel filters as FFT bins x bands."""
    edges = compute_mel_frequencies(sample_rate, band_count)
    frequencies = np.fft.rfftfreq(window_length, 1 / sample_rate)
    filters = [
        np.interp(frequencies, edges[band : band + 3], [0, 1, 0]) for band in range(band_count)
    ]
    window = np.hanning(window_length + 1)[:-1]
    return (2 * window / window.sum()).astype(np.float32), np.array(filters, np.float32).T
