"""Augmentation and resizing of training clips."""

from typing import override

import numpy as np
import torch
from torch import Tensor

from hubel.data.array_store import ArrayStore, RaggedArrayStore
from hubel.nn.network import Network
from hubel.nn.normalization import Resize
from hubel.nn.transforms import Augmentation, adjust_colors, sample_parameters, warp_images


class VideoAugmentation(Augmentation):
    """Applies the same affine transform and color jitter to all frames of a video."""

    @override
    def forward(
        self,
        inputs: Tensor,
        flip_signs: Tensor,
        local_slice: slice = slice(None),
        resize_factor: float = 1,
    ) -> Tensor:
        planes = inputs.flatten(1, 3)
        parameters = sample_parameters(self.config, flip_signs, *planes.shape[2:])
        parameters = parameters.select_samples(local_slice)
        # Stack the frames vertically into one RGB image, so that they share one mean brightness.
        frames = warp_images(planes, parameters.affine).unflatten(1, (-1, 3)).transpose(1, 2)
        frames = adjust_colors(frames.flatten(2, 3), self.config, parameters).view_as(frames)
        return frames.transpose(1, 2).reshape(inputs.shape)


def resize_videos(network: Network, videos: ArrayStore) -> ArrayStore:
    """Return `videos` at the frame size that the input layer of `network` resizes them to."""
    resize = network.normalization
    if not isinstance(resize, Resize) or videos.shape[2:4] == resize.size:
        return videos
    resized = RaggedArrayStore(len(videos), (*videos.shape[:2], *resize.size, 3), np.uint8)
    for index in range(len(videos)):
        frames = resize(torch.from_numpy(videos[[index]]).movedim(-1, -3))
        resized.write_row([index], frames.movedim(-3, -1).numpy().tobytes())
    return resized
