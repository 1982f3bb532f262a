"""The label of images that were passed to anomaly detection without labels."""

from pathlib import Path

from hubel.core.anomaly import NORMAL_LABEL, is_defect_name, is_normal_name
from hubel.core.dataset import Dataset
from hubel.utils.logging import format_count, logger


def label_by_directory(dataset: Dataset, source: object) -> None:
    """Give all samples of `dataset` one label, in place.

    They are normal, unless `source` is a directory that is named like `defects`, or is one class
    beside a directory such as `good`. In those cases the label is its name.
    """
    label = NORMAL_LABEL
    if isinstance(source, str | Path) and (path := Path(source).expanduser().resolve()).is_dir():
        siblings = (sibling.name for sibling in path.parent.glob("*") if sibling.is_dir())
        if any(map(is_normal_name, filter(str.isalpha, siblings))) or is_defect_name(path.name):
            label = path.name
    if label == NORMAL_LABEL:
        images = format_count(len(dataset.samples), "image")
        logger.info(f"{dataset.name} has no labels, so its {images} count as normal.")
    dataset.source_format = dataset.source_format or "images without labels"
    dataset.samples = [sample._replace(labels=(label,)) for sample in dataset.samples]
