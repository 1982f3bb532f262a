"""Converting a PyTorch network to an ONNX graph that takes preprocessed inputs."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from hubel.errors import ModelError, summarize_error
from hubel.inference.engines.onnx_runtime import OUTPUT_NAMES
from hubel.inference.engines.pytorch import TorchEngine
from hubel.nn.losses import Criterion
from hubel.nn.network import BaseNetwork
from hubel.runtime.device import convert_input
from hubel.storage.card import ModelCard

# The name of the network's input, if the preprocessor puts a prologue in front of it.
PROLOGUE_OUTPUT_NAME = "sized_pictures"
# The first opset with GELU as a single operator.
OPSET_VERSION = 20


class _ExportWrapper(nn.Module):
    """Takes a raw batch, and returns the values of `OUTPUT_NAMES`."""

    def __init__(self, network: BaseNetwork, criterion: Criterion) -> None:
        super().__init__()
        self.network = network
        self.criterion = criterion

    def forward(self, batch: Tensor) -> tuple[Tensor, ...]:
        logits, ood_scores, embeddings = self.network.compute_outputs(convert_input(batch))
        return self.criterion.activate_logits(logits), ood_scores, embeddings, logits


class _OnnxGru(nn.Module):
    """A one-layer GRU as the ONNX operator. Tracing would unroll it for a single length."""

    def __init__(self, gru: nn.GRU) -> None:
        super().__init__()
        self.hidden_size = gru.hidden_size
        # PyTorch orders the gates as reset, update, new. ONNX puts update first.
        input_weight, hidden_weight, *biases = (
            parameter.detach().unflatten(0, (3, -1))[[1, 0, 2]].flatten(0, 1)
            for parameter in gru.parameters()
        )
        weights = input_weight, hidden_weight, torch.cat(biases)
        self.weights = nn.ParameterList(weight[None] for weight in weights)

    def forward(self, x: Tensor) -> tuple[Tensor, None]:
        states = torch.onnx.ops.symbolic(
            "GRU",
            [x.transpose(0, 1), *self.weights],
            {"hidden_size": self.hidden_size, "linear_before_reset": 1},
            dtype=x.dtype,
            shape=(x.shape[1], 1, x.shape[0], self.hidden_size),
            version=OPSET_VERSION,
        )
        return states[:, 0].transpose(0, 1), None


def convert_to_onnx(engine: TorchEngine, card: ModelCard) -> onnx.ModelProto:
    """Trace the network of a float32 CPU `engine`, or raise `ModelError` if ONNX cannot hold it."""
    network = copy.deepcopy(engine.fused_network)
    network.to(memory_format=torch.contiguous_format)
    for name, module in list(network.named_modules()):
        if isinstance(module, nn.GRU):
            network.set_submodule(name, _OnnxGru(module))
    preprocessor = card.preprocessing
    length, *other_sizes = preprocessor.shape
    dynamic_axes = {0: "batch"}
    if preprocessor.has_variable_length:
        dynamic_axes[1] = "length"
        # The exporter would treat a shorter length, or a multiple of a stride, as a constant.
        length = 3 if len(other_sizes) > 1 else 37
    example = torch.from_numpy(np.ones((2, length, *other_sizes), preprocessor.dtype))
    has_prologue = preprocessor.build_onnx_prologue(PROLOGUE_OUTPUT_NAME) is not None
    try:
        with _silence_exporter(), torch.no_grad():
            program = torch.onnx.export(
                _ExportWrapper(network, card.task.create_criterion()).eval(),
                (example,),
                input_names=[
                    PROLOGUE_OUTPUT_NAME if has_prologue else preprocessor.onnx_input_name
                ],
                dynamic_shapes=(dynamic_axes,),
                opset_version=OPSET_VERSION,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = summarize_error(error.__cause__ or error)
        raise ModelError(
            f"ONNX cannot express this network ({reason}). Serve its model directory instead."
        ) from error
    assert program
    # The exporter names values after their operators, and one operator is called `embedding`.
    for node in program.model.graph:
        for value in node.outputs:
            if value.name in OUTPUT_NAMES:
                value.name = f"inner.{value.name}"
    for value, name in zip(program.model.graph.outputs, OUTPUT_NAMES, strict=True):
        value.name = name
    model: onnx.ModelProto = program.model_proto
    _remove_debug_metadata(model.graph)
    return model


def _remove_debug_metadata(graph: onnx.GraphProto) -> None:
    """The exporter's metadata holds stack traces, which reveal local paths."""
    values = [*graph.input, *graph.output, *graph.value_info, *graph.initializer]
    for message in [graph, *graph.node, *values]:
        message.ClearField("metadata_props")


@contextmanager
def _silence_exporter() -> Iterator[None]:
    """The exporter's warnings concern its internals, so a user cannot act on them."""
    logger = logging.getLogger("torch.onnx")
    previous_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(previous_level)
