"""`hubel fool`: unrecognizable images that get a confident prediction (Nguyen et al., 2015)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hubel.analysis.robustness.adapter import ModelAdapter, predict_images
from hubel.analysis.robustness.attacks import AttackGoal, compute_goal_gradients
from hubel.analysis.robustness.cppn import Cppn
from hubel.core.capabilities import Capability
from hubel.core.types import FloatArray, IndexArray, PixelArray
from hubel.inference.model import Model
from hubel.nn.perturbations import MAX_PIXEL_VALUE
from hubel.utils.progress import track_progress

# The search for a class stops at these log odds, which are a confidence of 99.9%.
TARGET_LOG_ODDS = 6.9
ASCENT_STEP_COUNT = 200
ASCENT_STEP_SIZE = 0.02
POPULATION_SIZE = 64
# By default an evolution evaluates as many images as `FLOP_BUDGET` allows, within these limits.
FLOP_BUDGET = 4e12
MIN_EVALUATION_COUNT = 1000
MAX_EVALUATION_COUNT = 60_000
# The cost of rendering a pixel and of the memory traffic for its activations, expressed in FLOPs.
FLOPS_PER_PIXEL = 30_000
# With more classes, gradient ascent takes a random subset, and an evolution returns its fittest.
MAX_CLASS_COUNT = 20


@dataclass(frozen=True)
class FoolingImage:
    """One result of `hubel.fool`.

    Attributes:
        method: `gradient`, `pixels` or `cppn`.
        label: The class that the image was optimized for.
        confidence: The probability that `Model.predict` gives that class for `pixels`.
        unfamiliar: Whether the model flags the image as out of distribution.
        pixels: The image, as 8-bit RGB.
    """

    method: str
    label: str
    confidence: float
    unfamiliar: bool
    pixels: PixelArray = field(repr=False)


class _Encoding(NamedTuple):
    """How genomes are created, mutated, and rendered as channels x height x width."""

    create_genome: Callable[[np.random.Generator], Any]
    mutate_genome: Callable[[Any, np.random.Generator], Any]
    render_genome: Callable[[Any], FloatArray]


def fool_model(
    model: Model,
    methods: Sequence[str],
    labels: Sequence[str],
    max_evaluations: int | None,
    seed: int,
) -> list[FoolingImage]:
    """Create a fooling image for each method and class.

    Args:
        model: An image classifier.
        methods: Any of `gradient`, `pixels` and `cppn`.
        labels: The classes to optimize for. If it is empty, up to `MAX_CLASS_COUNT` are used.
        max_evaluations: The number of images that each evolution may evaluate.
        seed: The seed of each method.

    Returns:
        The images, ordered by method and then by class.

    Raises:
        UsageError: If the model does not support fooling, or lacks one of `labels`.
        ModelError: If the model's output is NaN or infinite.
    """
    adapter = ModelAdapter(model, Capability.FOOLING)
    [requested_indices] = adapter.task.get_class_indices([labels])
    candidate_indices = np.array(requested_indices or range(len(model.classes)))
    max_class_count = len(labels) or MAX_CLASS_COUNT
    max_evaluations = max_evaluations or _get_default_evaluation_count(adapter)
    results = []
    for method in methods:
        rng = np.random.default_rng(seed)
        with track_progress(f"Creating fooling images ({method})", 1) as advance:
            if method == "gradient":
                class_indices = np.sort(rng.permutation(candidate_indices)[:max_class_count])
                images = _run_gradient_ascent(adapter, class_indices, rng, advance)
            else:
                encoding = _create_encoding(method, adapter.input_shape)
                fitness, elites = _run_map_elites(
                    adapter, encoding, candidate_indices, max_evaluations, rng, advance
                )
                ranking = sorted(fitness, key=lambda index: -fitness[index])
                class_indices = np.sort(ranking[:max_class_count])
                genomes = [elites[index] for index in class_indices.tolist()]
                images = _render_genomes(adapter, encoding, genomes)
        canvases = adapter.paste_images(images)
        predictions = predict_images(model, canvases)
        results += [
            FoolingImage(
                method=method,
                label=model.classes[index],
                confidence=float(prediction.probabilities[index]),
                unfamiliar=prediction.unfamiliar,
                pixels=pixels,
            )
            for index, pixels, prediction in zip(class_indices, canvases, predictions, strict=True)
        ]
    return results


def _get_default_evaluation_count(adapter: ModelAdapter) -> int:
    _, height, width = adapter.input_shape
    flops_per_image = adapter.count_flops() + FLOPS_PER_PIXEL * height * width
    return int(np.clip(FLOP_BUDGET / flops_per_image, MIN_EVALUATION_COUNT, MAX_EVALUATION_COUNT))


def _run_gradient_ascent(
    adapter: ModelAdapter,
    class_indices: IndexArray,
    rng: np.random.Generator,
    advance: Callable[[float], None],
) -> Tensor:
    """Ascend with momentum from gray noise, until each image reaches `TARGET_LOG_ODDS`."""
    noise = rng.uniform(3 / 8, 5 / 8, (len(class_indices), *adapter.input_shape))
    images = adapter.device_context.transfer(noise.astype(np.float32))
    goal = AttackGoal(adapter.device_context.transfer(class_indices), is_targeted=True)
    active_indices = torch.arange(len(images), device=images.device)
    velocity = torch.zeros_like(images)
    for _ in range(ASCENT_STEP_COUNT):
        active_goal = goal.select_images(active_indices)
        candidates = _quantize_images(images[active_indices])
        logits, gradient = compute_goal_gradients(adapter, candidates, active_goal)
        gradient = gradient / (gradient.abs().mean((1, 2, 3), keepdim=True) + 1e-30)
        is_active = active_goal.compute_objective(logits) < TARGET_LOG_ODDS
        active_indices = active_indices[is_active]
        if not len(active_indices):
            break
        velocity[active_indices] = velocity[active_indices].lerp(gradient[is_active], 0.3)
        step = ASCENT_STEP_SIZE * velocity[active_indices]
        images[active_indices] = (images[active_indices] + step).clamp(0, 1)
        advance(1 / ASCENT_STEP_COUNT)
    return images.expand(-1, 3, -1, -1)


def _run_map_elites(
    adapter: ModelAdapter,
    encoding: _Encoding,
    class_indices: IndexArray,
    max_evaluations: int,
    rng: np.random.Generator,
    advance: Callable[[float], None],
) -> tuple[dict[int, float], dict[int, Any]]:
    """Return the best log odds and genome by class index. Each genome competes in every class."""
    fitness = np.full(len(class_indices), -np.inf)
    population = [encoding.create_genome(rng) for _ in range(POPULATION_SIZE)]
    elites = [population[0]] * len(class_indices)
    for _ in range(max(max_evaluations // POPULATION_SIZE, 1)):
        logits = adapter.predict_logits(_render_genomes(adapter, encoding, population))
        log_probabilities = logits.cpu().double().log_softmax(1)[:, class_indices].numpy()
        log_odds = log_probabilities - np.log(-np.expm1(log_probabilities) + 1e-300)
        for column in np.flatnonzero(log_odds.max(0) > fitness):
            fitness[column] = log_odds[:, column].max()
            elites[column] = population[log_odds[:, column].argmax()]
        advance(POPULATION_SIZE / max_evaluations)
        if not len(unfinished := np.flatnonzero(fitness < TARGET_LOG_ODDS)):
            break
        # Most parents are the elites of unfinished classes. The rest add diversity.
        parents = np.where(
            rng.random(POPULATION_SIZE) < 0.8,
            rng.choice(unfinished, POPULATION_SIZE),
            rng.integers(len(class_indices), size=POPULATION_SIZE),
        )
        population = [encoding.mutate_genome(elites[parent], rng) for parent in parents]
    keys = class_indices.tolist()
    return dict(zip(keys, fitness.tolist(), strict=True)), dict(zip(keys, elites, strict=True))


def _create_encoding(method: str, shape: tuple[int, int, int]) -> _Encoding:
    if method == "cppn":
        return _Encoding(
            Cppn.create_random, Cppn.create_mutant, lambda cppn: cppn.render_image(*shape)
        )
    return _Encoding(lambda rng: rng.random(shape, np.float32), _mutate_pixels, lambda image: image)


def _mutate_pixels(image: FloatArray, rng: np.random.Generator) -> FloatArray:
    """Return a copy in which a random window has a color offset or sparse noise."""
    mutant = image.copy()
    _, image_height, image_width = image.shape
    side_fractions = 2 ** rng.uniform(-3.5, 0, 2)
    height, width = np.maximum(side_fractions * (image_height, image_width), 1).astype(int)
    top = rng.integers(image_height - height + 1)
    left = rng.integers(image_width - width + 1)
    window = mutant[:, top : top + height, left : left + width]
    if rng.random() < 0.5:
        window += rng.normal(0, 0.3, (len(window), 1, 1))
    else:
        noise = rng.normal(0, 0.5, window.shape)
        window += np.where(rng.random(window.shape) < 0.3, noise, 0)
    return mutant.clip(0, 1)


def _render_genomes(adapter: ModelAdapter, encoding: _Encoding, genomes: Sequence[Any]) -> Tensor:
    images = np.stack([encoding.render_genome(genome) for genome in genomes])
    return _quantize_images(adapter.device_context.transfer(images)).expand(-1, 3, -1, -1)


def _quantize_images(images: Tensor) -> Tensor:
    return (images * MAX_PIXEL_VALUE).round() / MAX_PIXEL_VALUE
