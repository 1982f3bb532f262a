"""Decoding a recording to a mono waveform, in blocks that bound the memory use."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hubel.core.input_source import Content
from hubel.core.types import Array
from hubel.modalities import ffmpeg

MAX_DURATION_SECONDS = 24 * 3600
_CODEC_FRAMES_PER_BLOCK = 256


class AudioInfo(NamedTuple):
    """The sample rate in hertz, and the duration in seconds."""

    sample_rate: int
    duration: float


def read_audio_info(name: str, content: Content) -> AudioInfo:
    """Measure the recording in `content`, or raise an `UnreadableError` that carries `name`."""
    with ffmpeg.open_stream(name, content, "audio") as (container, stream):
        if container.duration:
            duration = container.duration / 1e6
        else:  # Browsers write no duration into the header.
            last_tick = max((packet.pts or 0 for packet in container.demux(stream)), default=0)
            duration = float(last_tick * stream.time_base)
        return AudioInfo(stream.codec_context.sample_rate, duration)


def read_waveform(name: str, content: Content, sample_rate: int) -> Iterator[tuple[Array, bool]]:
    """Yield blocks of mono float32 samples at `sample_rate`, and whether each block is the last."""
    sample_count = 0
    with ffmpeg.open_stream(name, content, "audio") as (container, stream):
        chunks: list[Array] = []
        for frame in _resample_frames(ffmpeg.decode_frames(container, stream), sample_rate):
            chunks.append(frame.to_ndarray().reshape(frame.samples, -1).mean(1))
            sample_count += frame.samples
            if sample_count > MAX_DURATION_SECONDS * sample_rate:
                raise ValueError(f"longer than the limit of {MAX_DURATION_SECONDS // 3600} hours")
            if len(chunks) == _CODEC_FRAMES_PER_BLOCK:
                yield _join_chunks(chunks), False
                chunks = []
        if not sample_count:
            raise ValueError("it has no samples")
        yield _join_chunks(chunks), True


def _join_chunks(chunks: list[Array]) -> Array:
    """Concatenate `chunks`, and limit the values so that their power spectrum is finite."""
    samples: Array = np.nan_to_num(np.concatenate([np.empty(0, np.float32), *chunks]))
    return samples.clip(-1e5, 1e5)


def _resample_frames(frames: Iterator[Any], sample_rate: int) -> Iterator[Any]:
    av = ffmpeg.import_av()
    resampler: Any = None
    previous_format = None
    for frame in frames:
        # Concatenated recordings can change format midway, which requires a new resampler.
        frame_format = frame.format.name, frame.layout.name, frame.sample_rate
        if frame_format != previous_format:
            if resampler:
                yield from resampler.resample(None)
            resampler = av.AudioResampler("flt", frame.layout, sample_rate)
            previous_format = frame_format
        frame.pts = None
        yield from resampler.resample(frame)
    if resampler:
        yield from resampler.resample(None)
