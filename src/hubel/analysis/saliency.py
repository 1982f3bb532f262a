"""Saliency maps: which parts of an input are evidence for an output.

A map is in 0..1, and covers the first two axes of an input: rows and columns, clips and frames, or
frames and frequency bands. The map of a text has one column.
"""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hubel.core.categorical import CategoricalTask
from hubel.core.types import Array, FloatArray
from hubel.inference.engines.pytorch import require_torch_engine
from hubel.inference.evaluation import Evaluation
from hubel.inference.model import Model
from hubel.nn.backbones.timm_vit import crop_to_patch_grid, find_patch_grid
from hubel.nn.hooks import AttentionRecorder
from hubel.nn.network import BaseNetwork, Network
from hubel.nn.patch_head import PatchHead
from hubel.utils.process import SharedOverride, override_attribute

# With fewer positions, the median is not a reliable estimate of the background evidence.
MIN_POSITIONS_FOR_MEDIAN = 16
# Not `cudnn.flags`, which raises if the caller has set `cudnn.conv.fp32_precision`.
_DISABLE_CUDNN = SharedOverride(lambda: override_attribute(torch.backends.cudnn, "enabled", False))


@dataclass(frozen=True)
class InputSaliency:
    """The `SaliencyComputer` for one preprocessed `array`."""

    model: Model
    array: Array

    def compute_output_saliency(self, output_indices: Sequence[int]) -> FloatArray:
        """Return a HiResCAM map for each index into the flattened logits."""
        batch = np.stack([self.array] * len(output_indices))
        return compute_saliency(self.model, batch, output_indices)

    def compute_attention(self, token_ids: Array) -> FloatArray:
        """Return the decoder's attention map for each of `token_ids`."""
        engine = require_torch_engine(self.model.engine)
        network, context = engine.fused_network, engine.device_context
        assert isinstance(network, Network)
        # Only the head of a task that calls this method defines `compute_attention`.
        head: Any = network.head
        with torch.no_grad(), context.enforce_precision():
            features = network.compute_features(context.create_input(self.array[None]))
            [attention] = head.compute_attention(features, context.transfer(token_ids[None]))
        return _scale_to_peak(_resize_maps(attention, self.array.shape[:2]))


def compute_saliency(model: Model, batch: Array, output_indices: Sequence[int]) -> FloatArray:
    """Return a map of the evidence above the median for each input of `batch`.

    Args:
        model: A model with a PyTorch network.
        batch: Preprocessed inputs.
        output_indices: For each input, an index into its flattened logits.

    Raises:
        UsageError: If `model` was loaded from an `.onnx` file.
    """
    size = (*batch.shape, 1)[1:3]
    # Each map is weighted by its position count, so that resizing preserves its total evidence.
    evidence = torch.stack(
        [
            _resize_maps(maps, size) * maps[0].numel()
            for maps in compute_class_evidence(model, batch, output_indices)
        ]
    ).sum(0)
    if evidence[0].numel() >= MIN_POSITIONS_FOR_MEDIAN:
        evidence = evidence - evidence.flatten(1).median(1).values[:, None, None]
    return _scale_to_peak(evidence.relu())


def compute_class_evidence(
    model: Model, batch: Array, output_indices: Sequence[int]
) -> list[Tensor]:
    """Return HiResCAM (Draelos and Carin, 2020) before its ReLU, for each feature map of the head.

    Unlike Grad-CAM, it does not average the gradients over positions. The two agree for a head with
    global average pooling, but only HiResCAM is faithful to a head that also uses positions.
    `compute_saliency` documents the parameters.
    """
    engine = require_torch_engine(model.engine)
    # Reading `engine.network` instead would disable the engine's optimized inference.
    network, context = engine.fused_network, engine.device_context
    inputs = context.create_input(batch)
    is_tiled = isinstance(network, Network) and network.config.tile_grid
    if not is_tiled and (patch_grid := find_patch_grid(network, inputs)):
        with torch.enable_grad(), context.enforce_precision():
            return _compute_vit_evidence(network, inputs, output_indices, patch_grid)
    with torch.no_grad(), context.enforce_precision():
        feature_maps = network.compute_feature_maps(inputs)
        if isinstance(network, Network) and isinstance(network.head, PatchHead):
            # The square root keeps the rest of a defect visible beside its strongest patch.
            return [network.head.compute_evidence(feature_maps[0], output_indices).sqrt()]
    # cuDNN's recurrent layers support a backward pass only in training mode.
    is_recurrent = any(isinstance(module, nn.GRU) for module in network.modules())
    with (
        torch.enable_grad(),
        context.enforce_precision(),
        _DISABLE_CUDNN if is_recurrent else nullcontext(),
    ):
        feature_maps = [feature_map.requires_grad_() for feature_map in feature_maps]
        logit_sum = _sum_selected_logits(network, feature_maps, output_indices)
        gradients = torch.autograd.grad(logit_sum, feature_maps)
    return [
        (feature_map.detach() * gradient).sum(1)
        for feature_map, gradient in zip(feature_maps, gradients, strict=True)
    ]


def compute_mistake_saliency(
    model: Model, evaluation: Evaluation, sample_index: int, array: Array
) -> FloatArray | None:
    """Return the map for the class whose probability exceeds its target the most.

    Args:
        model: The evaluated model.
        evaluation: Its predictions.
        sample_index: An index into `evaluation.samples`.
        array: That sample's preprocessed input.

    Returns:
        None if `model` has no PyTorch network, or does not predict one probability per class.
    """
    task, probabilities = evaluation.task, evaluation.predictions[sample_index]
    if not (
        model.engine.has_network and isinstance(task, CategoricalTask) and probabilities.ndim == 1
    ):
        return None
    excess = probabilities - task.to_multi_hot(evaluation.targets[[sample_index]])[0]
    class_index = int(excess[: len(model.classes)].argmax())
    [saliency] = InputSaliency(model, array).compute_output_saliency([class_index])
    return np.asarray(saliency)


def _sum_selected_logits(
    network: BaseNetwork, feature_maps: Sequence[Tensor], output_indices: Sequence[int]
) -> Tensor:
    logits = network.compute_logits(feature_maps).flatten(1)
    return logits[range(len(logits)), list(output_indices)].sum()


def _compute_vit_evidence(
    network: BaseNetwork, images: Tensor, output_indices: Sequence[int], grid: tuple[int, int]
) -> list[Tensor]:
    """Return HiResCAM for the patch tokens, and for the values of the last attention layer.

    The class token has no position. Its evidence is attributed to the patches that it read it from:
    value times gradient equals the gradient-weighted attention of Chefer et al. (2021).
    """
    with AttentionRecorder() as recorder:
        feature_maps = network.compute_feature_maps(images.requires_grad_())
        logit_sum = _sum_selected_logits(network, feature_maps, output_indices)
    values = [] if recorder.last_values is None else [recorder.last_values]
    gradients = torch.autograd.grad(logit_sum, [*values, *feature_maps])
    evidence = []
    for feature_map, gradient in zip(feature_maps, gradients[len(values) :], strict=True):
        # The channels that repeat the class token would show only the head's pooling weights.
        varies = (feature_map != feature_map[:, :, :1, :1]).any((2, 3), keepdim=True)
        evidence.append(crop_to_patch_grid((feature_map * gradient * varies).sum(1), grid))
    for value, gradient in zip(values, gradients, strict=False):
        patches = (value * gradient).sum((1, 3))[:, -math.prod(grid) :].unflatten(1, grid)
        # Attention concentrates on single patches of an object.
        evidence.append(functional.avg_pool2d(patches, 3, 1, 1, count_include_pad=False))
    return [maps.detach() for maps in evidence]


def _resize_maps(maps: Tensor, size: Sequence[int]) -> Tensor:
    resized: Tensor = functional.interpolate(maps[:, None].float(), tuple(size), mode="bilinear")
    return resized[:, 0]


def _scale_to_peak(maps: Tensor) -> FloatArray:
    return (maps / maps.amax((1, 2), keepdim=True).clamp(min=1e-12)).cpu().numpy()
