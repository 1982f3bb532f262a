"""Lists the images to label, with any labels that they have already."""

from dataclasses import replace

from hubel.core.dataset import NO_LABEL_COLUMN, Dataset, ReadOptions, Sample
from hubel.core.input_source import InputSource
from hubel.core.modality import require_spatial
from hubel.core.task import LabelFormat, find_task_name
from hubel.data.loading import load_dataset, log_skipped
from hubel.data.readers.class_directories import CLASS_DIRECTORIES_FORMAT, MASK_REASON
from hubel.errors import DataError, NoLabelsError, UnreadableError, UsageError
from hubel.utils.logging import format_count, logger

SINGLE_LABEL_TASK = find_task_name(LabelFormat.CLASS)
MULTILABEL_TASK = find_task_name(LabelFormat.CLASS_LIST)
_IGNORE_LABELS_HINT = "To start without labels, pass --ignore-labels (ignore_labels=True)."


def load_images(
    location: str, options: ReadOptions, ignore_labels: bool = False
) -> tuple[Dataset, list[Sample]]:
    """List a source that is unlabeled, partly labeled or fully labeled.

    Args:
        location: The path of the source.
        options: What the user has specified about the source.
        ignore_labels: Whether to treat every image as unlabeled.

    Returns:
        Each image once and without labels, and the labeled samples among them.

    Raises:
        DataError: If the source is unreadable, or its labels are ambiguous.
        UsageError: If the inputs are not images, or the labels are not classes.
    """
    _check_task(options.task_name or SINGLE_LABEL_TASK)
    labeled = None if ignore_labels else _load_labels(location, options)
    try:
        images = load_dataset(location, replace(options, label_column=NO_LABEL_COLUMN, layout=None))
    except DataError:
        if labeled is None:
            raise
        images = labeled
    labeled_samples = labeled.samples if labeled else []
    dataset = labeled or replace(images, task_name=options.task_name or SINGLE_LABEL_TASK)
    require_spatial(dataset.modality, "hubel label")
    mask_names = set(dataset.unused_files.get(MASK_REASON, ()))
    samples: dict[str, Sample] = {}
    skipped = list(images.skipped)
    for sample in (*labeled_samples, *images.samples):
        if not _has_utf8_name(sample.source):
            skipped.append(UnreadableError(sample.source.name, "its name is not valid UTF-8"))
        elif sample.source.name not in mask_names:
            samples.setdefault(sample.source.name, sample._replace(labels=(), is_suggestion=False))
    log_skipped(skipped, dataset.modality.noun)
    if not samples:
        raise DataError(f"Found no image to label in {dataset.name}.")
    return replace(dataset, samples=list(samples.values()), skipped=skipped), labeled_samples


def _load_labels(location: str, options: ReadOptions) -> Dataset | None:
    try:
        dataset = load_dataset(location, options)
    except NoLabelsError:
        return None
    except DataError as error:
        load_dataset(location, replace(options, label_column=NO_LABEL_COLUMN, layout=None))
        raise DataError(f"{error} {_IGNORE_LABELS_HINT}") from error
    _check_task(dataset.task_name)
    class_count = len({label for sample in dataset.samples for label in sample.labels})
    # A single directory, such as `DCIM`, is no class.
    if class_count < 2 and dataset.source_format.startswith(CLASS_DIRECTORIES_FORMAT):
        return None
    counts = format_count(len(dataset.samples), "image"), format_count(class_count, "class")
    logger.info(f"{dataset.name} labels {counts[0]} with {counts[1]}. {_IGNORE_LABELS_HINT}")
    return dataset


def _check_task(task_name: str) -> None:
    if task_name not in (SINGLE_LABEL_TASK, MULTILABEL_TASK):
        raise UsageError(
            f"`hubel label` does not support task={task_name}. Expected {SINGLE_LABEL_TASK} or "
            f"{MULTILABEL_TASK}. {_IGNORE_LABELS_HINT}"
        )


def _has_utf8_name(source: InputSource) -> bool:
    return not any("\ud800" <= character <= "\udfff" for character in source.name)
