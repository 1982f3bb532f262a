import pytest
import torch
from torch.nn import functional

from hubel.nn.losses import BinaryCrossEntropyCriterion, CrossEntropyCriterion

LOGITS = torch.tensor([[2.0, -1.0, 0.5], [0.0, 1.0, -2.0]])


def test_cross_entropy_returns_one_smoothed_loss_per_sample():
    targets = torch.tensor([0, 2])
    losses = CrossEntropyCriterion(0.1)(LOGITS, targets)
    assert losses.shape == (2,)
    torch.testing.assert_close(
        losses.mean(), functional.cross_entropy(LOGITS, targets, label_smoothing=0.1)
    )


def test_binary_targets_are_smoothed_toward_the_positive_rate():
    targets = torch.tensor([[True, False, False], [False, True, False]])
    smoothed = 0.7 * targets + 0.3 / 3
    expected = functional.binary_cross_entropy(LOGITS.sigmoid(), smoothed, reduction="none")
    torch.testing.assert_close(BinaryCrossEntropyCriterion(0.3)(LOGITS, targets), expected.mean(1))


@pytest.mark.parametrize(
    "criterion", [CrossEntropyCriterion(0.1), BinaryCrossEntropyCriterion(0.1)]
)
def test_distillation_loss_is_minimal_at_the_logits_of_the_teacher(criterion):
    logits = LOGITS.clone().requires_grad_()
    losses = criterion.compute_distillation_losses(logits, criterion.activate_logits(LOGITS))
    [gradient] = torch.autograd.grad(losses.sum(), logits)
    torch.testing.assert_close(gradient, torch.zeros(2, 3))
