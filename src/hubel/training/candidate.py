"""What a strategy produces: a `FoldResult` for each fold, which together form a `Candidate`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol, Self

from hubel.core.task import Calibration, Task
from hubel.core.types import FloatArray, IndexArray, Targets
from hubel.data.array_store import ArrayStore
from hubel.data.splitting import Fold
from hubel.nn.heads import Head
from hubel.nn.network import Network
from hubel.training.loop.state import TrainerState
from hubel.training.prepared import PreparedRun, TrainingData
from hubel.training.strategies.ridge import RidgeSolution

if TYPE_CHECKING:
    from hubel.training.strategies.base import Strategy


class FittedHead(Protocol):
    """A head that computes outputs from stored features, however it was fitted."""

    def compute_outputs(self, indices: IndexArray) -> FloatArray:
        """Return the uncalibrated outputs for the samples at `indices`."""

    def compute_training_outputs(self) -> tuple[IndexArray, FloatArray]:
        """Return a subset of the training indices and their outputs, leave-one-out if possible."""

    def copy_weights(self, head: Head, calibration: Calibration) -> None:
        """Set the weights of `head` so that it returns the calibrated outputs."""


@dataclass(frozen=True, kw_only=True)
class FoldResult:
    """A model that was fitted to the training samples of one fold.

    Attributes:
        network: The network. Its own head is only valid after `head.copy_weights`.
        features: Its pooled features, with one row for each sample of the dataset.
        head: The fitted head.
        sampled_indices: The training samples whose `features` were computed, or None for all.
        trainer_state: The final state of gradient descent, if it was used.
        visualizations: The `filters` and `reconstructions` of self-supervised pretraining.
    """

    network: Network
    features: ArrayStore
    head: FittedHead
    sampled_indices: IndexArray | None = None
    trainer_state: TrainerState | None = None
    visualizations: dict[str, FloatArray] = field(default_factory=dict)

    @property
    def ridge_solution(self) -> RidgeSolution:
        """The head, for a strategy that solves it in closed form."""
        assert isinstance(self.head, RidgeSolution), "the head was not solved in closed form"
        return self.head

    def compute_training_outputs(self, data: TrainingData) -> tuple[IndexArray, FloatArray]:
        """Return the head's training outputs, without suggested labels unless all are such."""
        indices, outputs = self.head.compute_training_outputs()
        is_scored = ~data.is_suggestion[indices]
        return (indices[is_scored], outputs[is_scored]) if is_scored.any() else (indices, outputs)

    def fit_calibration(self, data: TrainingData) -> Calibration:
        """Fit a calibration to the head's outputs for its own training samples."""
        indices, outputs = self.compute_training_outputs(data)
        return data.task.fit_calibration(outputs, data.targets[indices])


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """One strategy's models for all folds, with their validation score.

    Attributes:
        strategy: The strategy, which can refit the model on all samples.
        results: The model of each fold.
        validation_indices: The validation samples of all folds. It may be empty.
        validation_outputs: Their outputs, each from the model that was not trained on it.
        validation_error: The task's error in 0..1, which ranks the candidates.
        validation_loss: The task's loss, which breaks ties.
        members: The candidates that an ensemble combines.
    """

    strategy: "Strategy"
    results: list[FoldResult]
    validation_indices: IndexArray
    validation_outputs: FloatArray
    validation_error: float
    validation_loss: float
    members: Sequence["Candidate"] = ()

    @property
    def name(self) -> str:
        """The name in `model.json`."""
        return self.strategy.name

    @property
    def description(self) -> str:
        """The name in messages and reports."""
        return self.strategy.description

    @property
    def prepared(self) -> PreparedRun:
        """The data and the initial model."""
        return self.strategy.prepared

    @property
    def folds(self) -> Sequence[Fold]:
        """The fold of each of `results`."""
        return self.strategy.folds

    def select_validation_rows(self, rows: IndexArray) -> Self:
        """Return a copy that is scored on only these `rows` of `validation_indices`."""
        data = self.prepared.data
        indices, outputs = self.validation_indices[rows], self.validation_outputs[rows]
        error, loss = score_outputs(data.task, outputs, data.targets[indices])
        return replace(
            self,
            validation_indices=indices,
            validation_outputs=outputs,
            validation_error=error,
            validation_loss=loss,
        )


def score_outputs(task: Task, outputs: FloatArray, targets: Targets) -> tuple[float, float]:
    """Return the error and the loss of a head's `outputs`, calibrated on these same samples."""
    predictions = task.calibrate_outputs(outputs, targets)
    error = task.fit_decision_rule(predictions, targets).compute_error(predictions, targets)
    return round(error, 6), task.compute_loss(predictions, targets)
