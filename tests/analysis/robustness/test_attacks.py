"""The attacks against what is known for a linear model."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import hubel
from hubel.nn.perturbations import PerturbationBudget

pytestmark = pytest.mark.xdist_group("robustness")


@given(st.sampled_from(["linf", "l2"]), st.floats(0.004, 0.9), st.integers(0, 99))
def test_quantized_perturbation_fits_the_budget_and_8_bits(norm, epsilon, seed):
    torch.manual_seed(seed)
    budget = PerturbationBudget(norm, epsilon)
    images = torch.randint(256, (4, 3, 9, 9)) / 255
    projected = budget.project_perturbation(torch.randn(4, 3, 9, 9), images)
    perturbation = budget.quantize_perturbation(projected)
    levels = (images + perturbation) * 255
    assert torch.allclose(levels, levels.round().clamp(0, 255), atol=1e-3)
    norms = perturbation.flatten(1).norm(torch.inf if norm == "linf" else 2, dim=1)
    assert norms.max() <= epsilon + 1e-6


@pytest.fixture(scope="module")
def linear(digits):
    """A linear classifier of 0 and 1, with each image's margin and its gradient."""
    is_binary = digits.labels < 2
    images, labels = digits.images[is_binary], digits.labels[is_binary]
    model = hubel.train((images, labels), layers=["linear"], epochs=5, **digits.recipe)
    images, labels = images[:40], labels[:40]
    x = torch.from_numpy(images / np.float32(255))[:, None].repeat(1, 3, 1, 1).requires_grad_()
    logits = model.network(x)
    margins = (logits[:, 1] - logits[:, 0]) * torch.from_numpy(2 * labels - 1)
    [gradient] = torch.autograd.grad(margins.sum(), x)
    return SimpleNamespace(
        model=model, data=(images, labels), x=x, margins=margins, gradient=gradient
    )


def compute_worst_case_accuracy(linear, epsilon):
    perturbation = (linear.x - epsilon * linear.gradient.sign()).clamp(0, 1) - linear.x
    margins = linear.margins + (linear.gradient * perturbation).sum((1, 2, 3))
    return (margins > 0).float().mean().item()


@pytest.fixture(scope="module")
def linear_result(linear):
    """The attacks with the budget under which half of the images can be misclassified."""
    epsilons = [level / 255 for level in range(1, 200)]
    epsilon = min(epsilons, key=lambda value: abs(compute_worst_case_accuracy(linear, value) - 0.5))
    return hubel.attack(linear.model, linear.data, epsilon=epsilon, damage=False).to_json()


@pytest.mark.parametrize("method", ["fgsm", "pgd"])
def test_attack_reaches_the_worst_case(linear, linear_result, method):
    expected = compute_worst_case_accuracy(linear, linear_result["epsilon"])
    assert linear_result["attacks"][method]["accuracy"] == pytest.approx(expected)


def test_random_noise_barely_lowers_the_accuracy(linear_result):
    assert linear_result["control"]["accuracy"] > 0.9


@pytest.mark.slow
def test_szegedy_distortion_is_close_to_the_distance_to_the_boundary(linear):
    result = hubel.attack(linear.model, linear.data, methods="szegedy", damage=False)
    # The RMS distance to the decision boundary, if pixels could leave 0..1.
    distances = linear.margins / linear.gradient.flatten(1).norm(dim=1)
    lower_bound = distances.mean().item() / 192**0.5
    scores = result.attacks["szegedy"].scores
    assert scores["success"] == 1
    assert lower_bound < scores["distortion"] < 1.8 * lower_bound


@pytest.mark.parametrize("options", [{"epsilon": 0.5, "restarts": 2}, {"norm": "l2", "epsilon": 4}])
def test_targeted_attack_reaches_its_class(digits, digit_model, options):
    result = hubel.attack(
        digit_model, digits.test, methods="pgd", target="3", count=30, damage=False, **options
    ).attacks["pgd"]
    predictions = digit_model.predict(list(result.images[result.fooled_indices]))
    assert result.scores["success"] > 0.9
    assert {prediction.label for prediction in predictions} == {"3"}
