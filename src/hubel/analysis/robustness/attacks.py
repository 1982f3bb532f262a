"""Gradient attacks: FGSM, PGD and Szegedy's L-BFGS attack. Their results are valid 8-bit images."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn import functional

from hubel.analysis.robustness.adapter import ModelAdapter
from hubel.core.types import FloatArray
from hubel.nn.perturbations import (
    MAX_PIXEL_VALUE,
    PerturbationBudget,
    PgdStep,
    compute_log_odds,
    run_pgd,
)
from hubel.utils.threads import map_parallel

# The logit margin at which an attack has succeeded, whatever the batch size or precision.
SUCCESS_MARGIN = 0.25
# Szegedy's attack tries this many penalties, and up to three times as many until one succeeds.
PENALTY_COUNT = 3
LBFGS_STEP_COUNT = 10
# Under the initial penalty, a perturbation with this RMS costs one unit of loss.
INITIAL_PERTURBATION_RMS = 0.005


class AttackGoal(NamedTuple):
    """For each image, the class to reach if `is_targeted`, and otherwise the class to leave."""

    class_indices: Tensor
    is_targeted: bool

    def compute_objective(self, logits: Tensor) -> Tensor:
        """Return the smooth value that the attack maximizes for each image."""
        log_odds = compute_log_odds(logits, self.class_indices)
        return log_odds if self.is_targeted else -log_odds

    def compute_margins(self, logits: Tensor) -> Tensor:
        """Return a difference of logits that is positive where the goal is reached."""
        best_other = logits.scatter(1, self.class_indices[:, None], -torch.inf).amax(1)
        selected = logits.gather(1, self.class_indices[:, None])[:, 0]
        return selected - best_other if self.is_targeted else best_other - selected

    def select_images(self, indices: Tensor | slice) -> "AttackGoal":
        """Return the goal for the images at `indices`."""
        return self._replace(class_indices=self.class_indices[indices])


def compute_goal_gradients(
    adapter: ModelAdapter, images: Tensor, goal: AttackGoal
) -> tuple[Tensor, Tensor]:
    """Return the logits of `images`, and the gradient of the objective with respect to them."""

    def process_batch(batch: Tensor, class_indices: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            batch = batch.detach().requires_grad_()
            # `expand` lets a single-channel batch stay grayscale.
            logits = adapter(batch.expand(-1, 3, -1, -1))
            objective = AttackGoal(class_indices, goal.is_targeted).compute_objective(logits)
            [gradient] = torch.autograd.grad(objective.sum(), batch)
        return logits.detach(), gradient

    logits, gradient = adapter.map_batches(process_batch, images, goal.class_indices)
    return logits, gradient


def run_fgsm_attack(
    adapter: ModelAdapter, images: Tensor, goal: AttackGoal, budget: PerturbationBudget
) -> Tensor:
    """Return `images` after one gradient step of size epsilon (Goodfellow et al., 2015)."""
    _, gradient = compute_goal_gradients(adapter, images, goal)
    return perturb_along(images, gradient, budget)


def perturb_along(images: Tensor, direction: Tensor, budget: PerturbationBudget) -> Tensor:
    """Return `images` moved as far along `direction` as `budget` allows."""
    step = budget.epsilon * budget.normalize_gradient(direction)
    return images + budget.quantize_perturbation(budget.project_perturbation(step, images))


class PgdAttack:
    """Projected gradient descent from random starts (Madry et al., 2018).

    Args:
        adapter: The model.
        images: The clean images in 0..1.
        goal: The goal for each image.
        budget: The set of allowed perturbations.
        stop_margin: An image whose margin reaches this takes no further step.
        advance: Receives each increment of progress, which sum to 1.
    """

    def __init__(
        self,
        adapter: ModelAdapter,
        images: Tensor,
        goal: AttackGoal,
        budget: PerturbationBudget,
        stop_margin: float,
        advance: Callable[[float], None],
    ) -> None:
        self._adapter = adapter
        self._images = images
        self._goal = goal
        self._budget = budget
        self._stop_margin = stop_margin
        self._advance = advance
        self._best_images = images.clone()
        self._best_margins = torch.full((len(images),), -math.inf, device=images.device)

    def find_examples(self, step_count: int, restart_count: int) -> Tensor:
        """Return the version of each image with the highest margin over all steps and restarts."""
        self._progress_per_step = 1 / (step_count * restart_count)
        for _ in range(restart_count):
            self._active_indices = (self._best_margins < self._stop_margin).nonzero()[:, 0]
            if not len(self._active_indices):
                break
            self._is_first_step = True
            self._expects_successes = False
            images = self._images[self._active_indices]
            perturbation = run_pgd(
                images,
                self._compute_step,
                self._budget,
                self._adapter.sample_noise(images),
                step_count=step_count,
                step_size=self._budget.epsilon * max(2.5 / step_count, 0.1),
            )
            if len(self._active_indices):
                candidates = self._apply_perturbation(perturbation)
                self._record_candidates(candidates, self._adapter.predict_logits(candidates))
        return self._best_images

    def _compute_step(self, perturbation: Tensor) -> PgdStep:
        candidates = self._apply_perturbation(perturbation)
        if self._expects_successes:
            # A forward pass first saves the backward pass of each image that has succeeded.
            is_active = self._record_candidates(
                candidates, self._adapter.predict_logits(candidates)
            )
            remaining = candidates[is_active]
            gradient = self._compute_gradients(remaining)[1] if len(remaining) else remaining
        else:
            logits, gradient = self._compute_gradients(candidates)
            is_active = self._record_candidates(candidates, logits)
            gradient = gradient[is_active]
        # The first step fools most images, and a step that fools many is followed by another.
        is_converging = self._is_first_step or len(gradient) < len(candidates) / 2
        self._expects_successes = is_converging and self._stop_margin < math.inf
        self._is_first_step = False
        self._advance(self._progress_per_step)
        return PgdStep(gradient, is_active)

    def _apply_perturbation(self, perturbation: Tensor) -> Tensor:
        return self._images[self._active_indices] + self._budget.quantize_perturbation(perturbation)

    def _compute_gradients(self, candidates: Tensor) -> tuple[Tensor, Tensor]:
        goal = self._goal.select_images(self._active_indices)
        return compute_goal_gradients(self._adapter, candidates, goal)

    def _record_candidates(self, candidates: Tensor, logits: Tensor) -> Tensor:
        """Keep each improvement, deactivate finished images, and return which remain active."""
        indices = self._active_indices
        margins = self._goal.select_images(indices).compute_margins(logits)
        is_better = margins > self._best_margins[indices]
        self._best_images[indices[is_better]] = candidates[is_better]
        self._best_margins[indices[is_better]] = margins[is_better]
        is_active = margins < self._stop_margin
        self._active_indices = indices[is_active]
        return is_active


def run_szegedy_attack(
    adapter: ModelAdapter, images: Tensor, goal: AttackGoal, advance: Callable[[float], None]
) -> Tensor:
    """Return the nearest image that reaches `goal` (Szegedy et al., 2014), or else the original."""

    def attack_image(index: int) -> Tensor:
        selection = slice(index, index + 1)
        return _minimize_perturbation(adapter, images[selection], goal.select_images(selection))

    examples = []
    # The BLAS threads of L-BFGS would busy-wait on the cores that the network uses.
    with threadpool_limits(1, "blas"):
        for example in map_parallel(adapter.device_context, attack_image, range(len(images))):
            examples.append(example)
            advance(1 / len(images))
    return torch.cat(examples)


def _minimize_perturbation(adapter: ModelAdapter, image: Tensor, goal: AttackGoal) -> Tensor:
    """Minimize `penalty * |perturbation|^2 + loss`, for the largest penalty that succeeds."""
    best_image, best_distance = image, math.inf
    values = image.flatten().cpu().double().numpy()
    penalty = 1 / (image.numel() * INITIAL_PERTURBATION_RMS**2)
    successful_penalty, failed_penalty = 0.0, math.inf
    for trial_index in range(3 * PENALTY_COUNT):
        if trial_index >= PENALTY_COUNT and successful_penalty:
            break
        values = optimize.minimize(
            _compute_cost,
            values,
            args=(adapter, image, goal, penalty),
            method="L-BFGS-B",
            jac=True,
            bounds=optimize.Bounds(0, 1),
            options={"maxiter": LBFGS_STEP_COUNT, "maxfun": LBFGS_STEP_COUNT + 3, "maxcor": 5},
        ).x
        candidate = _unflatten_image(np.round(values * MAX_PIXEL_VALUE) / MAX_PIXEL_VALUE, image)
        if goal.compute_margins(adapter.predict_batch_logits(candidate)).item() >= SUCCESS_MARGIN:
            successful_penalty = penalty
            if (distance := (candidate - image).norm().item()) < best_distance:
                best_image, best_distance = candidate, distance
        else:
            failed_penalty = penalty
        penalty = _bisect_penalty(successful_penalty, failed_penalty)
    return best_image


def _compute_cost(
    values: FloatArray, adapter: ModelAdapter, image: Tensor, goal: AttackGoal, penalty: float
) -> tuple[float, FloatArray]:
    with torch.enable_grad():
        x = _unflatten_image(values, image).requires_grad_()
        # Aim one logit past the decision boundary, so that rounding to 8 bits does not undo it.
        loss = functional.softplus(1 - goal.compute_objective(adapter(x))).sum()
        cost = loss + penalty * (x - image).square().sum()
        [gradient] = torch.autograd.grad(cost, x)
    return cost.item(), gradient.flatten().cpu().double().numpy()


def _bisect_penalty(successful_penalty: float, failed_penalty: float) -> float:
    if not successful_penalty:
        return failed_penalty / 8
    if math.isinf(failed_penalty):
        return successful_penalty * 8
    return float((successful_penalty * failed_penalty) ** 0.5)


def _unflatten_image(values: FloatArray, reference: Tensor) -> Tensor:
    return torch.from_numpy(values).view(reference.shape).to(reference)
