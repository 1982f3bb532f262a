"""`Strategy`: one way to fit a model to the folds of a dataset."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from hubel import ranks
from hubel.core.types import FloatArray
from hubel.data.splitting import Fold
from hubel.training.candidate import Candidate, FoldResult, score_outputs
from hubel.training.context import RunContext
from hubel.training.prepared import PreparedRun


class Strategy(ABC):
    """Fits one model for each fold, and on request another on all samples.

    Attributes:
        prepared: The data and the initial model. If the loss overflows in bfloat16, it is replaced
            by a float32 copy, which all later fits and the final model use.
        folds: The training and validation samples of each fold.
        context: The deadline, the directory for checkpoints, and the callbacks.
    """

    def __init__(self, prepared: PreparedRun, folds: Sequence[Fold], context: RunContext) -> None:
        self.prepared, self.folds, self.context = prepared, folds, context

    @property
    @abstractmethod
    def name(self) -> str:
        """The candidate's name in `model.json`, and in the names of checkpoints and logs."""

    @property
    @abstractmethod
    def description(self) -> str:
        """The candidate's name in messages and reports."""

    @abstractmethod
    def fit_fold(self, fold_index: int) -> FoldResult:
        """Fit a model to the training samples of `folds[fold_index]`."""

    @abstractmethod
    def refit_model(self, candidate: Candidate) -> FoldResult:
        """Fit the model of this strategy's `candidate` to all samples."""

    def fit_candidates(self) -> list[Candidate]:
        """Return this strategy's candidate, and any alternatives that it compares with."""
        return [self.fit_candidate()]

    def fit_candidate(self) -> Candidate:
        """Fit and score all folds."""
        return self.score_results([self.fit_fold(index) for index in range(len(self.folds))])

    def score_results(self, results: list[FoldResult]) -> Candidate:
        """Score each of `results` on its fold's validation samples. This is a collective."""
        task, all_targets = self.prepared.data.task, self.prepared.data.targets
        indices = np.concatenate([fold.validation_indices for fold in self.folds])
        outputs: FloatArray = np.empty((0, task.output_count), np.float32)
        error = loss = 0.0
        if len(indices):
            outputs = np.concatenate(
                [
                    result.head.compute_outputs(fold.validation_indices)
                    for result, fold in zip(results, self.folds, strict=True)
                ]
            )
            error, loss = score_outputs(task, outputs, all_targets[indices])
        # Rounding may differ between ranks, which must all select the same candidate.
        error, loss = ranks.broadcast_value((error, loss))
        return Candidate(
            strategy=self,
            results=results,
            validation_indices=indices,
            validation_outputs=outputs,
            validation_error=error,
            validation_loss=loss,
        )
