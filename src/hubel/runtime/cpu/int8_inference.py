"""A linear layer that multiplies in int8, with oneDNN's kernels and no calibration data."""

from typing import override

import torch
from torch import Tensor, nn

# Without VNNI, a CPU sums two products of a uint8 input and a weight in 16 bits, which saturate.
# Signed inputs lie around the zero point of 128, so their weights need a margin. The outputs of a
# GELU lie near 0.
_MAX_WEIGHT_FOR_SIGNED_INPUTS = 100
_MAX_WEIGHT_AFTER_GELU = 127
_GELU_MINIMUM = -0.17
_MAX_LEVEL_OF_ZERO = 64
_MIN_SCALE = 1e-12


class Int8Linear(nn.Module):
    """Dynamic quantization with one scale for each row of the inputs and of the weights.

    A row's outputs therefore do not depend on the other rows of its batch, and no input is clipped.
    `forward` overwrites its input.

    Args:
        weight: The float32 weights, as outputs x inputs.
        bias: The float32 bias.
        follows_gelu: Whether the inputs come from a GELU, so that they need no negative range.
    """

    @torch.no_grad()
    def __init__(self, weight: Tensor, bias: Tensor, *, follows_gelu: bool) -> None:
        super().__init__()
        self.follows_gelu = follows_gelu
        max_weight = _MAX_WEIGHT_AFTER_GELU if follows_gelu else _MAX_WEIGHT_FOR_SIGNED_INPUTS
        self.weight_scales = (weight.abs().amax(1) / max_weight).clamp(min=_MIN_SCALE)
        levels = (weight / self.weight_scales[:, None]).round()
        self.packed_weight = torch.ops.onednn.qlinear_prepack(levels.to(torch.int8), None)
        self.weight_zero_points = torch.zeros(len(weight), dtype=torch.int64)
        # Level 0 of an input stands for this offset, whose product with the weights is constant.
        self.input_offset = _GELU_MINIMUM if follows_gelu else 0.0
        self.input_zero_point = 0 if follows_gelu else 128
        self.bias = bias + self.input_offset * self.weight_scales * levels.sum(1)

    @override
    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(-1, x.shape[-1])
        scales = _compute_gelu_scales(rows) if self.follows_gelu else _compute_signed_scales(rows)
        factors = scales.reciprocal()
        # The conversion to uint8 truncates, so adding 0.5 makes it round.
        offsets = self.input_zero_point + 0.5 - self.input_offset * factors
        levels = torch.addcmul(offsets, rows, factors, out=rows).to(torch.uint8)
        products = torch.ops.onednn.qlinear_pointwise(
            *(levels, 1.0, self.input_zero_point),
            *(self.packed_weight, self.weight_scales, self.weight_zero_points, None),
            *(1.0, 0, torch.float32, "none", [], ""),
        )
        outputs = torch.addcmul(self.bias, products, scales, out=products)
        return outputs.view(*x.shape[:-1], -1)


def _compute_signed_scales(rows: Tensor) -> Tensor:
    return (rows.abs().amax(1, keepdim=True) / 127).clamp_(min=_MIN_SCALE)


def _compute_gelu_scales(rows: Tensor) -> Tensor:
    """Most outputs of a GELU are almost 0, so 0 gets a level of its own where the range allows."""
    scales = (rows.amax(1, keepdim=True) - _GELU_MINIMUM) / 255
    level_of_zero = (-_GELU_MINIMUM / scales).floor_().clamp_(1, _MAX_LEVEL_OF_ZERO)
    return torch.maximum(scales, -_GELU_MINIMUM / level_of_zero)
