"""The loss of a regression model."""

from typing import override

from torch import Tensor
from torch.nn import functional

from hubel.nn.losses import Criterion
from hubel.tasks.regression.transform import TargetTransform


class HuberCriterion(Criterion):
    """The Huber loss on values as `transform` encodes them, which limits an outlier's gradient."""

    def __init__(self, transform: TargetTransform) -> None:
        super().__init__()
        self.transform = transform

    @override
    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        encoded = self.transform.encode_values(targets).to(logits)
        return functional.huber_loss(logits, encoded, reduction="none").mean(1)

    @override
    def activate_logits(self, logits: Tensor) -> Tensor:
        return self.transform.decode_logits(logits)
