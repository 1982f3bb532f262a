"""Recognition of split names in directory names, file names and table cells."""

import re

from hubel.core.dataset import Split

_SPLITS_BY_NAME: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "valid"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}


def parse_split(name: str) -> Split | None:
    """Return the split that the whole of `name` denotes, as in `Val` or `training_set`."""
    return _SPLITS_BY_NAME.get(re.sub(r"[ _-]?(set|data|images)$", "", name.strip().casefold()))


def find_split(name: str) -> Split | None:
    """Return the first split among the words of `name`, as in `test-00000-of-00002` or `x_val`."""
    words = re.split(r"[^a-z0-9]+", name.casefold())
    return next((_SPLITS_BY_NAME[word] for word in words if word in _SPLITS_BY_NAME), None)


def infer_split(name: str) -> Split:
    """Return the first split among the words of `name`, or `train` if there is none."""
    return find_split(name) or "train"
