"""`Criterion`: a task's loss function, and the final activation that belongs to it."""

from typing import override

from torch import Tensor, nn
from torch.nn import functional

# Softens the teacher's distribution, so that its ranking of the wrong classes affects the loss.
DISTILLATION_TEMPERATURE = 3


class Criterion(nn.Module):
    """The base of losses. `Task.create_criterion` returns an instance of a subclass.

    Args:
        label_smoothing: The weight in 0..1 of a uniform target, for a loss that supports it.
    """

    def __init__(self, label_smoothing: float = 0.0) -> None:
        super().__init__()
        self.label_smoothing = label_smoothing

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return one loss per sample, for `targets` as `Task.encode_targets` encodes them."""
        raise NotImplementedError

    def activate_logits(self, logits: Tensor) -> Tensor:
        """Apply the final activation of an exported graph. It must equal `Task.activate_logits`."""
        return logits

    def compute_distillation_losses(self, logits: Tensor, teacher_probabilities: Tensor) -> Tensor:
        """Return one loss per sample against a teacher, for `Capability.DISTILLATION`."""
        raise NotImplementedError


class CrossEntropyCriterion(Criterion):
    """Softmax cross-entropy, for one class index per sample."""

    @override
    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(
            logits, targets, reduction="none", label_smoothing=self.label_smoothing
        )

    @override
    def activate_logits(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    @override
    def compute_distillation_losses(self, logits: Tensor, teacher_probabilities: Tensor) -> Tensor:
        # The factor `temperature**2` keeps the gradient's scale (Hinton et al., 2015).
        temperature = DISTILLATION_TEMPERATURE
        soft_targets = (teacher_probabilities.clamp(min=1e-30).log() / temperature).softmax(1)
        losses = functional.cross_entropy(logits / temperature, soft_targets, reduction="none")
        return losses * temperature**2


class BinaryCrossEntropyCriterion(Criterion):
    """Sigmoid cross-entropy, averaged over the classes of a multi-hot row per sample."""

    @override
    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        # Smooth toward the batch's positive rate, because 0.5 would outweigh rare labels.
        targets = targets.to(logits)
        return _compute_binary_losses(logits, targets.lerp(targets.mean(), self.label_smoothing))

    @override
    def activate_logits(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    @override
    def compute_distillation_losses(self, logits: Tensor, teacher_probabilities: Tensor) -> Tensor:
        return _compute_binary_losses(logits, teacher_probabilities.to(logits))


def _compute_binary_losses(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(1)
