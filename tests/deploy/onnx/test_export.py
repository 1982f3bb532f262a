import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_sample_image
from support.images import create_image_arrays, write_class_directories
from support.processes import run_python
from support.training import train_quickly
from torch import nn

import hubel
from hubel.errors import ModelError
from hubel.modalities.image import ImageModality
from hubel.modalities.image.preprocessing import ImagePreprocessor
from hubel.training import distillation


def predict_probabilities(model, inputs):
    return np.array([prediction.probabilities for prediction in model.predict(inputs)])


def create_noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


@given(
    st.integers(6, 90),
    st.integers(6, 90),
    st.sampled_from(["bicubic", "bilinear"]),
    st.sampled_from([None, 0.875]),
)
def test_prologue_resizes_as_pillow_does(height, width, interpolation, crop_fraction):
    preprocessor = ImageModality().create_preprocessor(
        24, 24 if crop_fraction else 32, interpolation=interpolation, crop_fraction=crop_fraction
    )
    graph = onnx.helper.make_model(
        preprocessor.build_onnx_prologue("out"),
        ir_version=10,
        opset_imports=[onnx.helper.make_opsetid("", 20)],
    )
    images = create_noise(2, height, width, 3)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    [resized] = session.run(None, {"pictures": images})
    difference = np.abs(resized[1].astype(int) - preprocessor("", images[1]))
    assert difference.max() <= 2
    assert difference.mean() < 0.1


def test_export_is_valid_onnx(onnx_path):
    onnx.checker.check_model(onnx_path, full_check=True)


def test_metadata_lists_the_classes(model, onnx_path):
    metadata = onnxruntime.InferenceSession(onnx_path).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == model.classes


@pytest.mark.parametrize(("batch_size", "size"), [(1, (31, 17)), (5, (300, 200))])
def test_graph_matches_the_model_for_any_input_shape(model, onnx_path, batch_size, size):
    images, _ = create_image_arrays({"disc": batch_size}, size=size)
    images[-1] = create_noise(*images.shape[1:])
    session = onnxruntime.InferenceSession(onnx_path)
    probabilities, ood_scores = session.run(["probabilities", "unfamiliar"], {"pictures": images})
    assert probabilities == pytest.approx(predict_probabilities(model, images), abs=1e-3)
    expected_flags = [prediction.unfamiliar for prediction in model.predict(images)]
    assert (ood_scores > 0).tolist() == expected_flags


def test_loaded_export_predicts_as_the_model(model, onnx_path, image_dataset):
    actual = predict_probabilities(hubel.load(onnx_path), image_dataset / "test")
    assert actual == pytest.approx(predict_probabilities(model, image_dataset / "test"), abs=1e-3)


def test_loaded_export_embeds_as_the_model(model, onnx_path):
    images, _ = create_image_arrays({"disc": 5}, size=(300, 200))
    images[-1] = create_noise(*images.shape[1:])
    assert hubel.load(onnx_path).embed(images) == pytest.approx(model.embed(images), abs=1e-3)


def test_export_contains_no_path(onnx_path, image_dataset):
    content = onnx_path.read_bytes()
    fragments = image_dataset.name, "site-packages", '.py"', ".png"
    assert [fragment for fragment in fragments if fragment.encode() in content] == []


@pytest.mark.parametrize("command", ["predict", "evaluate"])
def test_export_is_used_without_torch(onnx_path, command):
    paths = write_class_directories(Path("d"), {"disc": 2, "cross": 2}, seed=4)
    paths[0].rename("d/cross/mistake.png")
    flags = ["--report", "r.html"] if command == "evaluate" else []
    process = run_python("-X", "importtime", "-m", "hubel", command, onnx_path, "d", *flags)
    assert process.returncode == 0
    assert "disc" in process.stdout
    assert "onnxruntime" in process.stderr.split()
    assert "torch" not in process.stderr.split()
    if flags:
        assert "predicted as disc" in Path("r.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"arch": "mlp", "normalise": "whiten", "components": 4, "task": "multilabel"},
        {"arch": nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten())},
    ],
    ids=["test-time augmentation", "whitened multilabel", "custom module"],
)
def test_network_from_scratch_is_exported(fields):
    images, labels = create_image_arrays({"disc": 6, "cross": 6}, size=(12, 12))
    valid = create_image_arrays({"disc": 2, "cross": 2}, seed=1)
    model = train_quickly((images, labels), valid=valid, precision="float32", **fields)
    actual = predict_probabilities(hubel.load(hubel.export(model).path), images)
    assert actual == pytest.approx(predict_probabilities(model, images), abs=1e-3)


@pytest.mark.slow
def test_timm_classifier_is_exported_with_its_crop():
    result = hubel.export("resnet18.a1_in1k")
    assert result.path == Path("resnet18.a1_in1k.onnx")
    assert result.largest_difference < 0.01
    image = load_sample_image("flower.jpg")
    expected = predict_probabilities(hubel.load("resnet18.a1_in1k", "cpu", "float32"), image)
    assert predict_probabilities(hubel.load(result.path), image) == pytest.approx(
        expected, abs=1e-3
    )


def test_mismatched_export_is_not_written(convnet_directory, monkeypatch):
    build_prologue = ImagePreprocessor.build_onnx_prologue

    def build_bilinear_prologue(preprocessor, output_name):
        bilinear = preprocessor.model_copy(update={"interpolation": "bilinear"})
        return build_prologue(bilinear, output_name)

    monkeypatch.setattr(ImagePreprocessor, "build_onnx_prologue", build_bilinear_prologue)
    monkeypatch.setattr(ImageModality, "create_export_inputs", lambda *_: [create_noise(9, 9, 3)])
    Path("m.onnx").write_bytes(previous_content := b"\x08\x0a\x12\x05Hubel")
    with pytest.raises(ModelError, match="does not match the model"):
        hubel.export(convnet_directory, "m.onnx", overwrite=True)
    assert Path("m.onnx").read_bytes() == previous_content


@pytest.mark.slow
def test_shrink_gives_a_smaller_model_with_the_same_validation_split(run_command, monkeypatch):
    write_class_directories(Path("d/train"), {"disc": 24, "cross": 24})
    write_class_directories(Path("d/valid"), {"disc": 8, "cross": 8}, seed=1)
    hubel.train("d", "m", arch="resnet18.a1_in1k", epochs=0, report=False)
    shutil.move("d", "moved")
    monkeypatch.setattr(distillation, "TARGET_SAMPLES_SEEN", 1)
    [result] = run_command("export", "m", "--shrink", "--data", "moved", "--json").records
    student = hubel.load(result["path"])
    assert result["bytes"] < Path("m/model.safetensors").stat().st_size / 2
    assert student.scores["count"] == 16
    assert result["shrunk"]["accuracy_after"] >= 0.9
    assert result["plain_inputs_a_second"] > 0
    assert student.evaluate(create_image_arrays({"disc": 10, "cross": 10}, seed=2)).accuracy >= 0.9


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        (["predict", "missing.onnx", "x.png"], 1, "hubel export"),
        (["predict", "truncated.onnx", "x.png"], 1, "corrupt"),
        (["predict", "foreign.onnx", "x.png"], 1, "not written by `hubel export`"),
        (["predict", "e.onnx", "x.png", "--device", "mps"], 2, "--device cpu"),
        (["explain", "e.onnx", "x.png"], 2, "model directory"),
        (["inspect", "e.onnx"], 2, "model directory"),
        (["export", "e.onnx"], 2, "model directory"),
        (["export", "m", "--out", "foreign.onnx"], 2, "not an earlier result"),
        (["export", "m", "--out", "m.pt"], 2, "must end in .onnx"),
    ],
)
def test_misuse_gives_a_one_line_error(onnx_path, run_command, arguments, exit_code, message):
    Path("e.onnx").symlink_to(onnx_path)
    Path("truncated.onnx").write_bytes(onnx_path.read_bytes()[:5000])
    graph = (
        '<ir_version: 10, opset_import: ["" : 20]> g (float[1] x) => (float[1] y) {y = Relu (x)}'
    )
    onnx.save(onnx.parser.parse_model(graph), "foreign.onnx")
    result = run_command(*arguments)
    assert result.exit_code == exit_code
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("small_accuracy", "same_backbone_accuracy", "expected"),
    [(0.96, 1, "small"), (0.9, 0.95, "same backbone"), (0.9, 0.9, "small")],
)
def test_shrink_falls_back_to_the_teacher_backbone_if_it_is_more_accurate(
    monkeypatch, small_accuracy, same_backbone_accuracy, expected
):
    def create_model(name, accuracy):
        network = SimpleNamespace(architecture=distillation.DEFAULT_BACKBONE, scratch=None)
        card = SimpleNamespace(network=network)
        return SimpleNamespace(name=name, scores={"accuracy": accuracy}, card=card)

    students = iter(
        [
            create_model("small", small_accuracy),
            create_model("same backbone", same_backbone_accuracy),
        ]
    )
    monkeypatch.setattr(distillation, "_select_image_size", lambda *_: 128)
    monkeypatch.setattr(distillation, "_train_student", lambda *_, **__: next(students))
    assert distillation.distill_model(create_model("teacher", 0.965), [None], None).name == expected
