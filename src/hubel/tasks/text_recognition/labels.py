"""Checks and compares the strings that text recognition predicts."""

import re
from collections import Counter
from collections.abc import Sequence

from hubel.core.class_names import normalize_label
from hubel.core.task import LabelLists
from hubel.errors import DataError

MAX_LABEL_LENGTH = 64
# Up to 16 characters that include a digit, or one short word.
_SHORT_CODE = re.compile(r"(?=.*\d)\S[\w .,/-]{,15}|\w{3,8}")


def extract_strings(labels: LabelLists) -> list[str]:
    """Return the normalized string of each sample.

    Raises:
        DataError: If a sample does not have exactly one label, or a label is too long.
    """
    if any(len(sample_labels) != 1 for sample_labels in labels):
        raise DataError(
            "Expected one sequence per image, but some images have several or none. "
            "Give each image one label."
        )
    strings = [normalize_label(label) for [label] in labels]
    longest = max(strings, key=len, default="")
    if len(longest) > MAX_LABEL_LENGTH:
        raise DataError(
            f"The label '{longest[:80]}' exceeds the limit of {MAX_LABEL_LENGTH} characters. "
            "Crop the images to shorter sequences."
        )
    return strings


def compute_edit_distance(source: str, target: str) -> int:
    """Return the Levenshtein distance between `source` and `target`."""
    distances = list(range(len(target) + 1))
    for row, source_character in enumerate(source, 1):
        previous, distances = distances, [row]
        for column, target_character in enumerate(target):
            substitution = previous[column] + (0 if source_character == target_character else 1)
            distances.append(min(distances[-1] + 1, previous[column + 1] + 1, substitution))
    return distances[-1]


def are_short_codes(labels: Sequence[str]) -> bool:
    """Return whether `labels` has many distinct short codes, each of which is rare."""
    counts = Counter(labels)
    code_count = sum(1 for label in counts if _SHORT_CODE.fullmatch(label))
    if len(counts) < 30 or code_count < 0.9 * len(counts):
        return False
    singleton_count = list(counts.values()).count(1)
    if singleton_count > len(counts) / 3:
        return True
    if not all(label.isdecimal() for label in counts) or len(labels) > 20 * len(counts):
        return False
    # Class IDs are consecutive, whereas numbers that are read from images have gaps.
    return len(counts) >= 100 and max(map(int, counts)) - min(map(int, counts)) > 1.2 * len(counts)
