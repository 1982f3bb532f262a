"""Batch normalization over the global batch, so that results do not depend on the world size."""

from typing import Any, override

import torch
from torch import Tensor, distributed
from torch.nn import functional
from torch.overrides import TorchFunctionMode


class SyncBatchNormMode(TorchFunctionMode):
    """A context in which every batch norm reduces its statistics over all ranks.

    Unlike `torch.nn.SyncBatchNorm`, it also runs on the CPU. Each call in training mode is a
    collective.
    """

    @override
    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        function = _sync_batch_norm if func is functional.batch_norm else func
        return function(*args, **kwargs or {})


def _sync_batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not training:
        return functional.batch_norm(x, running_mean, running_var, weight, bias, eps=eps)
    values = x.float()
    reduced_axes = [0, *range(2, x.ndim)]
    local_count = values.new_full(x.shape[1:2], x.numel() / x.shape[1])
    count, total, squared_total = _AllReduceSum.apply(
        torch.stack([local_count, values.sum(reduced_axes), values.square().sum(reduced_axes)])
    )
    mean = total / count
    variance = (squared_total / count - mean**2).clamp(min=0)
    if running_mean is not None and running_var is not None:
        with torch.no_grad():
            running_mean.lerp_(mean, momentum)
            running_var.lerp_(variance * count / (count - 1), momentum)
    scale = torch.rsqrt(variance + eps) * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - mean * scale
    shape = -1, *[1] * (x.ndim - 2)
    return torch.addcmul(shift.view(shape), values, scale.view(shape)).to(x.dtype)


class _AllReduceSum(torch.autograd.Function):
    """A sum over the ranks. Every rank's loss depends on it, so its gradient is summed too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        total = x.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        return _AllReduceSum.forward(ctx, grad_output)
