"""Augmentation of spectrograms."""

from typing import override

import torch
from torch import Tensor
from torch.nn import functional

from hubel.modalities.audio.preprocessing import DECIBEL_RANGE
from hubel.nn.transforms import Augmentation, sample_uniform

MAX_GAIN_DECIBELS = 10
# The limit of a random frequency response, which imitates different microphones.
MAX_EQUALIZER_DECIBELS = 6


class SpecAugment(Augmentation):
    """Random tempo, gain and equalization, then time and frequency masks (Park et al. 2019)."""

    @override
    def forward(
        self,
        inputs: Tensor,
        flip_signs: Tensor,
        local_slice: slice = slice(None),
        resize_factor: float = 1,
    ) -> Tensor:
        _, frame_count, band_count = inputs.shape
        time_stretch = 1 + self.config.scale * (2 * float(torch.rand(())) - 1)
        frame_count = max(round(frame_count * time_stretch), 1)
        levels = functional.interpolate(inputs[:, None], (frame_count, band_count))[:, 0]

        noise = 2 * sample_uniform(flip_signs, local_slice, 1, 6) - 1
        response = functional.interpolate(noise[..., 1:], band_count, mode="linear")
        decibels = MAX_GAIN_DECIBELS * noise[..., :1] + MAX_EQUALIZER_DECIBELS * response
        levels = (levels + decibels / DECIBEL_RANGE).clamp(min=0) * (levels > 0)

        lengths = (levels.amax(2) > 0).sum(1, keepdim=True)
        time_noise = sample_uniform(flip_signs, local_slice, 2, 1)
        band_noise = sample_uniform(flip_signs, local_slice, 2, 1)
        time_mask = _create_mask(time_noise, frame_count, lengths, self.config.time_mask)
        band_mask = _create_mask(band_noise, band_count, band_count, self.config.frequency_mask)
        return levels.masked_fill(time_mask[:, :, None] | band_mask[:, None], 0)


def _create_mask(noise: Tensor, size: int, lengths: Tensor | int, max_fraction: float) -> Tensor:
    """Return batch x `size`, true in one span that covers up to `max_fraction` of `lengths`."""
    width, start = noise.unbind(1)
    offsets = torch.arange(size, device=noise.device) - start * lengths * (1 - width * max_fraction)
    return (offsets >= 0) & (offsets < width * max_fraction * lengths)
