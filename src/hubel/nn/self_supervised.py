"""Models that pretrain layers of a backbone without labels, by reconstructing their input."""

import math
from itertools import pairwise
from typing import override

import torch
from torch import Tensor, nn
from torch.nn import functional

from hubel.nn.backbones import presets
from hubel.nn.backbones.base import PooledStage

# The autoencoder's input is divided into this many patches per side, of which a fraction is masked.
_PATCHES_PER_SIDE = 7
_MASK_FRACTION = 0.4


class PretrainingModel(nn.Module):
    """The base of self-supervised models. Its parameters are exactly those that it trains."""

    def compute_losses(self, x: Tensor) -> Tensor:
        """Return one loss per sample of the normalized images `x`."""
        raise NotImplementedError

    def reconstruct(self, x: Tensor) -> list[Tensor]:
        """Return the corrupted version of `x`, if there is one, and then the reconstruction."""
        raise NotImplementedError


class RestrictedBoltzmannMachine(PretrainingModel):
    """One layer of a deep belief network, trained by contrastive divergence (Hinton et al., 2006).

    Args:
        layer: The linear layer to train.
        lower: The trained RBM whose hidden units are this one's binary visible units. With None,
            the visible units are Gaussian, for standardized pixels.
    """

    def __init__(self, layer: nn.Linear, lower: "RestrictedBoltzmannMachine | None") -> None:
        super().__init__()
        self.layer = layer
        self.visible_bias = nn.Parameter(layer.weight.new_zeros(layer.in_features))
        self.lower: RestrictedBoltzmannMachine | None
        # Bypass submodule registration, so that `parameters()` excludes the frozen `lower`.
        object.__setattr__(self, "lower", lower)

    @override
    def compute_losses(self, x: Tensor) -> Tensor:
        with torch.no_grad():
            visible = self.compute_visible(x)
            gibbs_sample = self.decode_hidden(self.layer(visible).sigmoid().bernoulli())
        energy_gap = self.compute_free_energy(visible) - self.compute_free_energy(gibbs_sample)
        # The gradient is that of `energy_gap`. The value is the reconstruction error, which unlike
        # the gap decreases as training progresses.
        return energy_gap - energy_gap.detach() + (gibbs_sample - visible).square().mean(1)

    @override
    def reconstruct(self, x: Tensor) -> list[Tensor]:
        return [self._decode_to_pixels(self.compute_hidden(x)).view(x.shape)]

    def compute_free_energy(self, visible: Tensor) -> Tensor:
        """Return the free energy of each row of `visible`."""
        bias = self.visible_bias
        visible_term = -visible @ bias if self.lower else (visible - bias).square().sum(1) / 2
        return visible_term - functional.softplus(self.layer(visible)).sum(1)

    def compute_visible(self, x: Tensor) -> Tensor:
        """Return the visible units for the normalized images `x`."""
        return self.lower.compute_hidden(x) if self.lower else x.flatten(1)

    def compute_hidden(self, x: Tensor) -> Tensor:
        """Return the probabilities of the hidden units for the normalized images `x`."""
        return torch.sigmoid(self.layer(self.compute_visible(x)))

    def decode_hidden(self, hidden: Tensor) -> Tensor:
        """Return the expected visible units, given the `hidden` units."""
        visible = hidden @ self.layer.weight + self.visible_bias
        return visible.sigmoid() if self.lower else visible

    def _decode_to_pixels(self, hidden: Tensor) -> Tensor:
        visible = self.decode_hidden(hidden)
        return self.lower._decode_to_pixels(visible) if self.lower else visible


class MaskedAutoencoder(PretrainingModel):
    """Inpaints masked patches, because copying an intact input would need no useful features.

    Args:
        encoder: The convolutional layers to train, with an output stride of 8.
        input_shape: The channels, height and width of an image.
    """

    def __init__(self, encoder: nn.Module, input_shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.encoder = encoder
        *_, last_conv = (layer for layer in encoder.modules() if isinstance(layer, nn.Conv2d))
        widths = [last_conv.out_channels // divisor for divisor in (1, 2, 4)]
        self.decoder = nn.ModuleList(
            nn.Sequential(nn.Conv2d(wide, narrow, 3, padding=1), nn.BatchNorm2d(narrow), nn.ReLU())
            for wide, narrow in pairwise(widths)
        )
        # Each position predicts 2x2 pixels, which `pixel_shuffle` arranges.
        self.output_conv = nn.Conv2d(widths[-1], 4 * input_shape[0], 3, padding=1)

    @override
    def compute_losses(self, x: Tensor) -> Tensor:
        _, reconstruction = self.reconstruct(x)
        return (reconstruction - x).square().mean((1, 2, 3))

    @override
    def reconstruct(self, x: Tensor) -> list[Tensor]:
        height, width = x.shape[2:]
        noise = torch.rand(len(x), 1, _PATCHES_PER_SIDE, _PATCHES_PER_SIDE, device=x.device)
        masked = x * functional.interpolate((noise > _MASK_FRACTION).float(), (height, width))
        feature_map = self.encoder(masked)
        for block, stride in zip(self.decoder, (4, 2), strict=True):
            size = math.ceil(height / stride), math.ceil(width / stride)
            feature_map = functional.interpolate(block(feature_map), size)
        reconstruction = functional.pixel_shuffle(self.output_conv(feature_map), 2)
        return [masked, reconstruction[:, :, :height, :width]]


def create_pretraining_models(
    architecture: str, stage: PooledStage, input_shape: tuple[int, int, int]
) -> list[PretrainingModel]:
    """Return the models that pretrain `stage`, in the order in which they must be trained.

    Args:
        architecture: One of `config.recipe.SELF_SUPERVISED_ARCHS`.
        stage: That preset's layers, which the models share.
        input_shape: The channels, height and width of an image.
    """
    if architecture == presets.AUTOENCODER:
        return [MaskedAutoencoder(stage.spatial_layers, input_shape)]
    assert architecture == presets.DBN, f"{architecture} has no self-supervised phase"
    machines: list[RestrictedBoltzmannMachine] = []
    for layer in stage.modules():
        if isinstance(layer, nn.Linear):
            machines.append(RestrictedBoltzmannMachine(layer, machines[-1] if machines else None))
    return list(machines)
