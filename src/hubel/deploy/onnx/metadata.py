"""Completing a traced network: the preprocessing prologue, the model card and the checksum."""

import onnx

from hubel import __version__
from hubel.inference.engines.onnx_runtime import CARD_KEY, CHECKSUM_KEY, compute_checksum
from hubel.storage.card import ModelCard
from hubel.storage.format_v1 import format_card
from hubel.utils.files import format_json

PRODUCER_NAME = "Hubel"


def package_graph(network: onnx.ModelProto, card: ModelCard) -> bytes:
    """Serialize `network` with the preprocessor's prologue in front, and `card` as metadata."""
    model = onnx.ModelProto()
    model.CopyFrom(network)
    prologue = card.preprocessing.build_onnx_prologue(network.graph.input[0].name)
    if prologue is not None:
        model.graph.ClearField("node")
        model.graph.node.extend([*prologue.node, *network.graph.node])
        model.graph.ClearField("input")
        model.graph.input.extend(prologue.input)
        model.graph.initializer.extend(prologue.initializer)
        model.graph.value_info.extend(prologue.output)
    model.producer_name = PRODUCER_NAME
    model.producer_version = __version__
    metadata = {
        "classes": format_json(card.task.output_names),
        "task": card.task.name,
        CARD_KEY: format_card(card),
        **card.preprocessing.get_onnx_metadata(),
    }
    onnx.helper.set_model_props(model, metadata)
    return model.SerializeToString()  # type: ignore[no-any-return]


def append_checksum(graph: bytes) -> bytes:
    """Append a metadata entry that covers all of `graph`: protobuf merges concatenated messages."""
    trailer = onnx.ModelProto()
    onnx.helper.set_model_props(trailer, {CHECKSUM_KEY: compute_checksum(graph)})
    return b"".join([graph, trailer.SerializeToString()])
