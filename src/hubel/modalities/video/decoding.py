"""Decoding the frames that a video shows at given times."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from hubel.core.input_source import Content
from hubel.core.types import PixelArray
from hubel.modalities import ffmpeg
from hubel.modalities.image.decoding import MAX_PIXELS

# A longer gap between requested frames is skipped by seeking, and a shorter one is decoded.
MIN_SEEK_SECONDS = 4
MAX_DURATION_SECONDS = 7 * 24 * 3600
# Some containers round timestamps to milliseconds.
TIMESTAMP_TOLERANCE = 0.002
_SEEK_MARGIN_SECONDS = (0, 1, 10, 100)

# Maps the upright width and height of a frame to those that it is resized to.
SizeFunction = Callable[[int, int], tuple[int, int]]


class Timeline(NamedTuple):
    """The timestamps of the first and the last frame in seconds, and the number of frames."""

    start: float
    end: float
    frame_count: int

    @property
    def duration(self) -> float:
        """The seconds from the first frame to the last."""
        return self.end - self.start


class VideoInfo(NamedTuple):
    """The upright size, the mean frame rate, and the duration in seconds."""

    width: float
    height: float
    frame_rate: float
    duration: float


def read_video_info(name: str, content: Content) -> VideoInfo:
    """Measure the video in `content`, or raise an `UnreadableError` that carries `name`."""
    with ffmpeg.open_stream(name, content, "video") as (container, stream):
        timeline = scan_timeline(container, stream)
        [frame] = read_frames(container, stream, [timeline.start], lambda *size: size)
    height, width, _ = frame.shape
    frame_rate = (timeline.frame_count - 1) / (timeline.duration or 1)
    return VideoInfo(width, height, frame_rate, timeline.duration)


def sample_frames(
    name: str, content: Content, interval_seconds: float, min_size: int
) -> Iterator[tuple[float, PixelArray]]:
    """Yield a time and a frame every `interval_seconds`, reduced to sides of `min_size` or more."""

    def reduce_size(width: int, height: int) -> tuple[int, int]:
        scale = min(min_size / min(width, height), 1)
        return round(width * scale), round(height * scale)

    with ffmpeg.open_stream(name, content, "video") as (container, stream):
        timeline = scan_timeline(container, stream)
        frame_count = int((timeline.duration + TIMESTAMP_TOLERANCE) / interval_seconds) + 1
        timestamps = (timeline.start + index * interval_seconds for index in range(frame_count))
        frames = read_frames(container, stream, timestamps, reduce_size)
        yield from zip(itertools.count(0, interval_seconds), frames)


def scan_timeline(container: Any, stream: Any) -> Timeline:
    """Read the timeline of `stream` from all packets of `container`.

    The header is unreliable: browsers write no duration, and a truncated file keeps its old one.

    Raises:
        ValueError: If the video is empty, too long or truncated.
    """
    start, end = math.inf, -math.inf
    frame_count = 0
    container_end = 0.0
    for packet in container.demux():
        if (ticks := packet.dts if packet.pts is None else packet.pts) is None:
            continue
        timestamp = float(ticks * packet.time_base)
        packet_end = timestamp + float((packet.duration or 0) * packet.time_base)
        container_end = max(container_end, packet_end)
        if packet.stream.index == stream.index and not packet.is_discard:
            start, end = min(start, timestamp), max(end, timestamp)
            frame_count += 1
    if not frame_count:
        raise ValueError("it has no frames")
    if end - start > MAX_DURATION_SECONDS:
        raise ValueError(f"longer than the limit of {MAX_DURATION_SECONDS // 3600} hours")
    declared_duration = (container.duration or 0) / 1e6
    frame_interval = (end - start) / max(frame_count - 1, 1)
    if container_end + frame_interval < 0.8 * declared_duration - 0.2:
        raise ValueError(
            f"it is truncated after {container_end:.1f} of {declared_duration:.1f} seconds"
        )
    return Timeline(start, end, frame_count)


def read_frames(
    container: Any, stream: Any, timestamps: Iterable[float], compute_size: SizeFunction
) -> Iterator[PixelArray]:
    """Yield the upright frame that a player shows at each of the increasing `timestamps`."""
    if stream.codec_context.width * stream.codec_context.height > MAX_PIXELS:
        raise ValueError(f"more than the limit of {MAX_PIXELS // 10**6} megapixels")
    reformatter = ffmpeg.import_av().video.reformatter.VideoReformatter()
    current_frame = next_frame = pixels = None
    previous_timestamp = -math.inf
    for timestamp in timestamps:
        if timestamp - previous_timestamp > MIN_SEEK_SECONDS:
            frames = _seek_keyframe(container, stream, timestamp)
            current_frame = None
            next_frame = next(frames, None)
        while next_frame is not None and (
            current_frame is None or _starts_by(next_frame, stream, timestamp)
        ):
            current_frame, next_frame = next_frame, next(frames, None)
            pixels = None
        if current_frame is None:
            raise ValueError("none of its frames can be decoded")
        if pixels is None:
            pixels = _convert_frame(current_frame, reformatter, compute_size)
        previous_timestamp = timestamp
        yield pixels


def _starts_by(frame: Any, stream: Any, timestamp: float) -> bool:
    start = float((frame.best_effort_timestamp or 0) * stream.time_base)
    return start <= timestamp + TIMESTAMP_TOLERANCE


def _convert_frame(frame: Any, reformatter: Any, compute_size: SizeFunction) -> PixelArray:
    quarter_turns = round(frame.rotation / 90) % 4
    if quarter_turns % 2:
        height, width = compute_size(frame.height, frame.width)
    else:
        width, height = compute_size(frame.width, frame.height)
    resized = reformatter.reformat(frame, width, height, "rgb24", interpolation="AREA", threads=1)
    return np.array(np.rot90(resized.to_ndarray(), quarter_turns), order="C")


def _seek_keyframe(container: Any, stream: Any, timestamp: float) -> Iterator[Any]:
    """Yield frames from a keyframe at or before `timestamp`. Without an index, seeks overshoot."""
    for margin in _SEEK_MARGIN_SECONDS:
        container.seek(int((timestamp - margin) / stream.time_base), stream=stream)
        frames = ffmpeg.decode_frames(container, stream)
        keyframe = next(frames, None)
        is_last_attempt = margin == _SEEK_MARGIN_SECONDS[-1]
        if keyframe is not None and (is_last_attempt or _starts_by(keyframe, stream, timestamp)):
            yield keyframe
            yield from frames
            return
