"""`Annotations`: an immutable version of all classes and labels, and the edits to it."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from hubel.core.class_names import get_class_key, normalize_integer, normalize_label
from hubel.core.types import BoolArray
from hubel.errors import UsageError
from hubel.utils.logging import escape_control_characters, format_count

MAX_CLASS_NAME_LENGTH = 200

Labels = tuple[str, ...]


class Annotation(NamedTuple):
    """What is known about one image.

    Attributes:
        labels: Its classes, or None if it has no label. With several labels per image, an empty
            tuple says that no class applies.
        is_suggestion: Whether a model chose `labels`.
        is_skipped: Whether the user has declined to label it.
        is_reviewed: Whether the user has confirmed `labels` after the audit questioned them.
    """

    labels: Labels | None = None
    is_suggestion: bool = False
    is_skipped: bool = False
    is_reviewed: bool = False

    @property
    def user_labels(self) -> Labels | None:
        """`labels`, if the user chose them."""
        return None if self.is_suggestion else self.labels


@dataclass(frozen=True)
class Annotations:
    """The classes, and the annotation of each image. Each edit returns a new version.

    Attributes:
        items: One annotation per image.
        class_names: The classes in the order of their creation, including those without images.
        is_multilabel: Whether an image may have any number of labels.
        saves_suggestions: Whether the unlabeled images get suggestions for training.
        aliases: The current name of each class that was renamed or merged, by its earlier name.
    """

    items: tuple[Annotation, ...]
    class_names: Labels = ()
    is_multilabel: bool = False
    saves_suggestions: bool = True
    aliases: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def has_user_label(self) -> BoolArray:
        """Whether the user has labeled each image."""
        return np.array([item.user_labels is not None for item in self.items], bool)

    @cached_property
    def is_skipped(self) -> BoolArray:
        """Whether the user has skipped each image."""
        return np.array([item.is_skipped for item in self.items], bool)

    @cached_property
    def _class_by_key(self) -> dict[str, str]:
        return {get_class_key(name): name for name in self.class_names}

    def count_user_labels(self) -> dict[str, int]:
        """Return the number of images that the user has put into each class."""
        counts = Counter(name for item in self.items for name in item.user_labels or ())
        return {name: counts[name] for name in self.class_names}

    def find_class(self, name: str) -> str | None:
        """Return the class that `name` spells, or the class that it was renamed to, or None."""
        return self._class_by_key.get(get_class_key(name)) or self.aliases.get(name)

    def resolve_labels(self, names: Iterable[str]) -> Labels:
        """Return the distinct classes that `names` spell, sorted, or raise `UsageError`."""
        labels = {name: self.find_class(name) for name in names}
        if unknown_names := [name for name, label in labels.items() if label is None]:
            raise UsageError(f"The class '{unknown_names[0]}' does not exist. Create it first.")
        return tuple(sorted(set(filter(None, labels.values()))))

    def update_items(self, updates: Mapping[int, Annotation]) -> Self:
        """Replace the annotations at the keys of `updates`, or raise `UsageError`."""
        items = list(self.items)
        for index, item in updates.items():
            if not (item.labels is None or self.is_multilabel or len(item.labels) == 1):
                raise UsageError(
                    f"Expected one label per image, but got {len(item.labels)}. "
                    "Turn on 'Several labels per image' first."
                )
            items[index] = item
        return replace(self, items=tuple(items))

    def add_classes(self, names: Iterable[str]) -> Self:
        """Append those of `names` that are not classes yet."""
        class_by_key = dict(self._class_by_key)
        for name in names:
            class_by_key.setdefault(get_class_key(name), normalize_class_name(name))
        return replace(self, class_names=tuple(class_by_key.values()))

    def rename_class(self, name: str, new_name: str) -> Self:
        """Rename a class. If `new_name` is another class, the two are merged."""
        [name] = self.resolve_labels([name])
        existing_name = self._class_by_key.get(get_class_key(new_name), name)
        is_merge = existing_name != name
        new_name = existing_name if is_merge else normalize_class_name(new_name)

        def rename_labels(labels: Labels) -> Labels:
            return tuple(sorted({new_name if label == name else label for label in labels}))

        items = [
            item._replace(labels=rename_labels(item.labels))
            if item.labels and name in item.labels
            else item
            for item in self.items
        ]
        class_names = [
            new_name if other == name else other
            for other in self.class_names
            if not (is_merge and other == name)
        ]
        aliases = {old: rename_labels((new,))[0] for old, new in self.aliases.items()}
        return replace(
            self,
            items=tuple(items),
            class_names=tuple(class_names),
            aliases=aliases | {name: new_name},
        )

    def delete_class(self, name: str) -> Self:
        """Delete a class that the user has put no image into, or raise `UsageError`."""
        [name] = self.resolve_labels([name])
        if count := self.count_user_labels()[name]:
            raise UsageError(
                f"The class '{name}' has {format_count(count, 'image')}. Only an empty class can "
                "be deleted. Merge it into another class, or relabel its images."
            )
        return replace(
            self.remove_suggestions(),
            class_names=tuple(other for other in self.class_names if other != name),
            aliases={old: new for old, new in self.aliases.items() if new != name},
        )

    def set_multilabel(self, is_multilabel: bool) -> Self:
        """Allow or forbid several labels per image, or raise `UsageError`."""
        label_rows = [item.user_labels for item in self.items]
        count = sum(labels is not None and len(labels) != 1 for labels in label_rows)
        if count and not is_multilabel:
            raise UsageError(
                f"Expected one label per image, but found {format_count(count, 'image')} with "
                "several or none. Relabel them first."
            )
        return replace(self.remove_suggestions(), is_multilabel=is_multilabel)

    def remove_suggestions(self) -> Self:
        """Leave each image unlabeled whose labels are a suggestion."""
        items = tuple(Annotation() if item.is_suggestion else item for item in self.items)
        return replace(self, items=items)


def normalize_class_name(name: str) -> str:
    """Return `name` as `train` would read it from a table, or raise `UsageError`."""
    normalized = normalize_integer(normalize_label(name))
    is_printable = escape_control_characters(normalized) == normalized
    if not (is_printable and 0 < len(normalized) <= MAX_CLASS_NAME_LENGTH):
        raise UsageError(
            f"The class name {name[:MAX_CLASS_NAME_LENGTH]!r} is invalid. Expected 1 to "
            f"{MAX_CLASS_NAME_LENGTH} printable characters."
        )
    return normalized
