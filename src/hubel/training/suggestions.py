"""Splits a dataset in which a model has suggested some of the labels."""

import numpy as np

from hubel.data.splitting import Fold, create_folds
from hubel.data.suggestions import CONFIRMATION_ADVICE
from hubel.training.prepared import TrainingData
from hubel.utils.logging import format_count, logger


def log_suggestions(data: TrainingData) -> None:
    """Say how many labels are suggestions, and what follows from that."""
    if data.is_suggestion.all():
        logger.warning(
            f"All labels in {data.name} were suggested by a model, so the new model gets no "
            f"validation score. {CONFIRMATION_ADVICE}"
        )
    elif data.is_suggestion.any():
        count = format_count(int(data.is_suggestion.sum()), data.noun)
        logger.info(f"Not scoring {count} whose label was suggested by a model.")


def create_user_label_folds(
    data: TrainingData, validation_fraction: float, seed: int
) -> list[Fold]:
    """Split the samples that the user has labeled, and add the others to each training split.

    A suggestion in the group of a validation sample is on neither side of that fold.
    """
    indices = np.flatnonzero(~data.is_suggestion)
    if not len(indices):
        return []
    group_ids = data.groups.similar_ids
    user_folds = create_folds(
        data.task.get_strata(data.targets)[indices],
        np.unique(group_ids[indices], return_inverse=True)[1],
        [data.decoded.digests[index] for index in indices],
        validation_fraction,
        seed,
    )
    validation_splits = [indices[fold.validation_indices] for fold in user_folds]
    return [
        Fold(np.flatnonzero(~np.isin(group_ids, group_ids[validation_indices])), validation_indices)
        for validation_indices in validation_splits
    ]
