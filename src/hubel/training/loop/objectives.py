"""Objectives: modules that map the tensors of a batch to a scalar loss."""

from contextlib import nullcontext
from typing import override

from torch import Tensor, nn

from hubel.inference.features import POOLED_FEATURES
from hubel.nn.losses import Criterion
from hubel.nn.network import Network
from hubel.nn.perturbations import compute_overconfidence
from hubel.nn.self_supervised import PretrainingModel
from hubel.runtime.cpu.onednn_gradients import use_fast_gradients
from hubel.runtime.device import DeviceContext

# The weight of the teacher's loss in distillation. The labels have the remainder.
DISTILLATION_WEIGHT = 0.5


class Objective(nn.Module):
    """`forward` takes only tensors and has no side effects, so it can be compiled or captured.

    Attributes:
        trainable: The layers that the optimizer updates and a checkpoint saves.
        output_layer: The final linear layer, which has its own learning rate under Muon.
    """

    def __init__(self, trainable: nn.Module, output_layer: nn.Linear | None = None) -> None:
        super().__init__()
        self.trainable, self.output_layer = trainable, output_layer


class SupervisedObjective(Objective):
    """The weighted mean of the task's criterion, with any distillation and fooling terms.

    Args:
        network: The network.
        trainable: The stages of its backbone that are trained, and its head.
        criterion: The task's loss.
        device: The device and precision of the forward pass.
        start_stage: The backbone stage that the inputs enter, or `POOLED_FEATURES`.
        uses_fast_gradients: Whether to use the CPU kernels for pretrained backbones.
    """

    def __init__(
        self,
        network: Network,
        trainable: nn.Module,
        criterion: Criterion,
        device: DeviceContext,
        *,
        start_stage: int = 0,
        uses_fast_gradients: bool = False,
    ) -> None:
        super().__init__(trainable, network.head.linear)
        self.network, self.criterion, self.device = network, criterion, device
        self.start_stage, self.uses_fast_gradients = start_stage, uses_fast_gradients

    @override
    def forward(
        self,
        inputs: Tensor,
        flip_signs: Tensor,
        targets: Tensor,
        sample_weights: Tensor,
        teacher_probabilities: Tensor | None = None,
    ) -> Tensor:
        """Rows of `inputs` beyond those of `targets` are fooling images, which have no class."""
        head, sample_count = self.network.head, len(targets)
        features, fooling_features = self.compute_features(inputs, flip_signs[:, None]).split(
            [sample_count, len(inputs) - sample_count]
        )
        losses = head.compute_losses(features, targets, self.criterion)
        if len(fooling_features):
            losses = losses + compute_overconfidence(head(fooling_features)).sum() / sample_count
        if teacher_probabilities is not None:
            teacher_losses = self.criterion.compute_distillation_losses(
                head(features), teacher_probabilities
            )
            losses = losses.lerp(teacher_losses, DISTILLATION_WEIGHT)
        return (losses * sample_weights).mean()

    def compute_features(self, inputs: Tensor, flip_signs: Tensor | int = 1) -> Tensor:
        """Return the pooled features. `flip_signs` is a column with -1 for each flipped input."""
        if self.start_stage == POOLED_FEATURES:
            return inputs
        x = inputs if self.start_stage else self.network.normalization(inputs)
        kernels = use_fast_gradients(self.device) if self.uses_fast_gradients else nullcontext()
        with self.device.autocast(), kernels:
            return self.network.compute_features_from(self.start_stage, x, flip_signs)

    def compute_logits(self, inputs: Tensor, flip_signs: Tensor | int = 1) -> Tensor:
        """Return the head's outputs for `inputs`."""
        logits: Tensor = self.network.head(self.compute_features(inputs, flip_signs))
        return logits


class PretrainingObjective(Objective):
    """The mean self-supervised loss of `model` on images that `normalization` standardizes."""

    def __init__(self, model: PretrainingModel, normalization: nn.Module) -> None:
        super().__init__(model)
        self.model, self.normalization = model, normalization

    @override
    def forward(self, images: Tensor) -> Tensor:
        return self.model.compute_losses(self.normalization(images)).mean()
