"""Optimizers, their parameter groups, and learning rate schedules."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer

from hubel.config.recipe import ScheduleName
from hubel.config.trainer import TrainerConfig

# The factor on the peak learning rate, by the fraction of the steps after the warmup.
SCHEDULES: dict[ScheduleName, Callable[[float], float]] = {
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
    "step": lambda progress: 0.1 ** sum(progress >= milestone for milestone in (0.5, 0.75)),
    "constant": lambda progress: 1,
}
# With Muon, AdamW trains the vectors and the output layer at these fractions of Muon's rate.
VECTOR_RATE_FACTOR = 0.25
OUTPUT_RATE_FACTOR = 0.03


def compute_rate_factor(progress: float, config: TrainerConfig) -> float:
    """Return the factor on the peak learning rate at `progress`, a fraction of the schedule."""
    warmup = config.warmup_fraction
    if progress < warmup:
        return progress / warmup
    return SCHEDULES[config.schedule](min((progress - warmup) / (1 - warmup), 1))


def create_optimizers(
    module: nn.Module, output_layer: nn.Linear | None, config: TrainerConfig
) -> list[Optimizer]:
    """Return optimizers for the trainable parameters of `module`.

    Each group's `initial_lr` is its peak learning rate. Muon needs `output_layer`, which it leaves
    to AdamW.
    """
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    fused = parameters[0].device.type in ("cpu", "cuda")
    if config.optimizer == "muon":
        assert output_layer is not None
        return _create_muon_optimizers(parameters, output_layer, config, fused)
    matrices = [parameter for parameter in parameters if parameter.ndim > 1]
    vectors = [parameter for parameter in parameters if parameter.ndim <= 1]
    groups = [
        _create_group(matrices, config.learning_rate, config.weight_decay),
        # Biases and the scales of normalization layers have no weight decay.
        _create_group(vectors, config.learning_rate, 0),
    ]
    if config.optimizer == "sgd":
        return [SGD(groups, momentum=config.momentum)]
    return [AdamW(groups, betas=(config.momentum, 0.999), fused=fused)]


def _create_muon_optimizers(
    parameters: list[nn.Parameter], output_layer: nn.Linear, config: TrainerConfig, fused: bool
) -> list[Optimizer]:
    rate, weight_decay = config.learning_rate, config.weight_decay
    output_parameters = list(output_layer.parameters())
    hidden_matrices: list[nn.Parameter] = []
    other_parameters: list[nn.Parameter] = []
    for parameter in parameters:
        if any(parameter is output_parameter for output_parameter in output_parameters):
            continue
        # Muon preserves the norm of a matrix, so it could never move one that starts at zero.
        is_muon_matrix = parameter.ndim > 1 and parameter.any()
        (hidden_matrices if is_muon_matrix else other_parameters).append(parameter)
    output_rate = rate * (
        1 / output_layer.in_features if config.scale_head_rate_by_fan_in else OUTPUT_RATE_FACTOR
    )
    adamw_groups = [
        _create_group(other_parameters, rate * VECTOR_RATE_FACTOR, weight_decay),
        _create_group(output_parameters, output_rate, weight_decay * rate / output_rate),
    ]
    return [
        Muon([_create_group(hidden_matrices, rate, 0)], config.momentum),
        AdamW(adamw_groups, betas=(0.8, 0.95), fused=fused),
    ]


def _create_group(
    parameters: list[nn.Parameter], peak_rate: float, weight_decay: float
) -> dict[str, Any]:
    return {
        "params": parameters,
        "lr": peak_rate,
        "initial_lr": peak_rate,
        "weight_decay": weight_decay,
    }


class Muon(Optimizer):
    """Nesterov momentum with orthogonalized updates (Jordan 2024).

    Each matrix keeps its norm, so the learning rate is the angle by which it rotates. PyTorch's
    Muon accepts no convolution filters, and always computes in bfloat16, which many CPUs emulate.
    """

    def __init__(self, groups: Iterable[dict[str, Any]], momentum: float) -> None:
        super().__init__(groups, {"momentum": momentum})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        """Update every parameter that has a gradient."""
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                state = self.state[weight]
                if not state:
                    state["velocity"] = torch.zeros_like(weight)
                velocity = state["velocity"].mul_(group["momentum"]).add_(weight.grad)
                direction = weight.grad.add(velocity, alpha=group["momentum"]).flatten(1)
                norm = weight.norm()
                update = orthogonalize_matrix(direction).view(weight.shape) * norm
                weight.add_(update, alpha=-group["lr"] / min(direction.shape) ** 0.5)
                weight.mul_(norm / weight.norm())


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Move each singular value of `matrix` toward 1, by three Newton-Schulz iterations."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T.contiguous()
    x: Tensor = matrix / (matrix.norm() + 1e-12)
    x = x.bfloat16() if x.is_cuda else x
    for _ in range(3):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.to(matrix.dtype)
