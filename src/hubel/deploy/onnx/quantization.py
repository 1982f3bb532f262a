"""Static int8 quantization of as many layers as the accuracy allows."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx

from hubel.core.categorical import require_categorical
from hubel.core.types import Array
from hubel.deploy.onnx.metadata import package_graph
from hubel.deploy.onnx.samples import QuantizationData
from hubel.deploy.onnx.sensitivity import WEIGHTED_OPERATORS, rank_layers
from hubel.errors import ModelError
from hubel.inference.engines.base import LOGITS, OOD_SCORES, Outputs, run_in_batches
from hubel.inference.engines.onnx_runtime import OnnxEngine
from hubel.storage.card import ModelCard
from hubel.utils.logging import logger
from hubel.utils.process import set_default_environment

with set_default_environment("ORT_DISABLE_TELEMETRY", "1"):
    from onnxruntime import quantization

MAX_ACCURACY_DROP = 0.005
# A model is more confident on its training images than on new ones, so few of their predictions
# change even if many new ones would. The drift of the logits reveals that earlier.
MAX_DRIFT = 0.2
DRIFT_INPUT_COUNT = 32
# The fractions of the computation that stay in float, tried in order.
FLOAT_FRACTIONS = (0, 0.05, 0.1, 0.2, 0.4, 0.7)

# These operators can stay in int8 between two convolutions.
_PASSTHROUGH_OPERATORS = ("Relu", "Clip", "MaxPool", "Add")


class QuantizationResult(NamedTuple):
    """A quantized network compared with its float version. The fields are the keys of `--json`.

    Attributes:
        layers: The number of weighted layers in the backbone.
        layers_in_float: How many of those were not quantized.
        pictures: The number of images that both versions were evaluated on.
        accuracy_before: The accuracy in float.
        accuracy_after: The accuracy in int8.
        agreement: The fraction of the images with the same prediction.
        drift: The mean change in the top logit's margin, or in the out-of-distribution score.
    """

    layers: int
    layers_in_float: int
    pictures: int
    accuracy_before: float
    accuracy_after: float
    agreement: float
    drift: float

    def to_json(self) -> dict[str, Any]:
        """Return the `int8` object of `hubel export --json`."""
        return {
            "layers": self.layers,
            "layers_in_float": self.layers_in_float,
            "pictures": self.pictures,
            "accuracy_before": self.accuracy_before,
            "accuracy_after": self.accuracy_after,
            "agreement": self.agreement,
            "drift": self.drift,
        }


def quantize_network(
    network: onnx.ModelProto, float_graph: bytes, card: ModelCard, data: QuantizationData
) -> tuple[bytes, QuantizationResult]:
    """Quantize `network`, keeping ever more layers in float until the accuracy holds.

    Args:
        network: The traced network.
        float_graph: The result of `package_graph` for `network`.
        card: The model's card.
        data: The calibration and evaluation inputs.

    Returns:
        The packaged int8 graph, and its comparison with `float_graph`.

    Raises:
        ModelError: If every choice of layers loses more than `MAX_ACCURACY_DROP`.
    """
    model_task, labels = require_categorical(card.task, "--int8"), data.evaluation_labels
    reference = _run_graph(float_graph, data.evaluation_inputs)
    task, before = model_task.extend_to_labels(
        labels, model_task.activate_logits(reference[LOGITS])
    )
    targets = task.encode_targets(labels)
    accuracy_before = float(task.check_predictions(before, targets).mean())
    layers, cumulative_costs = rank_layers(network, data.calibration_inputs)
    float_counts = {
        min(int(np.searchsorted(cumulative_costs, fraction, "right")), len(layers) - 1)
        for fraction in FLOAT_FRACTIONS
    }
    for float_count in sorted(float_counts) if layers else ():
        quantized = _quantize_layers(network, layers[float_count:], data.calibration_inputs)
        graph = package_graph(quantized, card)
        drift_outputs = _run_graph(graph, data.evaluation_inputs[:DRIFT_INPUT_COUNT])
        drift = _compute_drift(reference, drift_outputs)
        logger.info(
            f"With {float_count} of {len(layers)} layers in float, the logits drift by {drift:.2f}."
        )
        if drift > MAX_DRIFT and float_count < max(float_counts):
            continue
        logits = _run_graph(graph, data.evaluation_inputs)[LOGITS]
        _, after = model_task.extend_to_labels(labels, model_task.activate_logits(logits))
        accuracy_after = float(task.check_predictions(after, targets).mean())
        if accuracy_before - accuracy_after <= MAX_ACCURACY_DROP + 1e-9:
            return graph, QuantizationResult(
                layers=len(layers),
                layers_in_float=float_count,
                pictures=len(targets),
                accuracy_before=accuracy_before,
                accuracy_after=accuracy_after,
                agreement=float(task.check_predictions(after, task.predict_targets(before)).mean()),
                drift=drift,
            )
        logger.info(f"The accuracy drops by {100 * (accuracy_before - accuracy_after):.1f} points.")
    raise ModelError(
        "Too few of this model's layers tolerate int8 quantization. Export it without --int8."
    )


def _run_graph(graph: bytes, inputs: Array) -> Outputs:
    engine = OnnxEngine(graph)
    return run_in_batches(engine, inputs, engine.card.preprocessing.input_cost)


def _compute_drift(reference: Outputs, quantized: Outputs) -> float:
    count = len(quantized[LOGITS])
    logits, ood_scores = reference[LOGITS][:count], reference[OOD_SCORES][:count]
    top_errors = np.take_along_axis(quantized[LOGITS] - logits, np.argsort(-logits, 1)[:, :2], 1)
    margin_drift = np.abs(top_errors[:, 0] - top_errors[:, 1:].sum(1)).mean()
    is_finite = np.isfinite(ood_scores)  # A model of very few samples has no threshold.
    ood_drift = (quantized[OOD_SCORES][is_finite] - ood_scores[is_finite]).sum() / count
    return float(max(margin_drift, abs(ood_drift) / 2))


def _select_nodes(graph: onnx.GraphProto, layers: Sequence[onnx.NodeProto]) -> Iterator[str]:
    """Yield the names of `layers`, and of the passthrough operators whose inputs are all int8."""
    yield from (node.name for node in layers)
    int8_names = {node.output[0] for node in layers if node.op_type == "Conv"}
    for node in graph.node:
        input_names = node.input[: 2 if node.op_type == "Add" else 1]
        if node.op_type in _PASSTHROUGH_OPERATORS and int8_names.issuperset(input_names):
            int8_names.add(node.output[0])
            yield node.name


class _CalibrationReader(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, input_name: str, inputs: Array) -> None:
        self._feeds = ({input_name: array[None]} for array in inputs)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._feeds, None)


def _quantize_layers(
    network: onnx.ModelProto, layers: Sequence[onnx.NodeProto], calibration_inputs: Array
) -> onnx.ModelProto:
    with _silence_quantizer(), tempfile.TemporaryDirectory() as directory:
        float_path, int8_path = Path(directory, "float.onnx"), Path(directory, "int8.onnx")
        onnx.save(network, float_path)
        quantization.quantize_static(
            float_path,
            int8_path,
            _CalibrationReader(network.graph.input[0].name, calibration_inputs),
            op_types_to_quantize=[*WEIGHTED_OPERATORS, *_PASSTHROUGH_OPERATORS],
            nodes_to_quantize=list(_select_nodes(network.graph, layers)),
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            # With all eight bits, sums of products overflow on x86 processors without VNNI.
            reduce_range=True,
            extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul", "Gemm"]},
        )
        model = onnx.load(int8_path)
    for node in model.graph.node:
        # The tanh approximation is faster, and its error is far below the quantization error.
        if node.op_type == "Gelu":
            node.ClearField("attribute")
            node.attribute.append(onnx.helper.make_attribute("approximate", "tanh"))
    return model


@contextmanager
def _silence_quantizer() -> Iterator[None]:
    """The quantizer calls `logging.warning`, which installs a root handler if there is none."""
    previous_level, null_handler = logging.root.manager.disable, logging.NullHandler()
    logging.root.addHandler(null_handler)
    logging.disable(max(previous_level, logging.WARNING))
    try:
        yield
    finally:
        logging.disable(previous_level)
        logging.root.removeHandler(null_handler)
