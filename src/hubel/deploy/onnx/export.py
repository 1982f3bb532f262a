"""Exporting a model as one ONNX file, which is written only if it predicts as the model does."""

import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hubel.core.anomaly import AnomalyScoringTask
from hubel.core.dataset import Sample
from hubel.core.preprocessor import pad_and_stack
from hubel.core.types import Array
from hubel.deploy.onnx.metadata import append_checksum, package_graph
from hubel.deploy.onnx.quantization import QuantizationResult, quantize_network
from hubel.deploy.onnx.samples import load_quantization_data
from hubel.errors import ModelError, UsageError
from hubel.inference.calibration import (
    calibrate_model,
    get_stored_guarantees,
    is_calibrated_on_new_data,
)
from hubel.inference.engines.base import LOGITS, OOD_SCORES, run_in_batches
from hubel.inference.engines.onnx_conversion import PROLOGUE_OUTPUT_NAME, convert_to_onnx
from hubel.inference.engines.onnx_runtime import OnnxEngine
from hubel.inference.engines.pytorch import TorchEngine, require_torch_engine
from hubel.inference.model import Model
from hubel.runtime.device import DeviceContext
from hubel.training.distillation import STUDENT_ARCHITECTURE, distill_model
from hubel.utils.logging import logger
from hubel.utils.outputs import OutputWriter

TOLERANCE = 0.001
# ONNX Runtime and Pillow round a few pixels in a thousand to adjacent values when they resize.
TOLERANCE_WITH_PROLOGUE = 0.01
# A protobuf message, and so an ONNX file, is limited to 2 GB.
MAX_WEIGHT_BYTES = 2**31 - 2**26
VERIFICATION_INPUT_COUNT = 16
_BENCHMARK_SECONDS = 0.5


class DistillationResult(NamedTuple):
    """A student compared with its teacher. The fields are the keys of `--json`.

    Attributes:
        arch: The student's architecture.
        accuracy_before: The teacher's validation accuracy, or None if it has none.
        accuracy_after: The student's validation accuracy, or None if it has none.
        width: The width of the student's input in pixels.
    """

    arch: str
    accuracy_before: float | None
    accuracy_after: float | None
    width: int

    def to_json(self) -> dict[str, Any]:
        """Return the `shrunk` object of `hubel export --json`."""
        return {
            "arch": self.arch,
            "accuracy_before": self.accuracy_before,
            "accuracy_after": self.accuracy_after,
            "width": self.width,
        }


@dataclass(frozen=True, kw_only=True)
class ExportResult:
    """The result of `hubel.export`. The fields are the keys of `--json`.

    Attributes:
        path: The file that was written.
        bytes: Its size.
        largest_difference: The largest difference in probability between PyTorch and ONNX Runtime,
            before any quantization.
        inputs_checked: The number of inputs that were compared.
        inputs_a_second: The throughput of the export on all cores, without decoding.
        plain_inputs_a_second: The throughput without `int8` and `shrink`, if either was used.
        int8: The effect of quantization.
        shrunk: The effect of distillation.
    """

    path: Path
    bytes: int
    largest_difference: float
    inputs_checked: int
    inputs_a_second: float
    plain_inputs_a_second: float | None
    int8: QuantizationResult | None
    shrunk: DistillationResult | None

    def to_json(self) -> dict[str, Any]:
        """Return the object that `hubel export --json` prints."""
        return {
            "path": str(self.path),
            "bytes": self.bytes,
            "largest_difference": self.largest_difference,
            "inputs_checked": self.inputs_checked,
            "inputs_a_second": self.inputs_a_second,
            "plain_inputs_a_second": self.plain_inputs_a_second,
            "int8": self.int8.to_json() if self.int8 else None,
            "shrunk": self.shrunk.to_json() if self.shrunk else None,
        }


def export_model(
    model: Model,
    path: Path,
    samples: Sequence[Sample],
    *,
    int8: bool,
    shrink: bool | str,
    writer: OutputWriter,
) -> ExportResult:
    """Optionally distill `model`, then trace it, verify it, optionally quantize it, and write it.

    Args:
        model: A model with a PyTorch network.
        path: The file to write.
        samples: The model's training and validation samples. `int8` and `shrink` need some.
        int8: Whether to quantize.
        shrink: Whether to distill into a smaller network, or that network's architecture.
        writer: Writes the file.

    Returns:
        The file's path, size, fidelity and speed.

    Raises:
        ModelError: If the network cannot be exported, or the export predicts differently.
    """
    inputs = model.card.modality.create_export_inputs(
        model.card.preprocessing, samples, VERIFICATION_INPUT_COUNT
    )
    teacher = model
    distillation = None
    if shrink:
        model = _distill_with_rule(teacher, samples, None if shrink is True else shrink)
        distillation = _summarize_distillation(teacher, model)
        # A student with the teacher's backbone is faster, but only quantization makes it smaller.
        int8 = int8 or (shrink is True and distillation.arch != STUDENT_ARCHITECTURE)
    card, engine = model.card, _get_reference_engine(model)
    if sum(array.nbytes for array in engine.get_weights().values()) > MAX_WEIGHT_BYTES:
        raise ModelError(
            "This model's weights exceed the 2 GB limit of an ONNX file. "
            "Serve its model directory, or train a smaller --arch."
        )
    logger.info("Tracing the network.")
    network = convert_to_onnx(engine, card)
    graph = package_graph(network, card)
    largest_difference = _verify_graph(graph, Model(card, engine), inputs)

    baseline_throughput = None
    if shrink:
        teacher_network = convert_to_onnx(_get_reference_engine(teacher), teacher.card)
        baseline_throughput = _measure_throughput(package_graph(teacher_network, teacher.card))
    elif int8:
        baseline_throughput = _measure_throughput(graph)
    quantization = None
    if int8:
        data = load_quantization_data(samples, card.preprocessing)
        graph, quantization = quantize_network(network, graph, card, data)
    graph = append_checksum(graph)
    return ExportResult(
        path=writer.write_bytes(path, graph),
        bytes=len(graph),
        largest_difference=largest_difference,
        inputs_checked=len(inputs),
        inputs_a_second=_measure_throughput(graph),
        plain_inputs_a_second=baseline_throughput,
        int8=quantization,
        shrunk=distillation,
    )


def _distill_with_rule(
    teacher: Model, samples: Sequence[Sample], architecture: str | None
) -> Model:
    """Return a student whose own decision rule meets the guarantees of `teacher`."""
    if is_calibrated_on_new_data(teacher.card):
        raise UsageError(
            "--shrink trains another network, for which this model's calibration on new data would "
            "not hold. Train a smaller --arch and calibrate that, or shrink the original model."
        )
    student = distill_model(teacher, samples, architecture)
    guarantees = get_stored_guarantees(teacher.card)
    return calibrate_model(student, None, guarantees) if guarantees else student


def _summarize_distillation(teacher: Model, student: Model) -> DistillationResult:
    assert student.card.network
    _, width, *_ = student.card.preprocessing.shape
    return DistillationResult(
        arch=student.card.network.architecture,
        accuracy_before=teacher.scores.get("accuracy"),
        accuracy_after=student.scores.get("accuracy"),
        width=width,
    )


def _get_reference_engine(model: Model) -> TorchEngine:
    """Return the model's engine on the CPU in float32, which an export is compared with."""
    engine, cpu = require_torch_engine(model.engine), DeviceContext.select("cpu", "float32")
    if engine.device_context == cpu:
        return engine
    return TorchEngine(copy.deepcopy(engine.source_network), cpu)


def _verify_graph(graph: bytes, model: Model, inputs: Sequence[Array]) -> float:
    """Compare `graph` with `model` on `inputs`: as one batch, and each at its original size."""
    preprocessor = model.card.preprocessing
    has_prologue = preprocessor.build_onnx_prologue(PROLOGUE_OUTPUT_NAME) is not None
    batch = pad_and_stack([preprocessor("", array) for array in inputs] if has_prologue else inputs)
    try:
        engine = OnnxEngine(graph)
        batch_predictions, ood_scores, *_ = engine.session.run(None, engine.create_feed(batch))
        feeds = ({preprocessor.onnx_input_name: array[None]} for array in inputs)
        single_predictions = np.concatenate([engine.session.run(None, feed)[0] for feed in feeds])
    except Exception as error:  # ONNX Runtime's errors have no common base class.
        raise ModelError(f"ONNX Runtime cannot run this network: {error}") from error
    outputs = model.engine.run_batch(batch)
    expected = model.card.task.activate_logits(outputs[LOGITS])
    # The difference is absolute for probabilities, and relative for unbounded predictions.
    scale = max(float(np.abs(expected).max()), 1)
    batch_difference = float(np.abs(batch_predictions - expected).max()) / scale
    single_differences = np.abs(single_predictions - expected)
    if isinstance(task := model.card.task, AnomalyScoringTask):
        # Rounding in the resize can change the score of a single smooth patch.
        single_differences = task.get_scores(single_differences)
    single_difference = float(single_differences.max()) / scale
    largest_difference = max(batch_difference, single_difference)
    if not (
        batch_difference <= TOLERANCE
        and single_difference <= TOLERANCE_WITH_PROLOGUE
        and np.allclose(ood_scores, outputs[OOD_SCORES], rtol=0.01, atol=0.05)
    ):
        raise ModelError(
            "The export does not match the model: predictions differ by up to "
            f"{largest_difference:.2g}, or the out-of-distribution scores differ. Nothing was "
            "written. Upgrade torch and onnxruntime, or serve the model directory."
        )
    return largest_difference


def _measure_throughput(graph: bytes) -> float:
    """Return the number of inputs per second."""
    engine = OnnxEngine(graph)
    preprocessor = engine.card.preprocessing
    input_count = 2 * engine.worker_count * engine.get_batch_size(preprocessor.input_cost)
    inputs = np.ones((input_count, *preprocessor.shape), preprocessor.dtype)
    run_in_batches(engine, inputs, preprocessor.input_cost)  # Opens the workers' session.
    start_time = time.perf_counter()
    run_count = 0
    while (seconds := time.perf_counter() - start_time) < _BENCHMARK_SECONDS:
        run_in_batches(engine, inputs, preprocessor.input_cost)
        run_count += 1
    return run_count * input_count / seconds
