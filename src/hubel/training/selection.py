"""Model selection: fits the candidates of a plan's strategy, and ranks them."""

from collections.abc import Sequence

import numpy as np

from hubel import ranks
from hubel.config.hyperparameters import requests_fine_tuning
from hubel.core.plan import TrainingMode
from hubel.core.types import IndexArray
from hubel.data.splitting import Fold
from hubel.training.candidate import Candidate
from hubel.training.context import DEFAULT_CONTEXT, RunContext
from hubel.training.evidence import is_significantly_better
from hubel.training.prepared import PreparedRun
from hubel.training.resolution import fit_tiled_candidates
from hubel.training.strategies.base import Strategy
from hubel.training.strategies.end_to_end import EndToEndStrategy, HeadTrainingStrategy
from hubel.training.strategies.ensemble import EnsembleStrategy
from hubel.training.strategies.fine_tuning import FineTuningStrategy
from hubel.training.strategies.linear_probe import LinearProbeStrategy
from hubel.training.strategies.memory_bank import MemoryBankStrategy

SELECTION_BLOCK_COUNT = 10
STRATEGIES: dict[TrainingMode, type[Strategy]] = {
    TrainingMode.LINEAR_PROBE: LinearProbeStrategy,
    TrainingMode.FINE_TUNING: FineTuningStrategy,
    TrainingMode.HEAD_TRAINING: HeadTrainingStrategy,
    TrainingMode.END_TO_END: EndToEndStrategy,
    TrainingMode.ENSEMBLE: EnsembleStrategy,
    TrainingMode.MEMORY_BANK: MemoryBankStrategy,
}


def fit_candidates(
    prepared: PreparedRun, folds: Sequence[Fold], context: RunContext = DEFAULT_CONTEXT
) -> list[Candidate]:
    """Fit every candidate model that the plan calls for on all `folds`, cheapest first."""
    candidates = STRATEGIES[prepared.model.plan.mode](prepared, folds, context).fit_candidates()
    return [*candidates, *fit_tiled_candidates(candidates, context)]


def rank_candidates(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Put the selected candidate first, and the others in order of error. This is a collective.

    `candidates` are in order of cost. A costlier one is selected only if its gain exceeds the
    noise of the validation split, unless the recipe requested it.
    """
    ranked = sorted(
        candidates, key=lambda candidate: (candidate.validation_error, candidate.validation_loss)
    )
    if requests_fine_tuning(candidates[0].prepared.recipe):
        return ranked
    selected = candidates[0]
    for candidate in candidates[1:]:
        if ranks.broadcast_value(is_significantly_better(candidate, selected)):
            selected = candidate
    return sorted(ranked, key=lambda candidate: candidate is not selected)


def cross_fit_selection(candidates: Sequence[Candidate]) -> IndexArray:
    """Return, for each validation sample, the candidate that the other samples would select.

    The winner's own score is optimistic, because these samples chose it. Scoring each sample with
    a candidate that it had no part in choosing estimates the whole procedure without that bias.
    This is a collective.

    Args:
        candidates: The candidates in order of cost, as for `rank_candidates`.

    Returns:
        An index into `candidates` for each of their `validation_indices`.
    """
    group_ids = candidates[0].prepared.data.groups.similar_ids[candidates[0].validation_indices]
    block_ids = np.unique(group_ids, return_inverse=True)[1] % SELECTION_BLOCK_COUNT
    choices = np.zeros(len(block_ids), np.intp)
    if len(candidates) == 1 or not block_ids.any():
        return choices
    for block_id in np.unique(block_ids):
        rows = np.flatnonzero(block_ids != block_id)
        restricted = [candidate.select_validation_rows(rows) for candidate in candidates]
        selected = rank_candidates(restricted)[0]
        choices[block_ids == block_id] = [item is selected for item in restricted].index(True)
    return ranks.broadcast_value(choices)
