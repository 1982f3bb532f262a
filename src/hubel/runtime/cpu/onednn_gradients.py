"""Rewrites of linear and depthwise layers whose gradients oneDNN computes faster."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, override

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from hubel.runtime.device import DeviceContext

# On larger feature maps, the default weight gradient of a depthwise convolution is faster.
_MAX_FEATURE_MAP_SIZE = 16


def use_fast_gradients(device_context: DeviceContext) -> AbstractContextManager[Any]:
    """Return a context for forward passes that gives the same gradients with faster kernels."""
    if not device_context.has_onednn:
        return nullcontext()
    return _FastGradientMode(device_context.uses_bfloat16)


class _FastGradientMode(TorchFunctionMode):
    def __init__(self, uses_bfloat16: bool) -> None:
        super().__init__()
        self.uses_bfloat16 = uses_bfloat16

    @override
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        # As a 1x1 convolution, a linear layer runs on oneDNN. In bfloat16 it already does.
        if func is functional.linear and not (kwargs or self.uses_bfloat16) and args[0].ndim == 4:
            x, weight, *bias = args
            return functional.conv2d(x.movedim(3, 1), weight[..., None, None], *bias).movedim(1, 3)
        if func is functional.conv2d and len(args) == 7 and _is_large_depthwise(*args):
            x, weight, bias, *options = args
            output = func(x, weight.detach(), None if bias is None else bias.detach(), *options)
            return _DepthwiseGradient.apply(output, x.detach(), weight, bias)
        return func(*args, **kwargs or {})


def _is_large_depthwise(x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> bool:
    """OneDNN's depthwise weight gradient is fast only for 3x3 kernels."""
    kernel_size = weight.shape[2]
    padding = kernel_size // 2
    return (
        # The stride, padding, dilation and groups of a depthwise convolution that keeps the size.
        options == ((1, 1), (padding, padding), (1, 1), len(weight))
        and weight.shape[1:] == (1, kernel_size, kernel_size)
        and kernel_size in (5, 7)
        and weight.requires_grad
        and max(x.shape[2:]) <= _MAX_FEATURE_MAP_SIZE
    )


class _DepthwiseGradient(torch.autograd.Function):
    """The identity on a convolution's `output`, with gradients for its `weight` and `bias`."""

    @staticmethod
    def forward(ctx: Any, output: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x)
        ctx.kernel_size = weight.shape[2]
        ctx.has_bias = bias is not None
        return output.clone()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, None, Tensor, Tensor | None]:
        """Convolve each plane of the input with the same plane of `grad_output`."""
        batch_size, channels, height, width = grad_output.shape
        [x] = ctx.saved_tensors
        planes = x.to(grad_output.dtype).reshape(1, -1, height, width)
        planes = planes.contiguous(memory_format=torch.channels_last)
        filters = grad_output.reshape(-1, 1, height, width)
        per_sample = functional.conv2d(
            planes, filters, padding=ctx.kernel_size // 2, groups=len(filters)
        ).view(batch_size, channels, 1, ctx.kernel_size, ctx.kernel_size)
        grad_weight = per_sample.sum(0, dtype=torch.float32)
        grad_bias = grad_output.sum((0, 2, 3), dtype=torch.float32) if ctx.has_bias else None
        return grad_output, None, grad_weight, grad_bias
