"""Generate the fixtures and snapshots with the released code. See README.md.

Usage: PYTHONPATH=RELEASE/src python tests/release/generate.py [data|models|snapshots ...]

Only this script uses internal modules, and only those of the released code.
"""

import contextlib
import csv
import hashlib
import inspect
import json
import os
import pkgutil
import sys
import tempfile
import wave
import zipfile
from pathlib import Path
from unittest import mock

import av
import numpy as np
import safetensors.numpy
import safetensors.torch
import timm
import torch
import typer
from PIL import Image, ImageDraw, ImageFont
from release_fixtures import (
    BACKBONE_REVISIONS,
    CPU_OPTIONS,
    FIXTURE_DIRECTORY,
    extract_data,
    extract_model,
    load_backbone_tensors,
    record_predictions,
)
from torch import nn

import hubel

# SHA-256 of the Python sources of commit c0ee1d3, as `compute_source_digest` gives it.
RELEASE_DIGEST = "cf0a14cfd57345a315a61d1543f182bb8b2eb3c35c26db5f5a74cd4a2b6c65be"
CONVNEXT, MOBILENET = BACKBONE_REVISIONS
TINY_BACKBONE = "test_efficientnet.safetensors"
MAX_FILE_BYTES = 400_000
SHAPES = ("disc", "cross", "bars")
PUBLIC_CALLABLES = [
    *(f"hubel:{name}" for name in hubel.__all__ if name.islower()),
    *(f"hubel:Model.{name}" for name in ("predict", "stream", "evaluate", "embed", "save")),
    *(f"hubel.classic.filters:{name}" for name in ("convolve", "correlate", "pool")),
    "hubel.classic.filters:convolve_by_transform",
    "hubel.deploy.app:make_app",
    "hubel.ranks:together",
    *(f"hubel.sklearn:ConvNetClassifier{name}" for name in ("", ".fit", ".predict")),
    "hubel.sklearn:ConvNetClassifier.predict_proba",
]
EVERY_LAYER = [
    {"type": "whitenpatches", "kernel": 2},
    "silu",
    {"type": "conv", "name": "stem", "channels": 8, "kernel": 3, "stride": 1, "padding": 1},
    {"type": "batchnorm", "learn_scale": False},
    "relu",
    {"type": "maxpool", "kernel": 3, "stride": 2, "padding": 1},
    "residual",
    {"type": "residual", "channels": 12, "stride": 2},
    {"type": "conv", "channels": 12, "kernel": 1, "bias": False},
    "batchnorm",
    "leakyrelu",
    "avgpool",
    "gelu",
    "flatten",
    {"type": "linear", "units": 16},
    "batchnorm",
    "tanh",
    {"type": "dropout", "rate": 0.1},
    {"type": "linear", "units": 16},
    "sigmoid",
    "linear",
    "softmax",
]
CONVOLUTION = [{"type": "conv", "channels": 8}, "batchnorm", "relu"]


class CustomNetwork(nn.Module):
    """A user-defined module with parameters, buffers, a skip connection and a reshape."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 6, 3), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2))
        self.block = nn.Conv2d(6, 6, 3, padding=1)
        self.classifier = nn.Linear(6 * 7 * 7, 3)

    def forward(self, images):
        features = self.stem(images)
        features = features + self.block(features).tanh()
        return self.classifier(features.view(features.size(0), -1))


def compute_source_digest():
    root = Path(hubel.__file__).parent
    digest = hashlib.sha256()
    for name in sorted(path.relative_to(root).as_posix() for path in root.rglob("*.py")):
        digest.update(name.encode() + b"\0" + (root / name).read_bytes())
    return digest.hexdigest()


def write_archive(path, contents):
    """Write a zip file with fixed timestamps from a mapping of member names to bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in sorted(contents.items()):
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 9)
    assert path.stat().st_size <= MAX_FILE_BYTES, (path, path.stat().st_size)


def create_parent(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    return str(name)


def write_csv(name, header, rows):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def draw_shape(shape, rng):
    image = Image.new("RGB", (32, 32), tuple(rng.integers(0, 100, 3).tolist()))
    draw, color = ImageDraw.Draw(image), tuple(rng.integers(160, 256, 3).tolist())
    x, y, radius = *rng.integers(12, 21, 2).tolist(), int(rng.integers(8, 12))
    if shape == "disc":
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), color)
    elif shape == "cross":
        draw.line((x - radius, y - radius, x + radius, y + radius), color, 3)
        draw.line((x - radius, y + radius, x + radius, y - radius), color, 3)
    else:
        for row in range(y - radius, y + radius, 6):
            draw.line((x - radius, row, x + radius, row), color, 2)
    return image


def write_video(name, speed, rng):
    """Write a lossless RGB video, so that decoding gives the same pixels on every CPU."""
    background, start, row = rng.integers(20, 90, 3), rng.integers(16), rng.integers(8)
    color = {1: (240, 60, 60), -1: (60, 60, 240)}.get(speed, (60, 240, 60))
    with av.open(create_parent(name), "w") as container:
        stream = container.add_stream("ffv1", 12, width=16, height=16, pix_fmt="bgr0")
        for index in range(8):
            pixels = np.full((16, 16, 3), background, np.uint8)
            pixels[row : row + 8, (start + index * speed + np.arange(3)) % 16] = color
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode(None))


def write_sound(name, slope, rng):
    time = np.arange(rng.integers(1200, 1600)) / 8000
    phase = rng.uniform(1200, 1600) * time + slope * time**2
    samples = 0.3 * np.sin(2 * np.pi * phase) + rng.normal(0, 0.003, len(time))
    with wave.open(create_parent(name), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(((samples * 512).round() * 64).astype("<i2").tobytes())


def draw_characters(text, rng):
    image = Image.new("L", (52, 28), int(rng.integers(90)))
    ImageDraw.Draw(image).text(
        rng.integers(2, 6, 2).tolist(), text, 255, ImageFont.load_default(20)
    )
    return image


def write_tiny_backbone():
    """Write random timm weights, rounded to a few levels so that they compress well."""
    torch.manual_seed(0)
    model = timm.create_model("test_efficientnet", num_classes=0).train()
    images = np.stack([Image.open(path) for path in sorted(Path("images").rglob("*.png"))])
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim > 1:
                parameter.copy_((parameter / parameter.std()).round() / 8)
        for _ in range(50):  # fit the batch normalization statistics
            model(torch.from_numpy(images).permute(0, 3, 1, 2) / 127.5 - 1)
    safetensors.torch.save_file(model.state_dict(), TINY_BACKBONE)


def generate_data():
    rng = np.random.default_rng(0)
    multilabel, captions, sequences, texts = [], [], [], []
    fillers = ["the", "a", "film", "plot", "was", "is", "it", "and", "this", "story", "we", "saw"]
    sentiments = {"positive": ["superb", "lovely"], "negative": ["awful", "boring"]}
    for index in range(48):
        split, shape = "train" if index < 36 else "valid", SHAPES[index % 3]
        path, image = f"images/{split}/{shape}/{index}.png", draw_shape(shape, rng)
        image.save(create_parent(path))
        if index < 6 or 36 <= index < 39:
            image.save(create_parent(f"few_{path}"))
        gray = np.asarray(image.convert("L"), np.uint16) * 12
        Image.fromarray(gray).save(create_parent(f"16_bit_{path}"))
        multilabel.append((path, shape + ";bright" * int(np.mean(image) > 80), split))
        captions.append((path, f"There is one bright {shape} here", split))
        text = "".join(rng.choice(list("07A"), rng.integers(1, 4)))
        draw_characters(text, rng).save(create_parent(f"sequences/{index}.png"))
        sequences.append((f"sequences/{index}.png", text, split))
        label = list(sentiments)[index % 2]
        words = [*rng.choice(fillers, rng.integers(3, 9)), rng.choice(sentiments[label])]
        texts.append((" ".join(rng.permutation(words)), label, split))
    write_csv("multilabel.csv", ["path", "labels", "split"], multilabel)
    write_csv("captions.csv", ["path", "caption", "split"], captions)
    write_csv("sequences.csv", ["path", "label", "split"], sequences)
    write_csv("texts.csv", ["text", "label", "split"], texts)
    for index in range(24):
        split, (label, sign) = (
            "train" if index < 18 else "valid",
            [("up", 1), ("down", -1)][index % 2],
        )
        write_video(f"videos/{split}/{label}/{index}.mkv", sign, rng)
        write_sound(f"sounds/{split}/{label}/{index}.wav", 3000 * sign, rng)

    # The last input of each kind is unlike the training data, to exercise `unfamiliar`.
    noise = Image.fromarray(rng.integers(0, 256, (30, 44, 3), np.uint8))
    for index, shape in enumerate(SHAPES):
        image = draw_shape(shape, rng)
        image.save(create_parent(f"inputs/image/{index}.png"))
        gray = np.asarray(image.convert("L"), np.uint16) * 12
        Image.fromarray(gray).save(create_parent(f"inputs/16_bit/{index}.png"))
        characters = draw_characters(["07A", "A", "70"][index], rng)
        characters.save(create_parent(f"inputs/sequence/{index}.png"))
        write_video(f"inputs/video/{index}.mkv", [1, -1, 5][index], rng)
        write_sound(f"inputs/audio/{index}.wav", [3000, -3000, 90_000][index], rng)
        text = ["We saw this superb film", "the plot was awful", "Déjà vu, 42 times!"][index]
        Path(create_parent(f"inputs/text/{index}.txt")).write_text(text, encoding="utf-8")
    noise.save("inputs/image/3.png")
    noise.save("inputs/sequence/3.png")
    write_tiny_backbone()
    contents = {path.as_posix(): path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    write_archive(FIXTURE_DIRECTORY / "data.zip", contents)


def get_model_specs():
    """Return the dataset, the input directory and the recipe fields of each fixture."""
    scratch = {"size": 16, "epochs": 20, "batch_size": 12}
    video = {"frames": 4, "epochs": 30}
    sequence = {"task": "sequence", "epochs": 60, "augment": False, "batch_size": 8}
    image_recipes = {
        "pretrained_convnext": {"effort": "default", "size": 64, "epochs": 0},
        "pretrained_mobilenet": {"size": 128},
        "pretrained_local_weights": {"arch": TINY_BACKBONE, "effort": "best", "depth": 0},
        "timm_scratch": {"arch": "test_efficientnet", "scratch": True, "size": 32, "epochs": 20},
        "small": scratch | {"scratch": True, "effort": "default"},
        "convnet": scratch | {"arch": "convnet"},
        "layer_list": scratch | {"layers": EVERY_LAYER},
        "own_module": scratch | {"arch": CustomNetwork()},
        "pca": scratch | {"layers": ["linear"], "normalise": "pca", "components": 8},
        "zca": scratch | {"size": 8, "layers": CONVOLUTION, "normalise": "zca", "components": 16},
        "mean_image": scratch | {"size": 8, "layers": CONVOLUTION, "normalise": "mean_image"},
        "autoencoder": scratch | {"arch": "autoencoder", "pretraining_epochs": 2},
        "unlabeled": scratch | {"arch": "autoencoder", "task": "unlabelled", "epochs": 2},
        "dbn": scratch | {"arch": "dbn", "size": 8, "pretraining_epochs": 2},
        "fine_tuned": {"arch": TINY_BACKBONE, "size": 64, "epochs": 8, "learning_rate": 5e-3},
    }
    return {name: ("images", "image", recipe) for name, recipe in image_recipes.items()} | {
        "16_bit": (
            "16_bit_images",
            "16_bit",
            scratch | {"layers": [*CONVOLUTION, "globalavgpool"]},
        ),
        "multilabel": (
            "multilabel.csv",
            "image",
            scratch | {"layers": [*CONVOLUTION, *CONVOLUTION, "globalmaxpool"]},
        ),
        **{
            f"video_{arch.replace('-', '_')}": ("videos", "video", video | {"arch": arch})
            for arch in ("single", "early", "late", "slow", "two-stream")
        },
        "video_pretrained": ("videos", "video", video),
        "audio_cnn": ("sounds", "audio", {"epochs": 20}),
        "audio_gru": ("sounds", "audio", {"epochs": 20, "arch": "gru"}),
        "text_cnn": ("texts.csv", "text", {"epochs": 30, "scratch": True}),
        "text_gru": ("texts.csv", "text", {"epochs": 30, "scratch": True, "arch": "gru"}),
        "text_pretrained": ("texts.csv", "text", {"epochs": 10}),
        "sequence_ctc": ("sequences.csv", "sequence", sequence | {"reader": "ctc"}),
        "sequence_positions": (
            "sequences.csv",
            "sequence",
            sequence | {"reader": "positions", "augment": True, "epochs": 10},
        ),
        "sequence_pretrained": (
            "sequences.csv",
            "sequence",
            sequence | {"arch": TINY_BACKBONE, "size": 32, "epochs": 10},
        ),
        "caption": ("captions.csv", "image", {"size": 64, "epochs": 60, "learning_rate": 0.01}),
    }


@contextlib.contextmanager
def reduce_network_widths():
    """Narrow the built-in networks. Their cards store the widths, so they load unpatched."""
    from hubel.nets import classic
    from hubel.training.courses import audio, captions, sequences, text, video, vocabulary

    small, pretrained_vocabulary = classic.small, vocabulary.pretrained_vocabulary

    def narrow_layers(create_layers):
        def narrow_layer(layer):
            fields = [key for key in ("channels", "units") if getattr(layer, key, None)]
            return layer.model_copy(update={key: getattr(layer, key) // 8 for key in fields})

        return lambda: tuple(map(narrow_layer, create_layers()))

    def truncate_vocabulary(texts):
        full = pretrained_vocabulary(texts)
        return full._replace(pieces=full.pieces[: full.learnt + 40])

    presets = {name: narrow_layers(classic.FIXED[name]) for name in ("dbn", "autoencoder")}
    with (
        mock.patch.dict(classic.FIXED, presets),
        mock.patch.object(classic, "small", lambda _, sides: small(4, sides)),
        mock.patch.multiple(video, WIDTH=2, WIDTH_IF_SMALL=2),
        mock.patch.dict(audio.WIDTHS, fast=3),
        mock.patch.dict(text.WIDTHS, fast=4),
        mock.patch.object(text, "OWN_DIMENSIONS", 12),
        mock.patch.object(vocabulary, "pretrained_vocabulary", truncate_vocabulary),
        mock.patch.dict(sequences.WIDTHS, fast=4),
        mock.patch.dict(captions.WIDTHS, fast=12),
    ):
        yield


def round_large_weights(directory):
    """Round convolution weights to bfloat16 values, which halves their compressed size."""
    from hubel.model import folder

    tensors = {
        name: torch.from_numpy(value).bfloat16().float().numpy() if value.ndim == 4 else value
        for name, value in folder.read_weights(directory).items()
    }
    folder.save(directory, folder.read_card(directory), tensors)


def remove_backbone_tensors(contents):
    """Replace the tensors of a default backbone by references to the published weights."""
    network = json.loads(contents["model.json"])["network"]
    tensors = safetensors.numpy.load(contents["model.safetensors"])
    timm_tensors, references = load_backbone_tensors(network["arch"]), {}
    for name in sorted(name for name in tensors if name.startswith("encoder.")):
        _, _, index, suffix = name.split(".", 3)
        path = f"{network['steps'][int(index)]}.{suffix}"
        timm_name = path.partition("model.")[2]
        if timm_name:
            assert tensors.pop(name).tobytes() == timm_tensors[timm_name].tobytes(), name
            references[name] = [timm_name, timm_tensors[timm_name].shape]
    contents["model.safetensors"] = safetensors.numpy.save(tensors)
    contents["backbone.json"] = json.dumps({"arch": network["arch"], "tensors": references})


def describe_expected(model_path, input_kind):
    inputs = sorted(path.as_posix() for path in Path("inputs", input_kind).iterdir())
    model, predictions = record_predictions(model_path, inputs, Path())
    print(
        model_path, [(p["label"], round(p["confidence"], 3), p["unfamiliar"]) for p in predictions]
    )
    return json.dumps({"classes": model.classes, "inputs": inputs, "predictions": predictions})


def generate_models():
    extract_data(Path())
    torch.manual_seed(0)
    for name, (data, input_kind, recipe) in get_model_specs().items():
        directory = Path("trained", name)
        with reduce_network_widths():
            hubel.train(
                data, directory, **CPU_OPTIONS | {"effort": "fast", "report": False} | recipe
            )
        card = json.loads((directory / "model.json").read_bytes())
        if name == "fine_tuned":
            assert card["training"]["method"] == "tuned", card["training"]
        if card["network"]["arch"] == "test_efficientnet":
            round_large_weights(directory)
        contents = {path.name: path.read_bytes() for path in directory.glob("model.*")}
        if name == "pca":
            manifest = (directory / "split.csv").read_bytes()
            contents["split.csv"] = manifest.replace(bytes(Path.cwd()), b"/data")
        if card["network"]["arch"] in BACKBONE_REVISIONS:
            remove_backbone_tensors(contents)
        contents["expected.json"] = describe_expected(directory, input_kind)
        write_archive(FIXTURE_DIRECTORY / "models" / f"{name}.zip", contents)
        restored = extract_model(name, Path("restored")) / "model.safetensors"
        assert restored.read_bytes() == (directory / "model.safetensors").read_bytes()
        if name in ("layer_list", "video_slow", "audio_cnn", "text_cnn", "sequence_ctc"):
            path = hubel.export(directory, Path("trained", f"{name}.onnx")).path
            expected = describe_expected(path, input_kind)
            contents = {"model.onnx": path.read_bytes(), "expected.json": expected}
            write_archive(FIXTURE_DIRECTORY / "models" / f"onnx_{name}.zip", contents)


def list_flags():
    """Return, for each command, whether each of its flags takes a value."""
    from hubel.cli.commands import app

    return {
        name: {
            flag: not parameter.is_flag
            for parameter in command.params
            if parameter.param_type_name == "option"
            for flag in [*parameter.opts, *parameter.secondary_opts]
        }
        for name, command in typer.main.get_command(app).commands.items()
    }


def list_recipe_values():
    """Return the default of each recipe key, and valid values that include all its choices."""
    samples = {"string": "name", "number": 0.25, "integer": 16, "boolean": True}
    overrides = {"sample_rate": [8000], "time": [90, "1h30m"], "adversarial": [0.25, "4/255"]}
    overrides |= {"layers": [EVERY_LAYER, ["globalavgpool"], ["globalmaxpool"], ["Max_Pool"]]}
    keys = {}
    for key, schema in hubel.Recipe.model_json_schema()["properties"].items():
        variant = schema.get("anyOf", [schema])[0]
        values = overrides.get(key) or variant.get("enum") or [samples[variant["type"]]]
        keys[key] = {"default": schema["default"], "values": values}
    return keys


def list_parameters(name):
    parameters = inspect.signature(pkgutil.resolve_name(name)).parameters.values()
    return {
        "positional": [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD],
        "keyword_only": [p.name for p in parameters if p.kind is p.KEYWORD_ONLY],
    }


def generate_snapshots():
    from release_scenarios import SCENARIOS, run_scenario

    snapshots = {
        "flags": list_flags(),
        "recipe": list_recipe_values(),
        "signatures": {name: list_parameters(name) for name in PUBLIC_CALLABLES},
        "outputs": {name: sorted(run_scenario(name, Path(name).resolve())) for name in SCENARIOS},
    }
    for name, snapshot in snapshots.items():
        text = json.dumps(snapshot, indent=1) + "\n"
        (FIXTURE_DIRECTORY / f"{name}.json").write_text(text, encoding="utf-8")


def main():
    if compute_source_digest() != RELEASE_DIGEST:
        sys.exit(f"{hubel.__file__} is not commit c0ee1d3. Set PYTHONPATH to that commit's src.")
    torch.set_num_threads(1)
    stages = {"data": generate_data, "models": generate_models, "snapshots": generate_snapshots}
    for stage in sys.argv[1:] or stages:
        with (
            tempfile.TemporaryDirectory() as cache_directory,
            tempfile.TemporaryDirectory() as directory,
            contextlib.chdir(directory),
        ):
            os.environ["HUBEL_CACHE"] = cache_directory
            stages[stage]()


if __name__ == "__main__":
    main()
