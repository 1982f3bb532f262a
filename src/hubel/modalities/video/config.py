"""`VideoNetworkConfig`: the settings of a video backbone."""

from typing import Literal

from hubel.config.network import Dimension, ModalityNetworkConfig


class VideoNetworkConfig(ModalityNetworkConfig):
    """A 3-D convolutional network, or a pretrained image backbone that is applied to frames.

    Attributes:
        clip_shape: The frame count, height and width. Frames are resized to it.
        channels: The channel count of the first layer, or None for an image backbone.
    """

    kind: Literal["video"] = "video"
    clip_shape: tuple[Dimension, Dimension, Dimension]
    channels: Dimension | None

    @property
    def frame_count(self) -> int:
        """The number of frames in a clip."""
        return self.clip_shape[0]

    @property
    def frame_size(self) -> tuple[int, int]:
        """The height and width of a frame."""
        return self.clip_shape[1:]
