"""Dead and saturated units, gradient magnitudes, and a finite-difference gradient check."""

import copy
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hubel.analysis.inspection.layers import LayerSummary
from hubel.nn.hooks import ModuleCall, trace_layers
from hubel.utils.sequences import sample_evenly

# Maps logits, and the indices of their samples, to the summed loss.
LossFunction = Callable[[Tensor, Tensor], Tensor]

# A unit is saturated where its slope is below this fraction of the maximum.
SATURATION_THRESHOLD = 0.1
# Each activation's slope, relative to its maximum, as a function of its output.
_RELATIVE_SLOPES: dict[type, Callable[[Tensor], Tensor]] = {
    nn.Sigmoid: lambda output: 4 * output * (1 - output),
    nn.Tanh: lambda output: 1 - output * output,
}
_RECTIFIER_NAMES = ("ReLU", "ReLU6", "LeakyReLU", "GELU", "SiLU", "Hardswish", "ELU", "Mish")

STEP_SIZE = 1e-6
TOLERANCE = 1e-4
MAX_CHECK_COUNT = 24


def measure_layer_statistics(
    network: nn.Module,
    layers: dict[int, LayerSummary],
    inputs: Tensor,
    batch_size: int,
    compute_loss: LossFunction,
) -> None:
    """Set the `dead_fraction`, `saturated_fraction` and `gradient_rms` of `layers` in place.

    Args:
        network: The network, whose gradients are overwritten.
        layers: The result of `summarize_layers` for `network`.
        inputs: The samples.
        batch_size: The minimum number of samples per forward pass.
        compute_loss: The loss, whose mean over `inputs` is differentiated.
    """
    active_channels: dict[int, Tensor] = {}
    saturated_counts: Counter[int] = Counter()

    def record_call(call: ModuleCall) -> None:
        index, output = call.call_index, call.output.detach()
        if compute_slopes := _RELATIVE_SLOPES.get(type(call.module)):
            saturated_counts[index] += int((compute_slopes(output) < SATURATION_THRESHOLD).sum())
        elif type(call.module).__name__ in _RECTIFIER_NAMES:
            # A channel is active if it is positive at any position of any sample.
            is_active = (output > 0).transpose(0, 1).flatten(1).any(1)
            active_channels[index] = is_active | active_channels.get(index, False)

    network.zero_grad()
    for indices in torch.arange(len(inputs)).tensor_split(max(len(inputs) // batch_size, 1)):
        with trace_layers(network, record_call):
            logits = network(inputs[indices])
        (compute_loss(logits, indices) / len(inputs)).backward()
    for index, layer in layers.items():
        weight = next(network.get_submodule(layer.name).parameters(recurse=False), None)
        if weight is not None and weight.grad is not None:
            layer.gradient_rms = weight.grad.square().mean().sqrt().item()
        if index in active_channels:
            layer.dead_fraction = 1 - active_channels[index].float().mean().item()
        if index in saturated_counts:
            layer.saturated_fraction = saturated_counts[index] / (len(inputs) * layer.neuron_count)


class GradientCheck(NamedTuple):
    """One element's gradient by backpropagation (`analytic`) and by central differences."""

    name: str
    analytic: float
    numerical: float

    @property
    def error(self) -> float:
        """The relative error. A floor on the divisor discounts the rounding of tiny gradients."""
        magnitude = max(abs(self.analytic), abs(self.numerical), 1e-4)
        return abs(self.analytic - self.numerical) / magnitude


def check_gradients(
    network: nn.Module, inputs: Tensor, compute_loss: LossFunction
) -> list[GradientCheck]:
    """Check the largest gradient element of up to `MAX_CHECK_COUNT` parameters of `network`."""
    # Evaluation mode keeps dropout from changing the loss between calls.
    network = copy.deepcopy(network).to("cpu", torch.float64).eval().requires_grad_()
    inputs = inputs.cpu().double() if inputs.is_floating_point() else inputs.cpu()

    def evaluate_loss() -> Tensor:
        return compute_loss(network(inputs), torch.arange(len(inputs)))

    network.zero_grad()
    evaluate_loss().backward()
    gradients = [
        (name, parameter, parameter.grad)
        for name, parameter in network.named_parameters()
        if parameter.grad is not None
    ]
    checks = []
    for name, parameter, gradient in sample_evenly(gradients, MAX_CHECK_COUNT):
        index = torch.unravel_index(gradient.abs().argmax(), parameter.shape)
        # The first step may cross the kink of a ReLU, so a failure is retried with a smaller one.
        for step_size in (STEP_SIZE, STEP_SIZE / 100):
            numerical = _compute_central_difference(evaluate_loss, parameter, index, step_size)
            check = GradientCheck(name, gradient[index].item(), numerical)
            if check.error <= TOLERANCE:
                break
        checks.append(check)
    return checks


@torch.no_grad()
def _compute_central_difference(
    evaluate_loss: Callable[[], Tensor],
    parameter: Tensor,
    index: tuple[Tensor, ...],
    step_size: float,
) -> float:
    value = parameter[index].item()
    parameter[index] = value + step_size
    upper_loss = evaluate_loss().item()
    parameter[index] = value - step_size
    lower_loss = evaluate_loss().item()
    parameter[index] = value
    return (upper_loss - lower_loss) / (2 * step_size)
