"""Observing a forward pass: the hook tracer, and the stage lists and FLOP counts built on it."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count, dropwhile
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from hubel.errors import UsageError, summarize_error

# The attributes under which this package nests the layers of a preset, timm or custom network.
_WRAPPER_NAMES = frozenset({"stage", "spatial_layers", "neck", "model", "module"})


class ModuleCall(NamedTuple):
    """One call of a submodule.

    Attributes:
        call_index: The number of traced calls that began before this one.
        name: The path of `module` in the traced model.
        module: The submodule.
        inputs: Its positional arguments.
        output: Its result, or None until it returns.
    """

    call_index: int
    name: str
    module: nn.Module
    inputs: tuple[Any, ...]
    output: Any = None


CallHandler = Callable[[ModuleCall], object]


@contextmanager
def trace_calls(
    model: nn.Module,
    on_exit: CallHandler | None = None,
    *,
    on_enter: CallHandler | None = None,
    predicate: Callable[[nn.Module], bool] | None = None,
) -> Iterator[list[ModuleCall]]:
    """Observe the calls of `model` and its submodules inside the block. It is not thread-safe.

    Args:
        model: The module to trace.
        on_exit: Receives each call when it returns.
        on_enter: Receives each call when it begins.
        predicate: Selects the modules to trace. The default is all of them.

    Yields:
        The live stack of unfinished calls. After an exception, its last element is the one that
        raised.
    """
    open_calls: list[ModuleCall] = []
    call_indices = count()

    def handle_enter(name: str, module: nn.Module, inputs: tuple[Any, ...]) -> None:
        open_calls.append(ModuleCall(next(call_indices), name, module, inputs))
        if on_enter:
            on_enter(open_calls[-1])

    def handle_exit(module: nn.Module, inputs: object, output: object) -> None:
        call = open_calls.pop()
        if on_exit:
            on_exit(call._replace(output=output))

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if predicate is None or predicate(module):
                hooks.enter_context(module.register_forward_pre_hook(partial(handle_enter, name)))
                hooks.enter_context(module.register_forward_hook(handle_exit))
        yield open_calls


def is_layer(module: nn.Module) -> bool:
    """Return whether `module` computes something itself, unlike a container or an identity."""
    has_parameters = next(module.parameters(recurse=False), None) is not None
    is_leaf = next(module.children(), None) is None
    return has_parameters or (is_leaf and not isinstance(module, nn.Identity | nn.Sequential))


def trace_layers(model: nn.Module, on_exit: CallHandler) -> AbstractContextManager[object]:
    """Like `trace_calls`, for the layers that return a tensor. An RNN's state is dropped."""

    def handle_exit(call: ModuleCall) -> None:
        output = call.output[0] if isinstance(call.output, tuple) else call.output
        if isinstance(output, Tensor):
            on_exit(call._replace(output=output))

    return trace_calls(model, handle_exit, predicate=is_layer)


def probe_module(module: nn.Module, inputs: Tensor, network_name: str) -> Tensor:
    """Return `module(inputs)` without gradients, to check that it accepts images of that size.

    Raises:
        UsageError: If the call fails. The message names `network_name` and the failing layer.
    """
    with trace_calls(module) as open_calls, torch.no_grad():
        try:
            return cast(Tensor, module(inputs))
        except (RuntimeError, AssertionError, IndexError) as error:
            name = open_calls[-1].name if open_calls else ""
            raise UsageError(
                f"{network_name} cannot take {inputs.shape[3]} x {inputs.shape[2]} pixels: "
                f"it fails in {format_layer_name(name) or 'forward'} "
                f"({type(module.get_submodule(name)).__name__}) with '{summarize_error(error)}'. "
                "Use a different --size."
            ) from error


def format_layer_name(name: str) -> str:
    """Return the submodule path `name` without the leading wrappers that this package adds."""
    return ".".join(dropwhile(_WRAPPER_NAMES.__contains__, name.split(".")))


def count_multiply_adds(module: nn.Module, output: Tensor) -> int:
    """Return the multiply-adds with which `module`, without its children, computed `output`.

    Only convolutional, linear and recurrent layers count. A recurrent layer counts one sample.
    """
    if isinstance(module, nn.modules.conv._ConvNd | nn.Linear):
        return output.numel() * math.prod(module.weight.shape[1:])
    if isinstance(module, nn.RNNBase):
        weight_count = sum(weight.numel() for weight in module.parameters() if weight.ndim > 1)
        return output.shape[1] * weight_count
    return 0


def count_flops(function: Callable[[Tensor], object], inputs: Tensor) -> int:
    """Return the FLOPs of `function(inputs)`, at least 1, including those outside any layer."""
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter, torch.no_grad():
        function(inputs)
    return max(int(counter.get_total_flops()), 1)


class TracedStage(NamedTuple):
    """A submodule that is one element of a sequential decomposition of a model."""

    name: str
    output_shape: torch.Size
    multiply_add_count: int


def trace_stages(model: nn.Module, inputs: Tensor) -> list[TracedStage]:
    """Run `model` on `inputs`, and return submodules that are equivalent to it in sequence.

    A container of blocks is expanded only if each child takes the output of the previous one, so
    a residual block remains one stage.
    """
    tree = _CallTree()
    with (
        trace_calls(model, tree.handle_exit, on_enter=tree.handle_enter),
        torch.inference_mode(False),  # Inference tensors have no version counter.
        torch.no_grad(),
    ):
        model(inputs.clone())
    return _expand_stages(tree.stack[0].children[0])


# A tensor's `id`, and its count of in-place modifications. None stands for any other value.
_TensorVersion = tuple[int, int] | None


@dataclass
class _CallNode:
    name: str
    module: nn.Module
    input_version: _TensorVersion = None
    output_version: _TensorVersion = None
    output_shape: torch.Size = field(default_factory=torch.Size)
    multiply_add_count: int = 0
    children: list["_CallNode"] = field(default_factory=list)


class _CallTree:
    def __init__(self) -> None:
        self.stack = [_CallNode("", nn.Identity())]
        # References keep the tensors alive, so that no `id` is reused.
        self._tensors: list[Tensor] = []

    def handle_enter(self, call: ModuleCall) -> None:
        input_version = self._get_version(call.inputs[0]) if len(call.inputs) == 1 else None
        node = _CallNode(call.name, call.module, input_version)
        self.stack[-1].children.append(node)
        self.stack.append(node)

    def handle_exit(self, call: ModuleCall) -> None:
        node = self.stack.pop()
        node.output_version = self._get_version(call.output)
        if isinstance(call.output, Tensor):
            node.output_shape = call.output.shape
            node.multiply_add_count += count_multiply_adds(call.module, call.output)
        self.stack[-1].multiply_add_count += node.multiply_add_count

    def _get_version(self, value: object) -> _TensorVersion:
        if not isinstance(value, Tensor):
            return None
        self._tensors.append(value)
        return id(value), value._version


def _expand_stages(node: _CallNode) -> list[TracedStage]:
    children = node.children
    produced = [node.input_version, *(child.output_version for child in children)]
    consumed = [*(child.input_version for child in children), node.output_version]
    is_sequential = bool(children) and None not in produced and produced == consumed
    has_blocks = any(
        isinstance(module, nn.Sequential) or name.count(".") > 1
        for name, module in node.module.named_modules()
    )
    if is_sequential and has_blocks and all(len(child.output_shape) == 4 for child in children):
        return [stage for child in children for stage in _expand_stages(child)]
    if isinstance(node.module, nn.Identity):
        return []
    return [TracedStage(node.name, node.output_shape, node.multiply_add_count)]
