import contextlib
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.images import create_image_arrays
from support.training import train_quickly
from torch import nn

import hubel
from hubel.deploy.onnx import quantization
from hubel.deploy.onnx.sensitivity import rank_layers
from hubel.errors import UsageError
from hubel.inference.engines.onnx_conversion import convert_to_onnx
from hubel.storage.directory import read_card
from hubel.storage.split_manifest import locate_samples


@pytest.mark.slow
def test_int8_keeps_harmful_layers_in_float(convnet_directory, run_command, monkeypatch):
    quantize_layers = quantization._quantize_layers

    def corrupt_full_quantization(network, layers, inputs):
        """With both layers in int8, shrink the scales so that all activations saturate."""
        model = quantize_layers(network, layers, inputs)
        for tensor in model.graph.initializer:
            if len(layers) == 2 and tensor.name.endswith("_scale"):
                scale = onnx.numpy_helper.to_array(tensor) / 999
                tensor.CopyFrom(onnx.numpy_helper.from_array(scale, tensor.name))
        return model

    monkeypatch.setattr(quantization, "_quantize_layers", corrupt_full_quantization)
    shutil.copytree(convnet_directory, "m")
    [result] = run_command("export", "m", "--int8", "--json").records
    assert result["path"] == "m-int8.onnx"
    assert (result["int8"]["layers"], result["int8"]["layers_in_float"]) == (2, 1)
    assert result["int8"]["accuracy_after"] == result["int8"]["accuracy_before"] == 1
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(result["path"]).graph.node}
    assert hubel.load(result["path"]).evaluate(convnet_directory.parent / "valid.npz").accuracy == 1


def test_training_samples_are_located_from_another_working_directory():
    images, labels = create_image_arrays({"disc": 6, "bars": 6}, size=(8, 8))
    np.savez("train.npz", images=images, labels=labels)
    np.savez("valid.npz", images=images[::3, ::-1], labels=labels[::3])
    train_quickly("train.npz", "m", valid="valid.npz")
    with contextlib.chdir("m"):
        assert len(locate_samples(Path(), read_card(Path()))) == 16


def test_int8_without_the_training_data_asks_for_it(run_command):
    images, labels = create_image_arrays({"disc": 6, "bars": 6}, size=(8, 8))
    np.savez("train.npz", images=images, labels=labels)
    train_quickly("train.npz", "m")
    Path("train.npz").unlink()
    assert "--data" in run_command("export", "m", "--int8").stderr


def test_small_model_cannot_be_shrunk(convnet_directory):
    data = create_image_arrays({"disc": 2, "bars": 2})
    with pytest.raises(UsageError, match="small already"):
        hubel.export(convnet_directory, "small.onnx", shrink=True, data=data)


def test_most_sensitive_layers_are_ranked_first():
    module = nn.Sequential(*(nn.Conv2d(3, 3, 1) for _ in range(5)))
    for layer in module:
        nn.init.dirac_(layer.weight)
        nn.init.zeros_(layer.bias)
    # One channel between the last two layers has a range that dwarfs the others.
    module[3].bias.data[0] = 999
    module[4].bias.data[0] = -999
    module.insert(2, nn.Tanh())
    module.insert(4, nn.Tanh())
    images, labels = create_image_arrays({"disc": 4, "cross": 4}, size=(8, 8))
    valid = images[3:5, ::-1], labels[3:5]
    model = train_quickly((images, labels), valid=valid, arch=module, learning_rate=1e-12)
    network = convert_to_onnx(model.engine, model.card)
    layers, cumulative_costs = rank_layers(network, images)
    convolution_names = [node.name for node in network.graph.node if node.op_type == "Conv"]
    assert {node.name for node in layers[:2]} == set(convolution_names[3:])
    assert cumulative_costs == pytest.approx([0.2, 0.4, 0.6, 0.8, 1])
