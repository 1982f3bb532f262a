"""`hubel attack`: a model's accuracy under adversarial attacks and common corruptions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from hubel.analysis.robustness import attacks
from hubel.analysis.robustness.adapter import ModelAdapter, predict_images
from hubel.analysis.robustness.corruptions import CORRUPTIONS
from hubel.analysis.robustness.result import AttackResult, RobustnessResult
from hubel.config.attack import RANDOM_TARGET, AttackConfig
from hubel.core.capabilities import Capability
from hubel.core.class_names import get_class_key
from hubel.core.dataset import Dataset
from hubel.core.types import BoolArray, PixelArray
from hubel.data.decoding import decode_samples
from hubel.data.loading import log_skipped
from hubel.errors import DataError
from hubel.inference.model import Model, Prediction
from hubel.nn.perturbations import MAX_PIXEL_VALUE, PerturbationBudget
from hubel.runtime.random_state import fork_generators
from hubel.tasks.metrics import compute_wilson_interval
from hubel.utils.logging import format_count, format_list, logger
from hubel.utils.progress import track_progress

# An accuracy curve is measured at these multiples of epsilon, besides 0 and 1.
CURVE_FACTORS = (0.25, 0.5, 2)
# The control: random noise with the attacks' budget.
NOISE_METHOD = "noise"


def attack_model(
    model: Model, dataset: Dataset, config: AttackConfig, transfer_model: Model | None = None
) -> RobustnessResult:
    """Attack a random subset of `dataset`. All scores come from `Model.predict` on 8-bit images.

    Args:
        model: An image classifier.
        dataset: Labeled images.
        config: The attacks and their budget.
        transfer_model: A second classifier, which is scored on the same adversarial examples.

    Returns:
        The scores and the adversarial examples.

    Raises:
        UsageError: If the model does not support attacks, or lacks the class `config.target`.
        DataError: If none of the selected images is readable.
        ModelError: If a model's output is NaN or infinite.
    """
    adapter = ModelAdapter(model, Capability.ATTACK)
    _, height, width = adapter.input_shape
    budget = PerturbationBudget(config.norm, config.get_epsilon(3 * height * width))
    context = adapter.device_context
    with fork_generators(config.seed, context.device), context.enforce_precision():
        evaluator = _RobustnessEvaluator(adapter, dataset, config, transfer_model)
        results: dict[str, AttackResult] = {
            method: evaluator.evaluate_attack(method, budget) for method in config.methods
        }
        control = evaluator.evaluate_attack(NOISE_METHOD, budget)
    return RobustnessResult(
        config=config,
        epsilon=budget.epsilon,
        clean_accuracy=evaluator.clean_accuracy,
        attacks=results,
        control=control,
        corruptions=evaluator.evaluate_corruptions() if config.damage else {},
        samples=evaluator.samples,
        labels=evaluator.labels,
        images=evaluator.canvases,
        predictions=evaluator.predictions,
        transfer_clean_accuracy=(
            evaluator.compute_accuracy(transfer_model, evaluator.canvases)
            if transfer_model
            else None
        ),
    )


class _RobustnessEvaluator:
    """Holds the selected images with their clean predictions, and scores perturbed versions."""

    def __init__(
        self,
        adapter: ModelAdapter,
        dataset: Dataset,
        config: AttackConfig,
        transfer_model: Model | None,
    ) -> None:
        self.adapter = adapter
        self.model = adapter.model
        self.config = config
        self.transfer_model = transfer_model

        rng = np.random.default_rng(config.seed)
        indices = np.sort(rng.permutation(len(dataset.samples))[: config.sample_count])
        decoded = decode_samples([dataset.samples[i] for i in indices], adapter.canvas_preprocessor)
        log_skipped(dataset.skipped + decoded.skipped, dataset.modality.noun)
        if not decoded.samples:
            raise DataError(f"None of the images in {dataset.name} could be read.")
        self.model.check_train_overlap(decoded.digests, decoded.fingerprints)

        self.samples = decoded.samples
        self.canvases = decoded.arrays[range(len(decoded.arrays))]
        self.predictions = predict_images(self.model, self.canvases)
        self.labels = self._get_reference_labels()
        self.is_clean_correct = _match_labels(self.predictions, self.labels)
        self.clean_accuracy = float(self.is_clean_correct.mean())
        self.goal = self._create_goal(rng)

    def evaluate_attack(self, method: str, budget: PerturbationBudget) -> AttackResult:
        """Run one attack, and repeat it with other budgets if `config.curves` is set."""
        result = self._run_attack(method, budget)
        if self.config.curves and method != "szegedy":
            epsilons = [factor * budget.epsilon for factor in CURVE_FACTORS]
            if budget.norm == "linf":
                epsilons = [round(value * MAX_PIXEL_VALUE) / MAX_PIXEL_VALUE for value in epsilons]
            accuracies = {0.0: self.clean_accuracy, budget.epsilon: result.scores["accuracy"]}
            for epsilon in sorted(set(epsilons) - set(accuracies)):
                point = self._run_attack(method, PerturbationBudget(budget.norm, epsilon))
                accuracies[epsilon] = point.scores["accuracy"]
            result.scores["curve"] = [
                {"epsilon": epsilon, "accuracy": accuracy}
                for epsilon, accuracy in sorted(accuracies.items())
            ]
        return result

    def evaluate_corruptions(self) -> dict[str, dict[str, Any]]:
        """Return the accuracy at each severity of each corruption, and its mean."""
        scores = {}
        with track_progress("Applying corruptions", 3 * len(CORRUPTIONS)) as advance:
            for name, corruption in CORRUPTIONS.items():
                curve = []
                for severity in corruption.severities:
                    images = corruption.corrupt_images(self.canvases, severity, self.config.seed)
                    accuracy = self.compute_accuracy(self.model, images)
                    curve.append({"strength": severity, "accuracy": accuracy})
                    advance(1)
                mean_accuracy = _compute_mean([point["accuracy"] for point in curve])
                scores[name] = {"accuracy": mean_accuracy, "unit": corruption.unit, "curve": curve}
        return scores

    def compute_accuracy(self, model: Model, canvases: PixelArray) -> float:
        """Return the fraction of `canvases` for which `model` predicts the reference label."""
        return float(_match_labels(predict_images(model, canvases), self.labels).mean())

    def _get_reference_labels(self) -> list[str]:
        labels = [sample.labels[0] for sample in self.samples]
        known_keys = set(map(get_class_key, self.model.classes))
        unknown = sorted({label for label in labels if get_class_key(label) not in known_keys})
        if 2 * len(unknown) > len(set(labels)):
            logger.warning(
                "The model lacks most of these classes, so its own predictions are used as labels."
            )
            return _get_top_labels(self.predictions)
        if unknown:
            logger.warning(
                f"The model has no class {format_list(unknown)}, so those images count as mistakes."
            )
        return labels

    def _create_goal(self, rng: np.random.Generator) -> attacks.AttackGoal:
        target, class_count = self.config.target, len(self.model.classes)
        predicted_labels = [prediction.top[0].label for prediction in self.predictions]
        indices = np.array(list(map(self.model.classes.index, predicted_labels)))
        if target == RANDOM_TARGET and RANDOM_TARGET not in self.model.classes:
            indices = (indices + rng.integers(1, class_count, len(indices))) % class_count
        elif target:
            [[target_index]] = self.adapter.task.get_class_indices([[target]])
            indices[:] = target_index
        return attacks.AttackGoal(self.adapter.device_context.transfer(indices), target is not None)

    def _run_attack(self, method: str, budget: PerturbationBudget) -> AttackResult:
        adapter, is_targeted = self.adapter, self.goal.is_targeted
        goal_labels = [self.model.classes[index] for index in self.goal.class_indices.tolist()]
        is_attacked = self.is_clean_correct
        if is_targeted:
            is_attacked = is_attacked & np.not_equal(goal_labels, _get_top_labels(self.predictions))
        indices = np.flatnonzero(is_attacked)
        canvases = self.canvases.copy()
        if len(indices):
            goal = self.goal.select_images(adapter.device_context.transfer(indices))
            images = self._perturb_images(
                method, adapter.crop_images(canvases[indices]), goal, budget
            )
            canvases[indices] = adapter.paste_images(images, canvases[indices])

        predictions = predict_images(self.model, canvases)
        is_correct = _match_labels(predictions, self.labels)
        meets_goal = _match_labels(predictions, goal_labels) if is_targeted else ~is_correct
        fooled_indices = np.flatnonzero(is_attacked & meets_goal)
        perturbations = (
            adapter.crop_images(canvases[[index]]) - adapter.crop_images(self.canvases[[index]])
            for index in fooled_indices
        )
        scores = {
            "accuracy": float(is_correct.mean()),
            "interval": compute_wilson_interval(int(is_correct.sum()), len(is_correct)),
            "success": len(fooled_indices) / len(indices) if len(indices) else None,
            "distortion": _compute_mean([x.square().mean().sqrt().item() for x in perturbations]),
            "unfamiliar": _compute_mean([predictions[i].unfamiliar for i in fooled_indices]),
        }
        if self.transfer_model:
            scores["transfer_accuracy"] = self.compute_accuracy(self.transfer_model, canvases)
        return AttackResult(
            scores=scores, images=canvases, predictions=predictions, fooled_indices=fooled_indices
        )

    def _perturb_images(
        self, method: str, images: Tensor, goal: attacks.AttackGoal, budget: PerturbationBudget
    ) -> Tensor:
        adapter = self.adapter
        if method == NOISE_METHOD:
            return attacks.perturb_along(images, adapter.sample_noise(images) - 0.5, budget)
        if method == "fgsm":
            return attacks.run_fgsm_attack(adapter, images, goal, budget)
        with track_progress(f"{method} on {format_count(len(images), 'image')}", 1) as advance:
            if method == "szegedy":
                return attacks.run_szegedy_attack(adapter, images, goal, advance)
            # An example that barely fools one model is unlikely to transfer, so take every step.
            stop_margin = math.inf if self.transfer_model else attacks.SUCCESS_MARGIN
            attack = attacks.PgdAttack(adapter, images, goal, budget, stop_margin, advance)
            return attack.find_examples(self.config.steps, self.config.restarts)


def _get_top_labels(predictions: Sequence[Prediction]) -> list[str]:
    return [prediction.top[0].label for prediction in predictions]


def _match_labels(predictions: Sequence[Prediction], labels: Sequence[str]) -> BoolArray:
    pairs = zip(_get_top_labels(predictions), labels, strict=True)
    return np.array(
        [get_class_key(predicted) == get_class_key(label) for predicted, label in pairs]
    )


def _compute_mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None
