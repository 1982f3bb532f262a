"""Layers for variable-length inputs, whose outputs do not depend on the amount of padding.

A feature map is batch x channels x time steps x positions, and is all zeros at a padded step.
"""

from typing import cast, override

import torch
from torch import Tensor, nn


def compute_padding_mask(feature_map: Tensor) -> Tensor:
    """Return 1 at valid time steps and 0 at padded ones, as batch x 1 x steps x 1."""
    return (feature_map.detach().abs().amax((1, 3), keepdim=True) > 0).to(feature_map.dtype)


def compute_masked_mean(feature_map: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of each channel over the time steps where `mask` is 1."""
    return (feature_map * mask).mean(3).sum(2) / mask.sum((2, 3)).clamp(min=1)


def compute_masked_max(feature_map: Tensor, mask: Tensor) -> Tensor:
    """Return the maximum of each channel where `mask` is 1, or 0 if all steps are padding."""
    return (feature_map + (mask - 1) * 1e4).amax((2, 3)) * mask.amax((2, 3))


class BidirectionalGru(nn.Module):
    """A GRU in each direction, max-pooled over time to `2 * hidden_size` features."""

    def __init__(self, in_channels: int, hidden_size: int, dropout: float) -> None:
        super().__init__()
        self.forward_gru = nn.GRU(in_channels, hidden_size, batch_first=True)
        self.backward_gru = nn.GRU(in_channels, hidden_size, batch_first=True)
        self.dropout = nn.Dropout(dropout)

    @override
    def forward(self, feature_map: Tensor) -> Tensor:
        mask = compute_padding_mask(feature_map)
        x = feature_map[..., 0].transpose(1, 2)
        # Reverse each sequence within its own length, so that its padding still comes last.
        steps = torch.arange(x.shape[1], device=x.device)
        last_step = (steps * mask[:, 0, :, 0].long()).amax(1, keepdim=True)
        reversed_steps = torch.where(steps <= last_step, last_step - steps, steps)[..., None]
        forward_states, _ = self.forward_gru(x)
        backward_states, _ = self.backward_gru(x.gather(1, reversed_steps.expand_as(x)))
        backward_states = backward_states.gather(1, reversed_steps.expand_as(backward_states))
        states = torch.cat([forward_states, backward_states], 2).transpose(1, 2)[..., None]
        return cast(Tensor, self.dropout(compute_masked_max(states, mask)))
