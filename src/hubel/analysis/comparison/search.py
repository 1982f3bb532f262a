"""A hyperparameter search with Optuna around the best recipe. It never uses the test split."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import optuna

from hubel.analysis.comparison.result import Comparison, MethodResult
from hubel.analysis.comparison.runner import report_failure, score_model
from hubel.analysis.comparison.split import ComparisonSplit
from hubel.config.comparison import SEARCH_NAME
from hubel.config.effort import EFFORT_PRESETS
from hubel.config.hyperparameters import BACKBONE_STRIDE
from hubel.config.recipe import Recipe
from hubel.core.dataset import Dataset
from hubel.core.modality import require_spatial
from hubel.errors import DataError
from hubel.inference.model import Model
from hubel.training.context import Deadline, RunContext
from hubel.training.pipeline import TrainingResult, train_prepared
from hubel.training.preparation import prepare_run
from hubel.training.validation import split_samples
from hubel.utils.logging import logger

# The objective adds some loss to the error, which is too coarse on a few hundred images.
LOSS_WEIGHT = 0.1
# The learning rate is searched within this factor of the initial one.
LEARNING_RATE_RANGE = 4
DEFAULT_LEARNING_RATE = 2e-4
MAX_TRIAL_COUNT = 500


def search_recipe(
    comparison: Comparison, split: ComparisonSplit, default_recipe: Recipe, seconds: float
) -> None:
    """Search for a better recipe, and add it, its result and the trials to `comparison`.

    Args:
        comparison: The search starts from its network with the best validation accuracy.
        split: The split of `comparison`.
        default_recipe: The start if `comparison` has no network.
        seconds: The time limit. The initial recipe is always trained in full.

    Raises:
        DataError: If there are too few distinct images for a validation split.
    """
    networks = [result for result in comparison.ranked if result.recipe]
    best = max(
        networks, key=lambda result: (result.validation_accuracy, -result.seconds), default=None
    )
    recipe = (best.recipe if best else None) or default_recipe
    recipe = Recipe.create(**recipe.model_dump(exclude_unset=True, exclude={"time"}))
    logger.info(f"Searching around {best.name if best else 'the default recipe'}.")
    start_time = time.perf_counter()
    search = _RecipeSearch(comparison, split.train, recipe, Deadline(seconds))
    try:
        with _silence_optuna():
            search.run_trials()
    finally:
        # After an interrupt, the best model so far is still scored.
        if search.best_model:
            elapsed = time.perf_counter() - start_time
            comparison.results.append(score_model(SEARCH_NAME, search.best_model, elapsed, split))
    if not search.best_model:
        comparison.results.append(MethodResult(SEARCH_NAME, error="No trial finished."))


@contextmanager
def _silence_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


class _RecipeSearch:
    """Records each trial and the best recipe in `comparison`, and keeps the `best_model`."""

    def __init__(
        self, comparison: Comparison, dataset: Dataset, recipe: Recipe, deadline: Deadline
    ) -> None:
        self.best_model: Model | None = None
        self._best_objective = float("inf")
        self._comparison = comparison
        self._recipe = recipe
        self._deadline = deadline
        self._is_out_of_time = False

        # All trials share one validation split, although each would group the images differently.
        prepared = prepare_run(dataset, recipe)
        validation_indices = set(split_samples(prepared).folds[0].validation_indices.tolist())
        if not validation_indices:
            raise DataError("There are too few distinct images for a validation split. Add more.")
        samples = [
            sample._replace(split="valid" if index in validation_indices else "train")
            for index, sample in enumerate(prepared.data.decoded.samples)
        ]
        self._dataset = replace(dataset, samples=samples)
        self._plan = prepared.model.plan
        self._refits_on_validation = prepared.refits_on_validation

    def run_trials(self) -> None:
        sampler = optuna.samplers.TPESampler(seed=self._recipe.seed, n_startup_trials=4)
        study = optuna.create_study(sampler=sampler)
        # The initial recipe has no deadline, so that there is always a baseline.
        objectives = {"{}": self._evaluate_changes({}, Deadline())}
        for _ in range(MAX_TRIAL_COUNT - 1):
            if self._is_out_of_time or self._deadline.get_remaining_seconds() <= 0:
                break
            trial = study.ask()
            changes = self._suggest_changes(trial)
            if (key := str(changes)) not in objectives:
                objectives[key] = self._evaluate_changes(changes, self._deadline)
            if objectives[key] is None:
                study.tell(trial, state=optuna.trial.TrialState.FAIL)
            else:
                study.tell(trial, objectives[key])

    def _evaluate_changes(self, changes: dict[str, Any], deadline: Deadline) -> float | None:
        """Train the recipe with `changes`, and return its objective, or None if it has none."""
        recipe = Recipe.create(self._recipe, **changes)
        trial_recipe = Recipe.create(recipe, learn_from_valid=self._refits_on_validation)
        context = RunContext(deadline=deadline)
        try:
            result = train_prepared(prepare_run(self._dataset, trial_recipe, context), context)
        except Exception as exception:  # For example, a larger size may run out of memory.
            report_failure("A trial", exception)
            return None
        if recipe.epochs and _is_truncated(result):
            # The score of a shortened run would not be that of its recipe.
            self._is_out_of_time = not deadline.is_unlimited
            return None
        error, loss = result.best_candidate.validation_error, result.best_candidate.validation_loss
        trials = self._comparison.trials
        trials.append({"changes": changes, "error": error, "loss": loss})
        logger.info(f"Trial {len(trials)}: {error:.1%} validation error.")
        objective = error + LOSS_WEIGHT * loss
        if not self.best_model or objective < self._best_objective:
            self.best_model = result.model
            self._best_objective = objective
            self._comparison.recipe = recipe
        return objective

    def _suggest_changes(self, trial: optuna.Trial) -> dict[str, Any]:
        """Sizes and depths take few values, so that most trials find their features cached."""
        plan, trainer = self._plan, self._plan.trainer
        height, width, _ = plan.preprocessor.shape
        size = round((height * width) ** 0.5)
        is_small = plan.is_scratch and size < 4 * BACKBONE_STRIDE
        size_step = max(size // 4, 1) if is_small else BACKBONE_STRIDE
        size += size_step * trial.suggest_int("size", -1, 1)
        changes: dict[str, Any] = {"size": min(max(size, 8), 1024)}
        if trainer and plan.mode.trains_head:
            epoch_factor = 2 ** trial.suggest_float("epochs", -1, 1)
            changes["epochs"] = max(round(trainer.epochs * epoch_factor), 1)
        else:
            changes["depth"] = trial.suggest_float("depth", 0, 0.75, step=0.25)
            if not changes["depth"]:
                return changes
            default_epochs = EFFORT_PRESETS["default"].fine_tuning_epochs
            changes["epochs"] = trainer.epochs if trainer else default_epochs
        learning_rate = trainer.learning_rate if trainer else DEFAULT_LEARNING_RATE
        learning_rate *= LEARNING_RATE_RANGE ** trial.suggest_float("rate", -1, 1)
        strength = trial.suggest_float("augmentation", 0, 2, step=0.5)
        modality = require_spatial(self._dataset.modality, "--search")
        augmentation = modality.base_augmentation.scale_magnitudes(strength)
        return changes | {
            "learning_rate": float(f"{learning_rate:.2g}"),
            "rotation": augmentation.rotation_degrees,
            "scale": augmentation.scale,
            "crop": augmentation.translation,
            "light": augmentation.brightness,
        }


def _is_truncated(result: TrainingResult) -> bool:
    """Return whether training ended before its last epoch, other than by early stopping."""
    trainer = result.best_candidate.prepared.model.plan.trainer
    states = [candidate.results[0].trainer_state for candidate in result.candidates]
    epoch_count = max((state.loss_history[-1].epoch for state in states if state), default=0)
    return bool(trainer and epoch_count < trainer.epochs and not trainer.early_stopping_patience)
