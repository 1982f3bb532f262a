from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from sklearn.datasets import load_sample_image
from support.images import create_image_arrays, write_class_directories

import hubel
from hubel.errors import UnreadableError, UsageError


def stack_probabilities(predictions):
    return np.array([prediction.probabilities for prediction in predictions])


def read_pixels(paths):
    return np.stack([hubel.read_image(path) for path in paths])


@pytest.fixture(scope="module")
def paths(image_dataset):
    return sorted((image_dataset / "test").rglob("*.png"))


@pytest.fixture(scope="module")
def expected(model, paths):
    return stack_probabilities(model.predict(paths))


def test_single_inputs_match_a_batch(model, paths, expected):
    predictions = [model.predict(path)[0] for path in paths]
    assert stack_probabilities(predictions) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "load_inputs",
    [
        lambda paths: [Image.open(path) for path in paths],
        read_pixels,
        lambda paths: read_pixels(paths) / 255,
    ],
    ids=["PIL", "uint8", "float"],
)
def test_inputs_in_memory_match_files(model, paths, expected, load_inputs):
    predictions = model.predict(load_inputs(paths))
    assert stack_probabilities(predictions) == pytest.approx(expected, abs=1e-3)


def test_command_matches_predict(model, paths, expected, run_command):
    result = run_command("predict", model.path, *paths, "--json", "--precision", "float32")
    confidences = [record["confidence"] for record in result.records]
    assert confidences == pytest.approx(expected.max(1), abs=1e-3)


def test_network_matches_predict(model, paths, expected):
    batch = np.stack([model.card.preprocessing("", image) for image in read_pixels(paths)])
    network = hubel.load(model.path, precision="float32").network
    logits = network(torch.from_numpy(batch).permute(0, 3, 1, 2) / 255)
    assert logits.softmax(1).detach().numpy() == pytest.approx(expected, abs=1e-3)


def test_bfloat16_predicts_the_same_classes(model, paths, expected):
    predictions = hubel.load(model.path, precision="bfloat16").predict(paths[:4])
    assert stack_probabilities(predictions).argmax(1).tolist() == expected[:4].argmax(1).tolist()


@pytest.mark.parametrize(("name", "value"), [("top", 0), ("min_confidence", 2), ("every", 0)])
def test_invalid_option_is_named(model, paths, name, value):
    with pytest.raises(UsageError, match=f"{name}={value}"):
        model.predict(paths, **{name: value})


@pytest.fixture(scope="module")
def timm_classifier():
    return hubel.load("resnet18.a1_in1k", precision="float32")


@pytest.mark.parametrize("is_portrait", [False, True])
def test_timm_classifier_matches_timm(timm_classifier, is_portrait):
    image = Image.fromarray(load_sample_image("flower.jpg"))
    if is_portrait:
        image = image.rotate(90, expand=True).resize((301, 455))
    reference = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(reference))
    probabilities = reference(transform(image)[None]).softmax(1)[0].detach().numpy()
    assert timm_classifier.predict(image)[0].probabilities == pytest.approx(probabilities, abs=1e-3)


def test_timm_classifier_has_distinct_imagenet_class_names(timm_classifier):
    assert timm_classifier.classes[207] == "golden retriever"
    assert len(set(timm_classifier.classes)) == 1000


def test_out_of_distribution_images_are_flagged(model):
    noise = np.random.default_rng(0).integers(0, 256, (5, 64, 64, 3), np.uint8)
    predictions = model.predict([*noise, load_sample_image("china.jpg")])
    assert all(prediction.unfamiliar for prediction in predictions)


def test_in_distribution_images_are_rarely_flagged(model, image_dataset):
    assert model.evaluate(image_dataset)["unfamiliar"] <= 0.1


def test_evaluation_matches_classes_by_name(model, capsys):
    write_class_directories(Path("d"), {"disc": 6, "left": 2}, seed=3)
    Path("d/disc").rename("d/Disc")
    evaluation = model.evaluate("d")
    assert evaluation.accuracy == evaluation["top5"] == 0.75
    assert evaluation["unknown_classes"] == ["left"]
    assert evaluation["absent_classes"] == ["bars", "cross"]
    assert [mistake.label for mistake in evaluation.mistakes()] == ["left", "left"]
    assert "no class left" in capsys.readouterr().err


def test_evaluation_on_training_samples_warns(model, image_dataset, capsys):
    assert model.evaluate(image_dataset / "train")["learnt"] == 210
    assert "too optimistic" in capsys.readouterr().err


def test_stream_reads_a_bounded_number_of_inputs_ahead(model):
    [image], _ = create_image_arrays({"disc": 1})
    images = iter([image] * 100_000)
    assert next(model.stream(images)).label == "disc"
    assert 100_000 - len(list(images)) < 1000


def test_embeddings_are_more_similar_within_a_class(model):
    images, _ = create_image_arrays({"disc": 5, "bars": 5})
    similarity = np.corrcoef(model.embed(images))
    assert similarity[:5, :5].mean() > similarity[:5, 5:].mean()


def test_embed_raises_for_an_unreadable_input(model):
    with pytest.raises(UnreadableError):
        model.embed("missing.png")
