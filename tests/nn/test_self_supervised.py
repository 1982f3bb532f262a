import pytest
import torch

from hubel.config.network import ScratchConfig
from hubel.config.recipe import SELF_SUPERVISED_ARCHS
from hubel.nn.backbones.presets import DBN, FIXED_PRESETS
from hubel.nn.backbones.scratch import create_scratch_stage
from hubel.nn.self_supervised import create_pretraining_models

INPUT_SHAPE = (1, 13, 10)


def create_models(architecture):
    config = ScratchConfig(input_shape=INPUT_SHAPE, layers=FIXED_PRESETS[architecture]())
    stage = create_scratch_stage(architecture, config)
    return create_pretraining_models(architecture, stage, INPUT_SHAPE)


@pytest.mark.parametrize("architecture", SELF_SUPERVISED_ARCHS)
def test_reconstruction_has_the_shape_of_the_input(architecture):
    images = torch.randn(2, *INPUT_SHAPE)
    assert create_models(architecture)[-1].reconstruct(images)[-1].shape == images.shape


def test_each_rbm_trains_only_its_own_layer():
    names = {name for name, _ in create_models(DBN)[-1].named_parameters()}
    assert names == {"visible_bias", "layer.weight", "layer.bias"}
