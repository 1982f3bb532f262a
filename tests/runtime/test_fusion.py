import torch
from torch import nn

from hubel.nn.backbones.timm_cnn import create_timm_model
from hubel.nn.factory import create_timm_network
from hubel.runtime.fusion import fuse_batchnorm


class PreActivationBlock(nn.Module):
    """Its norm is registered after its convolution, but is applied before it."""

    probe_shape = (1, 3, 4, 4)

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 3, 1)
        self.norm = nn.BatchNorm2d(3)
        self.norm.running_mean += 1

    def compute_probe_output(self, inputs):
        return self.conv(self.norm(inputs))


def test_fusion_removes_every_batch_norm_from_a_copy_of_mobilenet():
    network = create_timm_network(create_timm_model("mobilenetv3_large_100"), 2)
    assert "BatchNorm" not in str(fuse_batchnorm(network))
    assert "BatchNorm" in str(network)


def test_fusion_that_changes_the_output_is_discarded():
    torch.manual_seed(0)
    block = PreActivationBlock().eval()
    assert fuse_batchnorm(block) is block


def test_module_without_a_probe_is_not_fused():
    module = nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)).eval()
    assert fuse_batchnorm(module) is module
