import pytest
import timm
import torch
from safetensors.torch import save_file

from hubel.errors import ModelError, UsageError
from hubel.nn.backbones.timm_cnn import create_timm_model, load_timm_model

WEIGHTS_FORMATS = pytest.mark.parametrize(
    ("save", "filename"), [(torch.save, "weights.pth"), (save_file, "weights.safetensors")]
)


@pytest.mark.parametrize(
    ("create", "name", "message"),
    [
        (load_timm_model, "resnett50", "Did you mean resnet50"),
        (load_timm_model, "vit_tiny_patch16_224", "not a convolutional"),
        (create_timm_model, "hf-hub:timm/resnet18.a1_in1k", "not a timm model"),
    ],
)
def test_invalid_architecture_is_explained(create, name, message):
    with pytest.raises(UsageError, match=message):
        create(name)


@WEIGHTS_FORMATS
def test_architecture_is_inferred_from_a_weights_file(save, filename):
    weights = timm.create_model("resnet34").state_dict()
    save(weights, filename)
    timm_model = load_timm_model(filename)
    assert timm_model.name == "resnet34"
    assert torch.equal(timm_model.body.model.conv1.weight, weights["conv1.weight"])


@WEIGHTS_FORMATS
def test_weights_of_an_unknown_architecture_are_rejected(save, filename):
    save({"unknown": torch.zeros(1)}, filename)
    with pytest.raises(ModelError, match="Cannot determine the architecture"):
        load_timm_model(filename)
