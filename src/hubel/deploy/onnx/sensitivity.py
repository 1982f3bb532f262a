"""Ranking a graph's layers by their quantization error, relative to their computation."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx.helper import make_node, make_tensor_value_info

from hubel.core.types import Array, FloatArray
from hubel.inference.engines.onnx_runtime import open_session
from hubel.utils.progress import track_progress
from hubel.utils.threads import get_cpu_count, map_threaded

WEIGHTED_OPERATORS = ("Conv", "MatMul", "Gemm")
# The numbers of inputs from which activation ranges and quantization errors are estimated.
_RANGE_INPUT_COUNT = 8
_ERROR_INPUT_COUNT = 2
# A quantization scale so small that rounding to it changes nothing.
_LOSSLESS_SCALE = 2.0**-40


class LayerRanking(NamedTuple):
    """The backbone's layers, most sensitive first, and their cumulative fraction of its cost."""

    layers: list[onnx.NodeProto]
    cumulative_costs: FloatArray


def rank_layers(network: onnx.ModelProto, inputs: Array) -> LayerRanking:
    """Quantize one layer at a time, and rank by how far the embedding of `inputs` moves."""
    layers = _find_backbone_layers(network.graph)
    if not layers:
        return LayerRanking([], np.zeros(0))
    range_inputs = inputs[:: len(inputs) // _RANGE_INPUT_COUNT + 1]
    scales, costs = _measure_scales_and_costs(network, layers, range_inputs)
    session = open_session(_insert_fake_quantization(network, layers).SerializeToString(), 1)
    lossless_feed = _create_scale_feed(dict.fromkeys(scales, _LOSSLESS_SCALE))
    lossless_feed[network.graph.input[0].name] = inputs[:: len(inputs) // _ERROR_INPUT_COUNT + 1]

    def compute_embedding(tensor_names: Sequence[str]) -> FloatArray:
        feed = lossless_feed | _create_scale_feed({name: scales[name] for name in tensor_names})
        return np.asarray(session.run(["embedding"], feed)[0])

    reference = compute_embedding([])
    errors = []
    with track_progress("Measuring layer sensitivity", len(layers)) as advance:
        for embedding in map_threaded(compute_embedding, map(_get_quantized_tensors, layers)):
            errors.append(np.square(embedding - reference).sum())
            advance(1)
    order = np.argsort(-np.array(errors) / costs)
    return LayerRanking([layers[index] for index in order], np.cumsum(costs[order]) / costs.sum())


def _find_backbone_layers(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The head and the out-of-distribution detector are cheap, so they stay in float."""
    weight_names = {tensor.name for tensor in graph.initializer}
    required_names = {"embedding"}
    layers = []
    for node in reversed(graph.node):
        if required_names.intersection(node.output):
            required_names.update(node.input)
            if node.op_type in WEIGHTED_OPERATORS and node.input[1] in weight_names:
                layers.append(node)
    return layers[::-1]


def _get_quantized_tensors(layer: onnx.NodeProto) -> list[str]:
    """ONNX Runtime outputs a matrix product in float, but a convolution in int8."""
    return [layer.input[0], layer.output[0]] if layer.op_type == "Conv" else [layer.input[0]]


def _get_scale_name(tensor_name: str) -> str:
    return f"{tensor_name}.scale"


def _create_scale_feed(scales: dict[str, float]) -> dict[str, Array]:
    return {_get_scale_name(name): np.array(scale, np.float32) for name, scale in scales.items()}


def _measure_scales_and_costs(
    network: onnx.ModelProto, layers: Sequence[onnx.NodeProto], inputs: Array
) -> tuple[dict[str, float], FloatArray]:
    """Return each tensor's range divided by 255, and each layer's multiply-add count."""
    names = list(dict.fromkeys(name for node in layers for name in (node.input[0], node.output[0])))
    instrumented = onnx.ModelProto()
    instrumented.CopyFrom(network)
    output_names = {output.name for output in network.graph.output}
    instrumented.graph.output.extend(
        onnx.ValueInfoProto(name=name) for name in names if name not in output_names
    )
    session = open_session(instrumented.SerializeToString(), get_cpu_count())
    scales = {name: _LOSSLESS_SCALE for layer in layers for name in _get_quantized_tensors(layer)}
    for array in inputs:
        values = session.run(names, {network.graph.input[0].name: array[None]})
        tensors = dict(zip(names, values, strict=True))
        for name, scale in scales.items():
            scales[name] = max(scale, float(np.ptp(tensors[name])) / 255)
    weight_counts = {tensor.name: math.prod(tensor.dims) for tensor in network.graph.initializer}
    costs = []
    for layer in layers:
        output = tensors[layer.output[0]]
        channel_count = output.shape[1 if layer.op_type == "Conv" else -1]
        costs.append(weight_counts[layer.input[1]] * output.size / channel_count)
    return scales, np.array(costs)


def _insert_fake_quantization(
    network: onnx.ModelProto, layers: Sequence[onnx.NodeProto]
) -> onnx.ModelProto:
    """Return a copy that rounds each quantized tensor to a scale that is a graph input."""
    quantized_names = {name for layer in layers for name in _get_quantized_tensors(layer)}
    model = onnx.ModelProto()
    model.CopyFrom(network)
    model.graph.ClearField("node")
    for node in network.graph.node:
        model.graph.node.append(node)
        if (name := node.output[0]) in quantized_names:
            scale = _get_scale_name(name)
            exact, scaled, rounded = f"{name}.exact", f"{name}.scaled", f"{name}.rounded"
            model.graph.node[-1].output[0] = exact
            model.graph.node.append(make_node("Div", [exact, scale], [scaled]))
            model.graph.node.append(make_node("Round", [scaled], [rounded]))
            model.graph.node.append(make_node("Mul", [rounded, scale], [name]))
            model.graph.input.append(make_tensor_value_info(scale, onnx.TensorProto.FLOAT, []))
    return model
