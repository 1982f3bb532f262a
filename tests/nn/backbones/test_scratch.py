"""End-to-end tests of image networks that are trained from scratch."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support.images import create_image_arrays
from support.training import train_quickly
from torch import nn
from torch.nn import functional

import hubel
from hubel.errors import UsageError

IMAGE_SIZE = (16, 16)
CONV = {"type": "conv", "channels": 4, "kernel": 5}
EVERY_LAYER = [
    {"type": "conv", "channels": 4, "kernel": 3, "stride": 2, "padding": 1},
    *("batchnorm", "relu", "leaky_relu", "gelu", "silu", "tanh", "MaxPool"),
    {"type": "residual", "channels": 6, "stride": 2},
    "residual",
    {"type": "avgpool", "kernel": 3, "stride": 1, "padding": 1},
    "flatten",
    {"type": "linear", "units": 5},
    *("batchnorm", "sigmoid", "dropout"),
    {"type": "linear", "units": 2},
    "softmax",
]


class TutorialNet(nn.Module):
    """Typical user code: it takes grayscale images of one size, and mixes functions and layers."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(1, 4, 3)
        self.norm = nn.BatchNorm2d(4)
        self.hidden = nn.Linear(4 * 7 * 7, 8)
        self.classifier = nn.Linear(8, 2)

    def forward(self, x):
        assert x.shape[2] > 2
        x = functional.max_pool2d(self.norm(self.conv(x * torch.tensor(2.0))).relu(), 2)
        x = functional.dropout(self.hidden(x.view(x.size(0), -1)), training=self.training)
        return functional.log_softmax(self.classifier(x.clamp(max=float("inf"))), 1)


class DataDependentNet(nn.Module):
    def forward(self, x):
        return x.flatten(1) if x.sum() > 0 else -x.flatten(1)


def predict_probabilities(model, images):
    return np.array([prediction.probabilities for prediction in model.predict(images)])


def create_tiny_split(count=2):
    """Return `data` and `valid` arguments. The explicit split avoids cross-validation."""
    return {
        "data": create_image_arrays({"disc": count, "cross": count}, size=IMAGE_SIZE),
        "valid": create_image_arrays({"disc": 1, "cross": 1}, 1, IMAGE_SIZE),
    }


def get_conv_weights(model):
    return [parameter for parameter in model.network.parameters() if parameter.ndim == 4]


def format_test_id(value):
    return str(value)[:24]


@pytest.mark.parametrize(
    "fields",
    [
        {"arch": "small"},
        {"arch": "convnet"},
        {"arch": "mlp"},
        pytest.param({"arch": "alexnet", "size": 63}, marks=pytest.mark.slow),
        {"arch": "resnet18", "size": 32},
        pytest.param({"arch": "resnet50", "size": 32}, marks=pytest.mark.slow),
        {"arch": "mobilenetv3_large_100", "size": 32},
        {"layers": EVERY_LAYER},
        {"arch": TutorialNet()},
    ],
    ids=format_test_id,
)
def test_network_trains_saves_and_loads(fields):
    trained = hubel.train(
        **create_tiny_split(), scratch=True, epochs=1, optimiser="sgd", momentum=0, **fields
    )
    trained.save("model")
    loaded = hubel.load("model")
    images, _ = create_image_arrays({"disc": 2, "cross": 1}, 2, IMAGE_SIZE)
    expected = predict_probabilities(trained, images)
    assert predict_probabilities(loaded, images) == pytest.approx(expected, abs=1e-5)
    assert loaded.card.training.method == "from scratch"
    assert hubel.explain(loaded, images[0]).saliency.max() <= 1
    Path("model/model.safetensors").unlink()  # pytest would keep hundreds of megabytes.


@pytest.mark.parametrize(
    ("architecture", "size", "expected"),
    [
        ("convnet", None, 29_034),
        ("mlp", None, 784 * 512 + 512 + 512 * 512 + 512 + 512 * 10 + 10),
        ("alexnet", 63, 61_100_840),
        ("resnet18", 32, 11_689_512),
        ("resnet50", 32, 25_557_032),
        ("mobilenetv3_large_100", 32, 5_483_032),
        ("vgg16", 32, 138_357_544),
        ("resnet152", 32, 60_192_808),
    ],
)
def test_network_has_the_published_parameter_count(architecture, size, expected):
    assert hubel.inspect(architecture, size=size).to_json()["parameters"] == expected


def create_striped_dataset(count, seed):
    images, labels = create_image_arrays({"disc": count, "bars": count}, seed, IMAGE_SIZE)
    images[labels == "bars", :, ::2] //= 2
    return images, labels


@pytest.mark.parametrize("architecture", ["small", "convnet", "mlp"])
def test_preset_learns_an_easy_task(architecture):
    trained = hubel.train(create_striped_dataset(110, 0), arch=architecture, epochs=8)
    assert trained.evaluate(create_striped_dataset(40, 1)).accuracy > 0.9


@pytest.mark.slow
def test_default_flip_augmentation_still_separates_left_from_right():
    data = create_image_arrays({"left": 150, "right": 150}, size=IMAGE_SIZE)
    trained = hubel.train(data, scratch=True, epochs=15)
    assert trained.card.training.trainer.augmentation.horizontal_flip
    test_data = create_image_arrays({"left": 40, "right": 40}, 1, IMAGE_SIZE)
    assert trained.evaluate(test_data).accuracy >= 0.95


def test_explicit_mirror_option_makes_predictions_flip_invariant():
    trained = hubel.train(
        **create_tiny_split(8), scratch=True, epochs=2, mirror=True, effort="fast"
    )
    images, _ = create_image_arrays({"left": 3}, size=IMAGE_SIZE)
    flipped = predict_probabilities(trained, images[:, :, ::-1])
    assert predict_probabilities(trained, images) == pytest.approx(flipped, abs=1e-5)


@pytest.mark.parametrize(("grayscale_count", "expected_channels"), [(8, 1), (7, 3)])
def test_input_has_one_channel_only_if_all_images_are_grayscale(grayscale_count, expected_channels):
    images, labels = create_image_arrays({"disc": 4, "cross": 4}, size=(28, 28))
    images[:grayscale_count] = images[:grayscale_count, ..., :1]
    trained = hubel.train((images, labels), arch="convnet", epochs=1)
    assert hubel.inspect(trained).to_json()["input"] == [expected_channels, 28, 28]


def test_custom_module_is_copied_with_its_weights():
    module = TutorialNet().eval()
    initial_weight = module.conv.weight.clone()
    trained = hubel.train(
        **create_tiny_split(), out="model", arch=module, epochs=1, learning_rate=1e-12
    )
    assert torch.equal(module.conv.weight, initial_weight)
    assert any(map(initial_weight.allclose, get_conv_weights(trained)))
    images, _ = create_image_arrays({"disc": 1})
    assert hubel.load("model").embed(images).shape == (1, 8)
    assert "data:image" in Path("model/report.html").read_text()


def test_custom_module_may_return_a_feature_map_and_freeze_weights():
    module = nn.Sequential(nn.Conv2d(3, 4, 3).requires_grad_(False), nn.Conv2d(4, 6, 1))
    frozen, updated = get_conv_weights(hubel.train(**create_tiny_split(), arch=module, epochs=2))
    assert torch.equal(frozen, module[0].weight)
    assert not torch.equal(updated, module[1].weight)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"layers": [CONV, "maxpool", CONV | {"kernel": 7}]},
            r"layer 3 \(conv\) has a 7 x 7.*6 x 6",
        ),
        (
            {"layers": ["globalavgpool", CONV | {"name": "late"}]},
            r"layer 2 \(late\) needs a feature map",
        ),
        ({"layers": [{"type": "maxpool", "padding": 2}]}, r"layer 1 \(maxpool\) has padding=2"),
        ({"layers": [CONV, {"type": "linear", "units": 9}]}, "layer 2.*9 units.*2 classes"),
        ({"layers": ["linear", "relu"]}, r"layer 1 \(linear\) needs `units`"),
        ({"layers": ["softmax", "relu"]}, "layer 1.*must be the last"),
        ({"layers": [CONV, "rellu"]}, "layer 2.*rellu.*relu"),
        ({"layers": [{"type": "conv"}]}, "layer 1, conv, channels"),
        ({"layers": [*[{"type": "linear", "units": 2**16}] * 2, "linear"]}, "limit.*linear_2"),
        ({"layers": [CONV], "arch": "mlp"}, "only one of them"),
        ({"arch": "alexnet", "size": 16}, r"alexnet cannot take 16 x 16.*MaxPool2d"),
        ({"arch": TutorialNet(), "size": 20}, r"hidden \(Linear\)"),
        ({"arch": DataDependentNet()}, "could not be saved"),
        ({"arch": "convnet", "rising_size": True}, "global pooling"),
        ({"arch": "convnet", "epochs": 0}, "epochs=0 would leave this network untrained"),
        ({"arch": "mlp", "normalise": "zca", "size": 64}, "--size 52"),
        ({"normalise": "zca"}, "Add --scratch"),
    ],
    ids=format_test_id,
)
def test_invalid_network_is_rejected_before_any_output_is_written(fields, message):
    with pytest.raises(UsageError, match=message):
        hubel.train(**create_tiny_split(), out="model", **fields)
    assert not Path("model").exists()


def test_output_directory_may_have_the_name_of_the_preset():
    for _ in range(2):  # The second run finds a model directory named `convnet`.
        trained = hubel.train(
            **create_tiny_split(), out="convnet", arch="convnet", epochs=1, overwrite=True
        )
        assert trained.card.recipe.arch == "convnet"
        assert trained.scores["count"] == 2


def test_scratch_model_can_be_fine_tuned_on_other_classes():
    train_quickly(create_image_arrays({"disc": 6, "cross": 6}), "source")
    data = create_image_arrays({"bars": 6, "left": 6, "right": 6})
    fine_tuned = hubel.train(data, "model", arch="source", epochs=1)
    assert "tuned" in fine_tuned.card.training.validation_errors
    assert hubel.load("model").classes == ["bars", "left", "right"]
