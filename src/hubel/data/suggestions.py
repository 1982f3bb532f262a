"""Keeps the labels that a model has suggested out of every score."""

from collections import Counter
from dataclasses import replace

from hubel.core.class_names import get_class_key
from hubel.core.dataset import Dataset
from hubel.core.task import LabelFormat
from hubel.data.tabular.label_sources import LABEL_SOURCE_COLUMN, USER_SOURCE
from hubel.errors import DataError
from hubel.utils.logging import format_count, logger

CONFIRMATION_ADVICE = f"Set {LABEL_SOURCE_COLUMN} to '{USER_SOURCE}' in the rows that you checked."
# Up to this fraction of the samples, suggestions leak little. See `benchmarks/suggested_labels.py`.
MAX_SUGGESTION_FRACTION = 0.2
# With fewer of the user's labels, in all or for some class, another model made the suggestions.
_MIN_USER_LABEL_COUNT = 10
_MIN_USER_CLASS_SIZE = 2


def remove_leaking_suggestions(dataset: Dataset) -> None:
    """Remove suggestions that would carry the validation labels into training, in place.

    A model that was fitted to the user's labels repeats them in its suggestions for similar inputs.
    A validation split that is drawn from those labels afterward is therefore no longer held out.
    """
    samples = [sample for sample in dataset.samples if not sample.is_suggestion]
    suggestion_count = len(dataset.samples) - len(samples)
    has_few_suggestions = suggestion_count <= MAX_SUGGESTION_FRACTION * len(dataset.samples)
    has_validation = any(sample.split == "valid" for sample in samples)
    if has_few_suggestions or has_validation or len(samples) < _MIN_USER_LABEL_COUNT:
        return
    if dataset.task_type.label_format in (LabelFormat.CLASS, LabelFormat.CLASS_LIST):
        class_sizes = Counter(get_class_key(label) for row in samples for label in row.labels)
        labels = {label for sample in dataset.samples for label in sample.labels}
        if any(class_sizes[get_class_key(label)] < _MIN_USER_CLASS_SIZE for label in labels):
            return
    logger.warning(
        f"Not training on {format_count(suggestion_count, dataset.modality.noun)} whose label was "
        "suggested by a model: that model may have seen the validation labels, which would inflate "
        "the score. To train on them, pass --valid with labels that it has not seen. "
        f"{CONFIRMATION_ADVICE}"
    )
    dataset.samples = samples


def remove_suggestions(dataset: Dataset) -> Dataset:
    """Return the samples of `dataset` that may score a model.

    Raises:
        DataError: If every label is a suggestion.
    """
    samples = [sample for sample in dataset.samples if not sample.is_suggestion]
    if len(samples) == len(dataset.samples):
        return dataset
    if not samples:
        raise DataError(
            f"All labels to score in {dataset.name} were suggested by a model, so they cannot "
            f"score one. {CONFIRMATION_ADVICE}"
        )
    count = format_count(len(dataset.samples) - len(samples), dataset.modality.noun)
    logger.info(f"Not scoring {count} whose label was suggested by a model.")
    return replace(dataset, samples=samples)
