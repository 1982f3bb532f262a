"""Run a Hubel export in a plain ONNX Runtime or OpenVINO loop, and print a JSON line per image."""

import argparse
import json
import os
import sys
from collections.abc import Sequence
from itertools import batched
from pathlib import Path

import numpy as np
from PIL import Image

BATCH_SIZE = 16


def read_images(paths: Sequence[Path], card: dict) -> np.ndarray:
    size = card["preprocessing"]["width"], card["preprocessing"]["height"]
    return np.stack([Image.open(path).convert("RGB").resize(size) for path in paths])


def print_labels(paths: Sequence[Path], probabilities: np.ndarray, card: dict) -> None:
    for path, class_index in zip(paths, probabilities.argmax(1), strict=True):
        print(json.dumps({"path": str(path), "label": card["target"]["classes"][class_index]}))


def run_onnxruntime(export_path: str, paths: Sequence[Path]) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime import InferenceSession

    session = InferenceSession(export_path)
    card = json.loads(session.get_modelmeta().custom_metadata_map["hubel"])
    for batch in batched(paths, BATCH_SIZE):
        [probabilities] = session.run(["probabilities"], {"pictures": read_images(batch, card)})
        print_labels(batch, probabilities, card)


def run_openvino(export_path: str, paths: Sequence[Path]) -> None:
    """Use the fastest setup: a static shape, no resizing in the graph, and a request per core."""
    sys.modules["openvino_telemetry"] = None  # OpenVINO sends nothing if this import fails.
    import openvino as ov

    core = ov.Core()
    full_model = core.read_model(export_path)
    card = json.loads(full_model.get_rt_info(["framework", "hubel"]).astype(str))
    shape = [1, card["preprocessing"]["height"], card["preprocessing"]["width"], 3]
    static_input = ov.opset13.parameter(shape, np.uint8)
    resize_output = next(
        output
        for node in full_model.get_ops()
        for output in node.outputs()
        if "sized_pictures" in output.names
    )
    for consumer in resize_output.get_target_inputs():
        consumer.replace_source_output(static_input.output(0))
    model = ov.Model([full_model.get_results()[0]], [static_input])
    model.validate_nodes_and_infer_types()

    queue = ov.AsyncInferQueue(core.compile_model(model, "CPU", {"PERFORMANCE_HINT": "THROUGHPUT"}))
    outputs = {}
    queue.set_callback(
        lambda request, path: outputs.update({path: request.get_output_tensor(0).data.copy()})
    )
    for path in paths:
        queue.start_async(read_images([path], card), path)
    queue.wait_all()
    print_labels(paths, np.concatenate([outputs[path] for path in paths]), card)


def main() -> None:
    runtimes = {"onnxruntime": run_onnxruntime, "openvino": run_openvino}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runtime", choices=runtimes)
    parser.add_argument("export_path")
    parser.add_argument("directory", type=Path, help="searched recursively for JPEG files")
    arguments = parser.parse_args()
    paths = sorted(arguments.directory.rglob("*.jp*g"))
    runtimes[arguments.runtime](arguments.export_path, paths)


if __name__ == "__main__":
    main()
