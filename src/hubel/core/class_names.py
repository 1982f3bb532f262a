"""When two spellings name the same class, and how classes are ordered."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache

from hubel.utils.logging import format_list, logger

_INTEGER = re.compile("0*([0-9]+)")


def normalize_label(label: str) -> str:
    """Return `label` in Unicode NFC with its whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFC", label).split())


@lru_cache(maxsize=2**16)
def get_class_key(label: str) -> str:
    """Return a key that ignores case, except for single letters: `a` and `A` are two classes."""
    label = normalize_label(label)
    return label if len(label) == 1 else label.casefold()


def get_natural_sort_key(name: str) -> tuple[str, str]:
    """Return a key that sorts 2 before 10, by prefixing each integer with its digit count."""
    return _INTEGER.sub(lambda match: f"\0{len(match[1]):c}{match[1]}", name.casefold()), name


def find_class_names(labels: Iterable[str]) -> list[str]:
    """Return the distinct classes in natural order, each in its most frequent spelling."""
    spellings_by_key: dict[str, Counter[str]] = defaultdict(Counter)
    for label, count in Counter(labels).items():
        spellings_by_key[get_class_key(label)][normalize_label(label)] += count
    class_names = []
    for spellings in spellings_by_key.values():
        class_name = max(sorted(spellings), key=spellings.__getitem__)
        class_names.append(class_name)
        if len(spellings) > 1:
            variants = format_list(map(repr, sorted(spellings)))
            logger.info(f"The labels {variants} are merged into one class, '{class_name}'.")
    return sorted(class_names, key=get_natural_sort_key)
