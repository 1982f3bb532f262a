"""Unpack the format 1 fixtures, and record their predictions through the public API."""

import hashlib
import json
import zipfile
from pathlib import Path

import numpy as np
import safetensors.numpy
from huggingface_hub import hf_hub_download

import hubel

FIXTURE_DIRECTORY = Path(__file__).with_name("fixtures")
BACKBONE_REVISIONS = {
    "convnext_tiny.in12k_ft_in1k": "aa096f03029c7f0ec052013f64c819b34f8ad790",
    "mobilenetv3_large_100.ra_in1k": "96f46a1c52932f27492dff66c72378eb99b443a7",
}
CPU_OPTIONS = {"device": "cpu", "precision": "float32"}
# The keys of these objects are class names, prose or tuned settings, so they are not pinned.
DYNAMIC_OBJECTS = {"per_class", "classes", "validation_errors", "changes"}


def extract_data(directory):
    """Extract the synthetic datasets and prediction inputs into `directory`."""
    with zipfile.ZipFile(FIXTURE_DIRECTORY / "data.zip") as archive:
        archive.extractall(directory)
    return directory


def read_fixture_json(name, filename):
    with zipfile.ZipFile(FIXTURE_DIRECTORY / "models" / f"{name}.zip") as archive:
        return json.loads(archive.read(filename))


def load_backbone_tensors(arch):
    path = hf_hub_download(f"timm/{arch}", "model.safetensors", revision=BACKBONE_REVISIONS[arch])
    return safetensors.numpy.load_file(path)


def compute_weights_digest(tensors):
    """Compute `weights_digest` as format 1 defines it."""
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()[:32]


def extract_model(name, parent_directory):
    """Extract a fixture, restore any backbone tensors, and return the model directory."""
    directory = parent_directory / name
    with zipfile.ZipFile(FIXTURE_DIRECTORY / "models" / f"{name}.zip") as archive:
        members = set(archive.namelist())
        archive.extractall(directory, members - {"expected.json", "backbone.json"})
    if "backbone.json" in members:
        backbone = read_fixture_json(name, "backbone.json")
        card_text = (directory / "model.json").read_text(encoding="utf-8")
        tensors = safetensors.numpy.load((directory / "model.safetensors").read_bytes())
        timm_tensors = load_backbone_tensors(backbone["arch"])
        for stored_name, (timm_name, shape) in backbone["tensors"].items():
            assert list(timm_tensors[timm_name].shape) == shape, timm_name
            tensors[stored_name] = timm_tensors[timm_name]
        assert compute_weights_digest(tensors) == json.loads(card_text)["weights_digest"]
        safetensors.numpy.save_file(
            tensors, directory / "model.safetensors", {"model.json": card_text}
        )
    return directory


def summarize_embedding(embedding):
    """Return the size, the L2 norm and four fixed projections of the normalized `embedding`."""
    norm = float(np.linalg.norm(embedding))
    basis = np.cos(np.outer([0.0, 0.7, 1.9, 2.9], np.arange(embedding.size)))
    projections = basis @ embedding / max(norm, 1e-12)
    return {"size": embedding.size, "norm": norm, "projections": projections.tolist()}


def record_predictions(model_path, input_names, data_directory):
    """Return the loaded model and one JSON record for each of `input_names`."""
    model = hubel.load(model_path, **CPU_OPTIONS)
    inputs = [data_directory / name for name in input_names]
    records = [
        {
            "label": prediction.label,
            "labels": prediction.labels,
            "confidence": prediction.confidence,
            "unfamiliar": bool(prediction.unfamiliar),
            "error": prediction.error,
            "probabilities": np.asarray(prediction.probabilities).tolist(),
            "embedding": summarize_embedding(embedding),
        }
        for prediction, embedding in zip(model.predict(inputs), model.embed(inputs), strict=True)
    ]
    return model, records


def collect_key_paths(value, prefix=""):
    """Return the path of every key in a JSON value, such as `top[].label` or `per_class.*.f1`."""
    paths = set()
    if isinstance(value, list):
        for item in value:
            paths |= collect_key_paths(item, f"{prefix}[]")
    elif isinstance(value, dict):
        is_dynamic = prefix.rpartition(".")[2] in DYNAMIC_OBJECTS
        for key, item in value.items():
            path = f"{prefix}.{'*' if is_dynamic else key}".removeprefix(".")
            paths |= {path} | collect_key_paths(item, path)
    return paths
