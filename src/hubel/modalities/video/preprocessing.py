"""`VideoPreprocessor`: samples short clips at a fixed frame rate, which preserves real speed."""

import math
from typing import ClassVar, Literal, override

import numpy as np
from PIL import Image
from pydantic import Field

from hubel.core.input_source import Content
from hubel.core.preprocessor import FINGERPRINT_SIDE, Preprocessor
from hubel.core.types import Array
from hubel.modalities.ffmpeg import open_stream
from hubel.modalities.video.decoding import (
    TIMESTAMP_TOLERANCE,
    Timeline,
    read_frames,
    scan_timeline,
)


class VideoPreprocessor(Preprocessor):
    """Produces uint8 arrays of clips x `frames` x `height` x `width` x 3.

    Clips overlap by half in a short video, and are spaced evenly in a long one. A video that is
    shorter than a clip repeats its last frame, because looping or reversing it would invent motion.

    Attributes:
        height: The frame height.
        width: The frame width.
        frames: The number of frames in a clip.
        frame_rate: The frames per second at which a clip is sampled.
        most_clips: The maximum number of clips per video.
    """

    onnx_input_name: ClassVar = "clips"
    streams_files: ClassVar = True

    medium: Literal["video"] = "video"
    height: int = Field(ge=8, le=4096)
    width: int = Field(ge=8, le=4096)
    frames: int = Field(ge=2, le=256)
    frame_rate: float = Field(gt=0, le=1000)
    most_clips: int = Field(ge=1, le=64)

    @override
    def __call__(self, name: str, content: Content) -> Array:
        with open_stream(name, content, "video") as (container, stream):
            timeline = scan_timeline(container, stream)
            indices, inverse = np.unique(self._select_frames(timeline), return_inverse=True)
            timestamps = (timeline.start + indices / self.frame_rate).tolist()
            frames = read_frames(
                container, stream, timestamps, lambda *_: (self.width, self.height)
            )
            return np.stack(list(frames))[inverse].reshape(-1, *self.shape[1:])

    @property
    @override
    def shape(self) -> tuple[int, ...]:
        return self.most_clips, self.frames, self.height, self.width, 3

    @property
    @override
    def description(self) -> str:
        return (
            f"clips of {self.frames} frames at {self.frame_rate:.3g} fps and "
            f"{self.width} x {self.height} pixels"
        )

    @property
    @override
    def input_cost(self) -> int:
        return self.most_clips * self.frames * self.height * self.width

    @override
    def compute_fingerprint(self, array: Array) -> bytes:
        # The mean frame alone cannot tell a fixed camera's videos apart, so two more planes hold
        # the motion over time along each axis.
        green = array[:, :, ::2, ::2, 1].astype(np.float32)
        motion = np.abs(green - green.mean(1, keepdims=True)).reshape(-1, *green.shape[2:])
        profiles = [
            255 * values / (values.max() + 2) for values in (motion.mean(1), motion.mean(2))
        ]
        size = FINGERPRINT_SIDE, FINGERPRINT_SIDE
        planes = [
            np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BOX))
            for plane in (green.mean((0, 1)), *profiles)
        ]
        return np.dstack(planes).astype(np.uint8).tobytes()

    def read_timestamps(self, name: str, content: Content) -> Array:
        """Return each sampled frame's seconds from the start of `content`, as clips x frames."""
        with open_stream(name, content, "video") as (container, stream):
            return self._select_frames(scan_timeline(container, stream)) / self.frame_rate

    def _select_frames(self, timeline: Timeline) -> Array:
        """Return clips x frames indices into the video as resampled to `frame_rate`."""
        frame_count = int((timeline.duration + TIMESTAMP_TOLERANCE) * self.frame_rate) + 1
        clip_count = min(max(math.ceil(2 * frame_count / self.frames) - 1, 1), self.most_clips)
        starts = np.linspace(0, max(frame_count - self.frames, 0), clip_count).round().astype(int)
        return np.asarray(np.minimum(starts[:, None] + np.arange(self.frames), frame_count - 1))
