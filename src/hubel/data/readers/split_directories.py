"""Inference of which directories of a tree are splits, wrappers and classes.

These functions work on the distinct directories, so their cost is independent of the file count.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import combinations
from typing import NamedTuple

from hubel.core.dataset import Split
from hubel.data.readers.file_tree import Directories
from hubel.data.readers.layout import create_ambiguity_error, join_layout
from hubel.data.split_names import find_split, parse_split


class Leaf(NamedTuple):
    """A directory that holds inputs.

    Attributes:
        directories: Its path below the dataset's root.
        file_count: The number of inputs directly in it.
        depth: The number of leading `directories` that are known to be wrappers or splits.
        split: The split of its inputs.
    """

    directories: Directories
    file_count: int
    depth: int = 0
    split: Split = "train"

    def get_name(self, level: int = 0) -> str | None:
        """Return the name of the directory `level` levels below the class level, if any."""
        index = self.depth + level
        return self.directories[index] if index < len(self.directories) else None

    def descend(self) -> "Leaf":
        """Return this leaf with its class level one directory deeper."""
        return self._replace(depth=self.depth + 1)


def list_names(leaves: Iterable[Leaf], level: int = 0) -> list[str]:
    """Return the distinct directory names at `level`, in the order of `leaves`."""
    return list(dict.fromkeys(name for leaf in leaves if (name := leaf.get_name(level))))


def find_class_level(name: str, leaves: list[Leaf]) -> tuple[list[Leaf], list[Leaf]]:
    """Set the split and the class level of `leaves`, from the directories above the classes.

    Returns:
        The leaves in the order of their splits, and those that lie beside the split directories.

    Raises:
        AmbiguousLayoutError: If a directory could be a split or a class.
    """
    while (wrapper := _find_wrapper(leaves)) and not parse_split(wrapper):
        leaves = [leaf.descend() for leaf in leaves]
    splits = _find_split_directories(name, leaves)
    if not splits:
        return leaves, []
    leaves_by_directory: dict[str | None, list[Leaf]] = defaultdict(list)
    for leaf in leaves:
        leaves_by_directory[leaf.get_name()].append(leaf)
    leaves_by_split: dict[Split, list[Leaf]] = {split: [] for split in splits.values()}
    class_names: set[str] = set()
    for directory, split in sorted(splits.items(), key=lambda item: item[1] != "train"):
        inner = [
            leaf.descend()._replace(split=split) for leaf in leaves_by_directory.pop(directory)
        ]
        inner = _strip_inner_wrappers(inner, class_names, leaves)
        if split == "train":
            inner = _apply_nested_splits(name, inner)
            class_names.update(list_names(inner))
        leaves_by_split[split] += inner
    inside = [leaf for split_leaves in leaves_by_split.values() for leaf in split_leaves]
    beside = [leaf for other_leaves in leaves_by_directory.values() for leaf in other_leaves]
    if "train" not in leaves_by_split and set(list_names(inside)) & set(list_names(beside)):
        return beside + inside, []
    return inside, beside


def apply_splits_inside_classes(name: str, leaves: list[Leaf]) -> list[Leaf]:
    """Set the split of the training leaves below a directory such as `cat/test`.

    Raises:
        AmbiguousLayoutError: If the classes could also be inside those split directories.
    """
    children: dict[Directories, set[str]] = defaultdict(set)
    for leaf in leaves:
        for index in range(leaf.depth + 1, len(leaf.directories)):
            children[leaf.directories[:index]].add(leaf.directories[index])
    name_counts = Counter(child for names in children.values() for child in names)
    splits = {
        (*parent, child): split
        for parent, names in children.items()
        for child, split in _select_inner_splits(names, name_counts).items()
    }
    updated_leaves = []
    leaves_inside_splits = []
    for leaf in leaves:
        depths = range(leaf.depth + 2, len(leaf.directories) + 1) if splits else ()
        depth = next((depth for depth in depths if leaf.directories[:depth] in splits), None)
        if depth and leaf.split == "train":
            split = splits[leaf.directories[:depth]]
            updated_leaves.append(leaf._replace(split=split))
            leaves_inside_splits.append(leaf._replace(split=split, depth=depth))
        else:
            updated_leaves.append(leaf)

    training = [leaf for leaf in leaves_inside_splits if leaf.split == "train"]
    held_out_names = set(list_names(leaf for leaf in leaves_inside_splits if leaf.split != "train"))
    shared_names = [child for child in list_names(training) if child in held_out_names]
    if len(shared_names) > 1:
        prefix = leaves[0].directories[: leaves[0].depth]
        wildcards = ["*"] * (training[0].depth - len(prefix) - 1)
        readings = {
            join_layout(prefix, *wildcards, "{split}", "{label}"): shared_names,
            join_layout(prefix, "{label}"): list_names(leaves),
        }
        raise create_ambiguity_error(
            name, "the classes could be above or below the splits", readings
        )
    return updated_leaves


def _select_inner_splits(names: Collection[str], name_counts: Counter[str]) -> dict[str, Split]:
    """Return the sibling directories `names` that are splits."""
    splits = {name: split for name in names if (split := find_split(name))}
    if "train" in splits.values():
        return splits
    # A subclass such as `glass/test_tube` does not recur in other classes.
    splits = {
        name: split for name, split in splits.items() if parse_split(name) or name_counts[name] > 1
    }
    # In `site/control` and `site/test`, a recurring sibling shows that `test` may be a class.
    has_recurring_sibling = any(name_counts[name] > 1 for name in names if name not in splits)
    return {} if has_recurring_sibling else splits


def _find_wrapper(leaves: list[Leaf]) -> str | None:
    """Return the only directory at the class level, if most files are in its subdirectories."""
    names = list_names(leaves)
    if len(names) != 1:
        return None
    nested = [leaf for leaf in leaves if leaf.get_name(1)]
    # In `cat/train` beside `cat/1.jpg` the directory is a class, as it is for `cat/more`.
    has_own_files = any(leaf.get_name() and not leaf.get_name(1) for leaf in leaves)
    if has_own_files and len(list_names(nested, 1)) < 2:
        return None
    nested_count = sum(leaf.file_count for leaf in nested)
    return names[0] if 2 * nested_count > sum(leaf.file_count for leaf in leaves) else None


def _strip_inner_wrappers(
    leaves: list[Leaf], class_names: Collection[str], all_leaves: list[Leaf]
) -> list[Leaf]:
    """Descend into a split's only directory, as in `train/train/` or `val/images/`."""
    while wrapper := _find_wrapper(leaves):
        if leaves[0].split == "train":
            # `train/good/` is a class if the other splits have it among their own classes.
            depth = leaves[0].depth
            names = {leaf.directories[depth] for leaf in all_leaves if leaf.directories[depth:]}
            is_wrapper = len(names) == 1 or not any(
                leaf.directories[depth:] == (wrapper,) for leaf in all_leaves
            )
        else:
            is_wrapper = wrapper not in class_names and any(
                name in class_names for leaf in leaves for name in leaf.directories[leaf.depth :]
            )
        if not (is_wrapper or find_split(wrapper)):
            break
        leaves = [leaf.descend() for leaf in leaves]
    return leaves


def _apply_nested_splits(name: str, leaves: list[Leaf]) -> list[Leaf]:
    """Handle a training split that is split again, as in `train/train/cat` and `train/val/cat`."""
    names = list_names(leaves)
    if len(names) > 1 and all(map(find_split, names)) and list_names(leaves, 1):
        inner, outer = find_class_level(name, leaves)
        return inner + outer
    return leaves


def _find_split_directories(dataset_name: str, leaves: list[Leaf]) -> dict[str, Split]:
    """Return the directories at the class level that are splits. `train` beside `bus` is not."""
    children: dict[str, set[str]] = defaultdict(set)
    for leaf in leaves:
        if name := leaf.get_name():
            children[name].update(set(leaf.directories[leaf.depth + 1 :][:2]) - {name})
    exact_splits = {name: split for name in children if (split := parse_split(name))}
    splits = {name: split for name in children if (split := find_split(name))}
    # Splits contain the same class directories.
    if any(children[first] & children[second] for first, second in combinations(splits, 2)):
        return splits
    other_names = [name for name in children if name not in splits]
    kinds = set(splits.values())
    if len(exact_splits) == len(children) or {"train", "valid"} <= set(exact_splits.values()):
        return splits
    # As in `test/cat` beside `cat`.
    if "train" not in kinds and any(children[name].intersection(other_names) for name in splits):
        return splits
    if not other_names and "train" in kinds and len(kinds) > 1:
        return splits

    nested_splits = [
        name
        for name, split in splits.items()
        if len(children[name]) > 1 and (name in exact_splits or split == "train")
    ]
    if not nested_splits:
        return {}
    candidate = min(nested_splits, key=lambda name: splits[name] != "train")
    has_flat_siblings = not any(children[name] for name in other_names)
    if has_flat_siblings and (candidate in exact_splits or len(kinds) > 1):
        return splits
    is_shared = any(children[name] & children[candidate] for name in other_names)
    if not (is_shared or has_flat_siblings or len(other_names) == 1):
        return {}
    prefix = next(leaf.directories[: leaf.depth] for leaf in leaves if leaf.get_name())
    inner = [leaf for leaf in leaves if leaf.get_name() == candidate]
    readings = {
        join_layout(prefix, candidate, "{label}"): list_names(inner, 1),
        join_layout(prefix, "{label}"): list(children),
    }
    observation = f"'{candidate}' could be a split, or a class"
    raise create_ambiguity_error(dataset_name, observation, readings)
