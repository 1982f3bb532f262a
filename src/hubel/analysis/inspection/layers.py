"""The layer table: each layer's output shape, parameters, operations and receptive field."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, override

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from hubel.nn.hooks import ModuleCall, count_multiply_adds, probe_module, trace_layers


@dataclass(kw_only=True)
class LayerSummary:
    """One call of a layer. The last three attributes are measured only with data.

    Attributes:
        name: The layer's path in the network.
        type_name: The name of its class.
        shape: The shape of its output for one sample.
        neuron_count: The number of output values.
        parameter_count: The number of parameters, or 0 if an earlier call has counted them.
        connection_count: The multiply-adds. A convolution has many connections per weight.
        operation_count: The additions, multiplications and comparisons.
        receptive_field: The height and width of the input that affects one neuron, which may exceed
            the image. It is None for other modalities.
        dead_fraction: The fraction of a rectifier's channels that are never positive.
        saturated_fraction: The fraction of a sigmoid's or tanh's outputs with a near-zero slope.
        gradient_rms: The root mean square of the gradient of the weights.
    """

    name: str
    type_name: str
    shape: tuple[int, ...]
    neuron_count: int
    parameter_count: int
    connection_count: int
    operation_count: int
    receptive_field: tuple[int, int] | None
    dead_fraction: float | None = None
    saturated_fraction: float | None = None
    gradient_rms: float | None = None

    def to_json(self) -> dict[str, Any]:
        """Return one of the `layers` that `hubel inspect --json` prints."""
        return {
            "name": self.name,
            "kind": self.type_name,
            "shape": self.shape,
            "neurons": self.neuron_count,
            "parameters": self.parameter_count,
            "connections": self.connection_count,
            "operations": self.operation_count,
            "receptive_field": self.receptive_field,
            "dead": self.dead_fraction,
            "saturated": self.saturated_fraction,
            "gradient": self.gradient_rms,
        }


def summarize_layers(network: nn.Module, inputs: Tensor, name: str) -> dict[int, LayerSummary]:
    """Run `network` on a batch of one sample, and return its layers by `ModuleCall.call_index`.

    Raises:
        UsageError: If the network, which the message calls `name`, cannot take `inputs`.
    """
    layers: dict[int, LayerSummary] = {}
    counted_modules: set[nn.Module] = set()
    tracker = _ReceptiveFieldTracker(inputs)

    def record_call(call: ModuleCall) -> None:
        module, output = call.module, call.output
        parameters = [] if module in counted_modules else list(module.parameters(recurse=False))
        counted_modules.add(module)
        connection_count = count_multiply_adds(module, output)
        layers[call.call_index] = LayerSummary(
            name=call.name,
            type_name=type(module).__name__,
            shape=tuple(output.shape[1:]),
            neuron_count=output.numel(),
            parameter_count=sum(parameter.numel() for parameter in parameters),
            connection_count=connection_count,
            operation_count=2 * connection_count
            or _count_neuron_operations(module) * output.numel(),
            receptive_field=tracker.get_receptive_field(output),
        )

    with trace_layers(network, record_call), tracker:
        probe_module(network, inputs, name)
    return dict(sorted(layers.items()))


def extract_first_filters(
    network: nn.Module, layers: dict[int, LayerSummary], input_shape: torch.Size
) -> Tensor | None:
    """Return the first weights as filters x channels x height x width, if they form images."""
    first_layer = next((layer for layer in layers.values() if layer.connection_count), None)
    if first_layer is None or input_shape[1:] == (1, 1):
        return None
    weights = torch.as_tensor(network.get_submodule(first_layer.name).weight).detach()
    if weights.shape[1:] == (input_shape.numel(),):  # A linear layer has one weight per pixel.
        return weights.view(-1, *input_shape)
    return weights if weights.ndim == 4 else None


def _count_neuron_operations(module: nn.Module) -> int:
    """Return the operations per output value of a layer without connections."""
    if isinstance(module, nn.MaxPool2d | nn.AvgPool2d):
        return math.prod(_expand_to_pair(module.kernel_size))
    if isinstance(module, nn.modules.batchnorm._BatchNorm | nn.LayerNorm | nn.GroupNorm):
        return 2
    return 0 if isinstance(module, nn.Flatten | nn.Dropout) else 1


class _AxisField(NamedTuple):
    """A receptive field's size along one axis, and the pixels between adjacent neurons."""

    size: float
    stride: float


class _TrackedTensor(NamedTuple):
    # The reference keeps the tensor alive, so that its `id` is not reused.
    tensor: Tensor
    fields: list[_AxisField]


class _Window(NamedTuple):
    spans: tuple[int, ...]
    strides: tuple[int, ...]


_GLOBAL_FIELDS = [_AxisField(math.inf, 1)] * 2


class _ReceptiveFieldTracker(TorchFunctionMode):
    """Propagates the receptive field through each operation, keeping the largest at a merge."""

    def __init__(self, inputs: Tensor) -> None:
        super().__init__()
        self._image_size = inputs.shape[2:]
        self._tensors: dict[int, _TrackedTensor] = {}
        if inputs.ndim == 4:
            self._tensors[id(inputs)] = _TrackedTensor(inputs, [_AxisField(1, 1)] * 2)

    def get_receptive_field(self, output: Tensor) -> tuple[int, int] | None:
        if len(self._image_size) != 2:
            return None
        tracked = self._tensors.get(id(output))
        height, width = (
            side if math.isinf(field.size) else round(field.size)
            for field, side in zip(
                tracked.fields if tracked else _GLOBAL_FIELDS, self._image_size, strict=True
            )
        )
        return height, width

    @override
    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        output = func(*args, **kwargs)
        values = [
            value
            for argument in args
            for value in (argument if isinstance(argument, list | tuple) else [argument])
        ]
        sources = [self._tensors[id(value)] for value in values if id(value) in self._tensors]
        if sources and isinstance(output, Tensor):
            fields = list(map(max, zip(*(source.fields for source in sources), strict=True)))
            if window := _get_window(func.__name__, args, kwargs):
                fields = [
                    _AxisField(field.size + (span - 1) * field.stride, field.stride * stride)
                    for field, span, stride in zip(fields, *window, strict=True)
                ]
            elif _is_global_operation(func.__name__, sources[0].tensor, output):
                fields = _GLOBAL_FIELDS
            self._tensors[id(output)] = _TrackedTensor(output, fields)
        return output


def _get_window(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Window | None:
    """Return the window of the function `name`, if it is a convolution or a pooling."""
    if name == "conv2d":
        parameters = ("input", "weight", "bias", "stride", "padding", "dilation")
        arguments = dict(zip(parameters, args, strict=False)) | kwargs
        dilations = _expand_to_pair(arguments.get("dilation", 1))
        axes = zip(arguments["weight"].shape[2:], dilations, strict=True)
        spans = tuple((size - 1) * dilation + 1 for size, dilation in axes)
        return _Window(spans, _expand_to_pair(arguments.get("stride", 1)))
    if name in ("max_pool2d", "avg_pool2d"):
        arguments = dict(zip(("input", "kernel_size", "stride"), args, strict=False)) | kwargs
        kernel_size = arguments["kernel_size"]
        strides = _expand_to_pair(arguments.get("stride") or kernel_size)
        return _Window(_expand_to_pair(kernel_size), strides)
    return None


def _is_global_operation(name: str, source: Tensor, output: Tensor) -> bool:
    """Return whether the function `name` removes the spatial axes, as global pooling does."""
    is_collapsed = output.ndim != 4 or (output.shape[2:] == (1, 1) and source.shape[2:] != (1, 1))
    return source.ndim == 4 and is_collapsed and name != "__get__"


def _expand_to_pair(value: Any) -> tuple[int, ...]:
    return (value, value) if isinstance(value, int) else (tuple(value) * 2)[:2]
