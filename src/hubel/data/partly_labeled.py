"""Lists a source in which some or all inputs have no label."""

from dataclasses import replace

from hubel.core.dataset import NO_LABEL_COLUMN, Dataset, MissingLabelError, ReadOptions
from hubel.data.loading import DataSource, load_dataset
from hubel.errors import NoLabelsError
from hubel.utils.logging import logger


def load_partly_labeled_dataset(source: DataSource, options: ReadOptions) -> Dataset:
    """Like `load_dataset`, but the inputs without a label are its `unlabeled_samples`.

    Raises:
        DataError: If `source` is unreadable or ambiguous, or lacks the labels of a requested task.
    """
    try:
        dataset = load_dataset(source, options)
    except NoLabelsError as error:
        if options.task_name:
            raise
        dataset = load_dataset(source, replace(options, label_column=NO_LABEL_COLUMN))
        logger.info(f"{error} Continuing without labels.")
        return replace(dataset, samples=[], unlabeled_samples=dataset.samples)
    missing = [error for error in dataset.skipped if isinstance(error, MissingLabelError)]
    return replace(
        dataset,
        unlabeled_samples=[error.sample for error in missing],
        skipped=[error for error in dataset.skipped if not isinstance(error, MissingLabelError)],
    )
