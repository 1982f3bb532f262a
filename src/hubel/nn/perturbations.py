"""Projected gradient descent (PGD) on images, for adversarial attacks and adversarial training."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from hubel.config.attack import Norm

# Maps images in 0..1 to logits.
Classifier = Callable[[Tensor], Tensor]

MAX_PIXEL_VALUE = 255
# Step sizes are multiples of epsilon. Training takes one step from a random start (Wong et al.,
# 2020), and early stopping evaluates a stronger attack.
_TRAINING_STEP_SIZE = 1.25
_EVALUATION_STEP_SIZE = 0.3
_EVALUATION_STEP_COUNT = 7
_FOOLING_STEP_COUNT = 4


class PerturbationBudget(NamedTuple):
    """The ball of radius `epsilon` in `norm` within which an image in 0..1 may change."""

    norm: Norm
    epsilon: float

    def scale_noise(self, noise: Tensor) -> Tensor:
        """Map `noise`, which is uniform in 0..1, to a random perturbation within the budget."""
        direction = 2 * noise - 1
        if self.norm == "l2":
            direction = self.normalize_gradient(direction) / 2
        return self.epsilon * direction

    def normalize_gradient(self, gradient: Tensor) -> Tensor:
        """Return the direction of steepest ascent with a norm of 1."""
        if self.norm == "linf":
            return gradient.sign()
        return gradient / (_compute_l2_norms(gradient) + 1e-30)

    def project_perturbation(self, perturbation: Tensor, images: Tensor) -> Tensor:
        """Project `perturbation` onto the budget, and keep `images + perturbation` in 0..1."""
        if self.norm == "linf":
            perturbation = perturbation.clamp(-self.epsilon, self.epsilon)
        else:
            scale = (self.epsilon / _compute_l2_norms(perturbation)).clamp(max=1)
            perturbation = perturbation * scale
        return (images + perturbation).clamp(0, 1) - images

    def quantize_perturbation(self, perturbation: Tensor) -> Tensor:
        """Return the nearest perturbation within the budget that an 8-bit image can store."""
        levels = perturbation * MAX_PIXEL_VALUE
        max_norm = self.epsilon * MAX_PIXEL_VALUE
        if self.norm == "linf":
            max_level = int(max_norm + 1e-4)
            return levels.round().clamp(-max_level, max_level) / MAX_PIXEL_VALUE
        # Rounding can increase the L2 norm. Shrink until it fits, or else round toward zero.
        for _ in range(8):
            levels = levels * torch.where(_compute_l2_norms(levels.round()) > max_norm, 0.96, 1)
        is_within_budget = _compute_l2_norms(levels.round()) <= max_norm
        return torch.where(is_within_budget, levels.round(), levels.trunc()) / MAX_PIXEL_VALUE


class PgdStep(NamedTuple):
    """The ascent direction for one iteration of `run_pgd`.

    Attributes:
        gradient: The gradient of the objective, with one row per image that continues.
        is_active: Which of the current images continue, or None for all of them.
    """

    gradient: Tensor
    is_active: Tensor | None = None


def run_pgd(
    images: Tensor,
    compute_step: Callable[[Tensor], PgdStep],
    budget: PerturbationBudget,
    noise: Tensor,
    *,
    step_count: int,
    step_size: float,
) -> Tensor:
    """Maximize an objective by projected gradient steps from a random start (Madry et al., 2018).

    Args:
        images: A batch in 0..1.
        compute_step: Evaluates the current perturbation, and may drop images that are finished.
        budget: The set of allowed perturbations.
        noise: Uniform values in 0..1 that select the start, in the shape of `images`.
        step_count: The maximum number of steps.
        step_size: The length of a step, in the norm of `budget`.

    Returns:
        The final perturbation of each image that was not dropped.
    """
    perturbation = budget.project_perturbation(budget.scale_noise(noise), images)
    for _ in range(step_count):
        gradient, is_active = compute_step(perturbation)
        if is_active is not None:
            images = images[is_active]
            perturbation = perturbation[is_active]
            if not len(images):
                break
        perturbation = perturbation + step_size * budget.normalize_gradient(gradient)
        perturbation = budget.project_perturbation(perturbation, images)
    return perturbation


def sample_uniform_noise(images: Tensor, count: int, is_grayscale: bool) -> Tensor:
    """Return `count` RGB noise images in 0..1, with the size and device of `images`.

    With `is_grayscale` the channels are equal, because averaging them would cancel the noise.
    """
    noise = torch.rand(count, 1 if is_grayscale else 3, *images.shape[2:], device=images.device)
    return noise.expand(-1, 3, -1, -1)


def compute_log_odds(logits: Tensor, class_indices: Tensor) -> Tensor:
    """Return the log-odds of each row's class. Unlike a probability, they never saturate."""
    other_logits = logits.scatter(1, class_indices[:, None], -torch.inf)
    return logits.gather(1, class_indices[:, None])[:, 0] - other_logits.logsumexp(1)


def compute_input_gradient(images: Tensor, objective: Callable[[Tensor], Tensor]) -> Tensor:
    """Return the gradient of `objective(images).sum()`, without computing weight gradients."""
    with torch.enable_grad():
        images = images.detach().requires_grad_()
        [gradient] = torch.autograd.grad(objective(images).sum(), images)
    return gradient


def create_adversarial_examples(
    classify: Classifier,
    images: Tensor,
    targets: Tensor,
    epsilon: float,
    noise: Tensor,
    *,
    is_evaluation: bool,
) -> Tensor:
    """Return `images` with L-infinity perturbations that lower the odds of their true classes.

    Args:
        classify: The network under training.
        images: A batch in 0..1.
        targets: The class index of each image.
        epsilon: The maximum change of a pixel value.
        noise: From `sample_uniform_noise`, for the random start.
        is_evaluation: Whether to run the multi-step attack rather than a single step.
    """
    return _maximize_objective(
        images,
        lambda x: -compute_log_odds(classify(x), targets),
        epsilon,
        noise,
        step_count=_EVALUATION_STEP_COUNT if is_evaluation else 1,
        relative_step_size=_EVALUATION_STEP_SIZE if is_evaluation else _TRAINING_STEP_SIZE,
    )


def create_fooling_images(
    classify: Classifier, reference: Tensor, count: int, class_count: int
) -> Tensor:
    """Return `count` noise images like `reference`, each optimized toward a random class."""
    targets = torch.randint(class_count, (count,), device=reference.device)
    images = create_noise_images(count, reference)
    return _maximize_objective(
        images,
        lambda x: compute_log_odds(classify(x), targets),
        epsilon=0.5 * float(torch.rand(())),
        noise=torch.full_like(images, 0.5),  # The center of the budget.
        step_count=_FOOLING_STEP_COUNT,
        relative_step_size=1 / _FOOLING_STEP_COUNT,
    )


def create_noise_images(count: int, reference: Tensor) -> Tensor:
    """Return `count` noise images like `reference`, with random scale, brightness and contrast."""
    channels, height, width = reference.shape[1:]
    scale = 2 ** (-3 * float(torch.rand(())))
    coarse_size = max(round(height * scale), 2), max(round(width * scale), 2)
    coarse_noise = torch.rand(count, channels, *coarse_size, device=reference.device) - 0.5
    brightness, contrast = torch.rand(2, count, 1, 1, 1, device=reference.device)
    noise: Tensor = functional.interpolate(coarse_noise, (height, width), mode="bilinear")
    return torch.clamp(brightness + 2 * contrast * noise, 0, 1)


def compute_overconfidence(logits: Tensor) -> Tensor:
    """Return the KL divergence from the uniform distribution to each row's softmax."""
    return -logits.log_softmax(1).mean(1) - math.log(logits.shape[1])


def _maximize_objective(
    images: Tensor,
    objective: Callable[[Tensor], Tensor],
    epsilon: float,
    noise: Tensor,
    *,
    step_count: int,
    relative_step_size: float,
) -> Tensor:
    return images + run_pgd(
        images,
        lambda perturbation: PgdStep(compute_input_gradient(images + perturbation, objective)),
        PerturbationBudget("linf", epsilon),
        noise,
        step_count=step_count,
        step_size=relative_step_size * epsilon,
    )


def _compute_l2_norms(images: Tensor) -> Tensor:
    norms: Tensor = torch.linalg.vector_norm(images, dim=(1, 2, 3), keepdim=True)
    return norms
