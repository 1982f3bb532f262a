"""A custom module as a list of core ATen operators, so that it loads without its source code.

Only those operators can be named. They only do arithmetic, so an untrusted list runs no other code.
"""

import math
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any, cast, override

import torch
from torch import Tensor, fx, nn

from hubel.config.network import GraphOperation
from hubel.errors import UsageError, summarize_error

# The values of `GraphOperation.operator` that name no function.
_INPUT = "input"
_PARAMETER = "parameter"
_BUFFER = "buffer"
_OUTPUT = "output"
# For selecting among an operator's results, and for arithmetic on the batch size.
_PYTHON_OPERATORS: dict[str, Callable[..., Any]] = {
    name: getattr(operator, name) for name in ("getitem", "add", "sub", "mul", "floordiv")
}
# These are not tagged as core operators, but `run_decompositions` leaves them in the graph.
_UNDECOMPOSED_OPERATORS = {"var_mean.correction"} | {
    f"{name}.default" for name in ("adaptive_max_pool2d", "max", "min", "unfold")
}
_TorchConstant = torch.dtype | torch.layout | torch.memory_format


class OperatorGraph(nn.Module):
    """Interprets `operations`. The tensor of operation N is registered as `tensorN`.

    Raises:
        UsageError: If an operation names anything but a core operator.
    """

    def __init__(self, operations: Sequence[GraphOperation]) -> None:
        super().__init__()
        self.operations = list(operations)
        for index, operation in enumerate(operations):
            if operation.operator == _PARAMETER:
                parameter = nn.Parameter(torch.empty(operation.arguments[0]))
                self.register_parameter(f"tensor{index}", parameter)
            elif operation.operator == _BUFFER:
                self.register_buffer(f"tensor{index}", torch.empty(operation.arguments[0]))
            elif operation.operator != _INPUT:
                _resolve_operator(operation.operator)

    @override
    def forward(self, x: Tensor) -> Tensor:
        results: list[Any] = []
        # Autocast has rules for the traced functions, but not for all of their decompositions.
        with torch.autocast(x.device.type, enabled=False):
            for index, operation in enumerate(self.operations):
                if operation.operator in (_PARAMETER, _BUFFER):
                    results.append(getattr(self, f"tensor{index}"))
                elif operation.operator == _INPUT:
                    results.append(x.contiguous())  # Views were traced on this layout.
                else:
                    results.append(_run_operation(operation, results, x.device))
        return cast(Tensor, results[-1])


def trace_graph(module: nn.Module, inputs: Tensor) -> OperatorGraph:
    """Trace `module` in evaluation mode on `inputs`, a batch of at least two images.

    Raises:
        UsageError: If `torch.export` cannot trace it with a dynamic batch size.
    """
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            dynamic_shapes = ({0: torch.export.Dim.DYNAMIC},)
            program = torch.export.export(module.eval(), (inputs,), dynamic_shapes=dynamic_shapes)
            program = program.run_decompositions()
        operations, tensors = _serialize_program(program)
        graph = OperatorGraph(operations)
    except Exception as error:  # Tracing runs the user's code, which may raise anything.
        raise UsageError(
            "The module could not be saved, because torch.export cannot trace it: "
            f"{summarize_error(error)}. "
            "It must accept any batch size, and must not branch on tensor values."
        ) from error
    graph.load_state_dict(tensors, assign=True)
    return graph


def _serialize_program(
    program: torch.export.ExportedProgram,
) -> tuple[list[GraphOperation], dict[str, Tensor]]:
    signature = program.graph_signature
    state = {**program.constants, **program.state_dict}
    state_keys = {spec.arg.name: spec.target for spec in signature.input_specs}
    program.graph.eliminate_dead_code()
    node_indices: dict[fx.Node, int] = {}
    operations: list[GraphOperation] = []
    tensors = {}
    for node in program.graph.nodes:
        arguments = []
        if node.op == "output":
            name = _OUTPUT
            arguments = [_encode_argument(node.args[0][-1], node_indices)]
        elif node.op == "placeholder" and (state_key := state_keys[node.name]):
            tensor = state[state_key]
            assert isinstance(tensor, Tensor)
            name = _PARAMETER if node.name in signature.inputs_to_parameters else _BUFFER
            arguments = [list(tensor.shape)]
            tensors[f"tensor{len(operations)}"] = tensor.detach().contiguous().clone()
        elif node.op == "placeholder":
            name = _INPUT
        elif node.users:
            name = node.target.__name__
            arguments = _encode_argument(node.args, node_indices)
        else:  # Only assertions remain without users.
            continue
        node_indices[node] = len(operations)
        keywords = {key: _encode_argument(item, node_indices) for key, item in node.kwargs.items()}
        operations.append(GraphOperation(operator=name, arguments=arguments, keywords=keywords))
    return operations, tensors


def _encode_argument(value: Any, node_indices: dict[fx.Node, int]) -> Any:
    """Return `value` as JSON data. The keys and values are part of the stored format."""
    if isinstance(value, fx.Node):
        return {"result": node_indices[value]}
    if isinstance(value, list | tuple):
        return [_encode_argument(item, node_indices) for item in value]
    if isinstance(value, _TorchConstant):
        return {"torch": str(value).removeprefix("torch.")}
    if isinstance(value, torch.device):
        return {"device": "of the input"}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return value


def _decode_argument(value: Any, results: list[Any], device: torch.device) -> Any:
    match value:
        case {"result": int(index)}:
            return results[index]
        case {"float": str(text)}:
            return float(text)
        case {"torch": str(name)} if isinstance(vars(torch).get(name), _TorchConstant):
            return vars(torch)[name]
        case {"device": _}:
            return device
        case list():
            return [_decode_argument(item, results, device) for item in value]
    return value


def _run_operation(operation: GraphOperation, results: list[Any], device: torch.device) -> Any:
    arguments = _decode_argument(operation.arguments, results, device)
    keywords = {
        key: _decode_argument(value, results, device) for key, value in operation.keywords.items()
    }
    return _resolve_operator(operation.operator)(*arguments, **keywords)


def _resolve_operator(name: str) -> Callable[..., Any]:
    if name == _OUTPUT:
        return lambda result: result
    if name in _PYTHON_OPERATORS:
        return _PYTHON_OPERATORS[name]
    packet_name, _, overload_name = name.partition(".")
    overload = getattr(getattr(torch.ops.aten, packet_name, None), overload_name, None)
    is_core = isinstance(overload, torch._ops.OpOverload) and torch.Tag.core in overload.tags
    if overload is None or not (is_core or name in _UNDECOMPOSED_OPERATORS):
        raise UsageError(f"{name} is not one of PyTorch's core operators")
    return cast(Callable[..., Any], overload)
