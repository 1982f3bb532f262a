"""Labels that come from paths, whether the files are on disk or inside an archive."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

from hubel.core.dataset import Dataset, MissingLabelError, ReadOptions, Sample
from hubel.core.modality import Modality, get_modalities
from hubel.core.task import LabelFormat, find_task_name
from hubel.data.discovery import (
    ABSTAINED_DIRECTORY,
    can_read_file,
    detect_modality,
    get_default_modality,
    get_requested_modality,
    get_suffix_modality,
)
from hubel.data.readers.file_tree import Directories, FileEntry, FileTree
from hubel.data.readers.layout import (
    UnmatchedLayoutError,
    create_ambiguity_error,
    join_layout,
    match_layout,
    suggest_file_name_layout,
)
from hubel.data.readers.masks import separate_masks
from hubel.data.readers.split_directories import (
    Leaf,
    apply_splits_inside_classes,
    find_class_level,
    list_names,
)
from hubel.data.split_names import count_common_directories, find_directory_split, find_split
from hubel.errors import DataError, NoLabelsError
from hubel.utils.logging import format_count, format_list

CLASS_DIRECTORIES_FORMAT = "class directories"
MASK_REASON = "with segmentation masks"
OTHER_TYPE_REASON = "of another type"
UNLABELED_TEST_REASON = "of the test split without a label"

_STORAGE_WORD = re.compile(
    r"(image|img|photo|picture|file|data|part|batch|shard|chunk|fold|download|archive"
    r"|disk|volume)(e?s)?[\W_]*$",
    re.IGNORECASE,
)
_COMPARED_BYTES = 2**16


def read_class_directories(tree: FileTree, options: ReadOptions) -> Dataset:
    """Label each input with its class directory, or as `options.layout` says.

    Raises:
        NoLabelsError: If no input is inside a class directory.
        AmbiguousLayoutError: If the classes could be at several levels.
        DataError: If there are no inputs.
    """
    dataset = Dataset(tree.name, [], find_task_name(LabelFormat.CLASS))
    entries = select_inputs(tree, dataset, get_requested_modality(options))
    if options.layout:
        return _read_layout(dataset, entries, options.layout)
    dataset.source_format = CLASS_DIRECTORIES_FORMAT
    entries, masks = separate_masks(entries)
    add_unused_files(dataset, MASK_REASON, masks)
    dataset.masks = [entry.source for entry in masks]
    entries_by_directory: dict[Directories, list[FileEntry]] = defaultdict(list)
    for entry in entries:
        entries_by_directory[entry.directories].append(entry)

    leaves = _find_labeled_leaves(dataset, entries_by_directory)
    leaves_by_directory = {leaf.directories: leaf for leaf in leaves}
    labels_by_directory = {leaf.directories: (leaf.get_name() or "",) for leaf in leaves}
    samples_by_split: dict[str, list[Sample]] = {leaf.split: [] for leaf in leaves}
    for directories, source in entries:
        if leaf := leaves_by_directory.get(directories):
            sample = Sample(source, labels_by_directory[directories], leaf.split)
            samples_by_split[leaf.split].append(sample)
    for samples in samples_by_split.values():
        dataset.samples += samples

    class_names = list_names(leaves)
    has_split_names = {"train", "test"} <= set(map(find_split, class_names))
    if has_split_names or (len(class_names) != 1 and are_storage_directories(class_names)):
        _check_file_names(dataset, entries, class_names)
    if not dataset.samples:
        raise NoLabelsError(
            f"Found {format_count(len(entries), dataset.modality.noun)} in {tree.name}, but no "
            "class directories. Expected one directory per class, or a table of files and labels. "
            "If they all show good parts, pass --task anomaly."
        )
    return dataset


def select_inputs(
    tree: FileTree, dataset: Dataset, requested_modality: Modality | None
) -> list[FileEntry]:
    """Return the inputs of one modality, and record it and all other files in `dataset`.

    Raises:
        DataError: If there are no inputs.
    """
    modality = requested_modality or detect_modality([entry.source for entry in tree.inputs])
    dataset.modality_name = modality.name
    dataset.unused_files = {reason: list(names) for reason, names in tree.unused_files.items()}
    add_unused_files(dataset, OTHER_TYPE_REASON, tree.other_files)
    # A README beside the class directories is not a sample.
    skips_root = modality.has_text_inputs and any(entry.directories for entry in tree.inputs)
    inputs = []
    for entry in tree.inputs:
        if can_read_file(modality, entry.source.name) and (entry.directories or not skips_root):
            inputs.append(entry)
            continue
        other = get_suffix_modality(entry.source.name) or get_default_modality()
        reason = f"of another medium (to use those, pass --medium {other.name})"
        add_unused_files(dataset, OTHER_TYPE_REASON if other.has_text_inputs else reason, [entry])
    min_count = 2 if modality.has_text_inputs and not requested_modality else 1
    if len(inputs) < min_count:
        expected = [requested_modality] if requested_modality else get_modalities()
        names = [entry.relative_path for entry in tree.other_files]
        raise DataError(
            f"Found no {' or '.join(f'{candidate.noun}s' for candidate in expected)} in "
            f"{tree.name}. Expected one directory per class, such as {tree.name}/cats, or a table "
            "of files and labels." + (f" It has {format_list(names, 3)}." if names else "")
        )
    return inputs


def add_unused_files(dataset: Dataset, reason: str, entries: Iterable[FileEntry]) -> None:
    """Record in `dataset` that `entries` are no samples."""
    if names := [entry.source.name for entry in entries]:
        dataset.unused_files.setdefault(reason, []).extend(names)


def are_storage_directories(names: Collection[str]) -> bool:
    """Return whether `names` only say how files are stored, as `part_1` and `part_2` do."""
    stems = {re.sub(r"\d+|[\W_][A-Za-z]$", "", name) for name in names}
    return len(stems) <= 1 and all(map(_STORAGE_WORD.search, stems))


def _read_layout(dataset: Dataset, entries: list[FileEntry], layout: str) -> Dataset:
    matches = match_layout(layout, entries)
    unmatched = [entry for entry, sample in zip(entries, matches, strict=True) if not sample]
    if len(unmatched) == len(entries):
        raise UnmatchedLayoutError(
            f"No path in {dataset.name} matches layout='{layout}'. "
            f"One of its paths is {entries[0].relative_path}."
        )
    add_unused_files(dataset, f"outside the layout '{layout}'", unmatched)
    samples = [sample for sample in matches if sample]
    return replace(dataset, samples=samples, source_format=f"the layout '{layout}'")


def _find_labeled_leaves(
    dataset: Dataset, entries: dict[Directories, list[FileEntry]]
) -> list[Leaf]:
    """Return the directories whose inputs have a class, and record the rest in `dataset`."""
    leaves = []
    for directories, files in entries.items():
        if ABSTAINED_DIRECTORY in directories:
            add_unused_files(dataset, f"in {ABSTAINED_DIRECTORY}, which is not a class", files)
        else:
            leaves.append(Leaf(directories, len(files)))
    leaves, outer_leaves = find_class_level(dataset.name, leaves)
    for leaf in outer_leaves:
        add_unused_files(dataset, "beside the split directories", entries[leaf.directories])
    leaves = _remove_nested_copies(dataset, leaves, entries)
    leaves = apply_splits_inside_classes(dataset.name, leaves)
    training_leaves = [leaf for leaf in leaves if leaf.split == "train"]
    _check_shared_subdirectories(dataset.name, training_leaves, len(training_leaves) < len(leaves))

    # The only directory of a held-out split, as in `val/images`, is no class if it is unknown.
    class_names = set(list_names(training_leaves))
    unlabeled_splits = set()
    for split in {leaf.split for leaf in leaves} if len(class_names) > 1 else ():
        names = list_names(leaf for leaf in leaves if leaf.split == split)
        if len(names) == 1 and names[0].casefold() not in map(str.casefold, class_names):
            unlabeled_splits.add(split)
    labeled_leaves = []
    for leaf in leaves:
        files = entries[leaf.directories]
        if leaf.get_name() and leaf.split not in unlabeled_splits:
            labeled_leaves.append(leaf)
        elif leaf.split == "test":  # Competitions publish their test split without labels.
            add_unused_files(dataset, UNLABELED_TEST_REASON, files)
        else:
            reason = "not in a class directory"
            dataset.skipped += [
                MissingLabelError(Sample(entry.source, (), leaf.split), reason) for entry in files
            ]
    return labeled_leaves


def _remove_nested_copies(
    dataset: Dataset, leaves: list[Leaf], entries: dict[Directories, list[FileEntry]]
) -> list[Leaf]:
    """Remove a directory that repeats the class directories beside it."""
    class_names = set(list_names(leaves))
    repeats: dict[str, list[Leaf]] = defaultdict(list)
    for leaf in leaves:
        name = leaf.get_name() or ""
        depths = range(leaf.depth + 1, len(leaf.directories))
        depth = next((depth for depth in depths if leaf.directories[depth] in class_names), None)
        if depth and leaf.directories[depth] != name:
            repeats[name].append(leaf._replace(depth=depth))
    for name, inner_leaves in repeats.items():
        repeated_names = list_names(inner_leaves)
        # Where most directories hold their siblings' names, as `1/2` and `2/1`, none is a copy.
        if len(repeated_names) < 2 or not repeats.keys().isdisjoint(repeated_names):
            continue
        outer = next(leaf for leaf in leaves if leaf.get_name() == name)
        prefix = outer.directories[: outer.depth]
        for leaf in inner_leaves:
            originals = entries.get((*prefix, *leaf.directories[leaf.depth :]), [])
            if not _are_copies(entries[leaf.directories], originals):
                readings = {
                    join_layout(prefix, "**", "{label}"): repeated_names,
                    join_layout(prefix, "{label}"): list_names(leaves),
                }
                observation = f"'{name}' repeats the directories beside it, with other files"
                raise create_ambiguity_error(dataset.name, observation, readings)
        for leaf in leaves:
            if leaf.get_name() == name:
                add_unused_files(dataset, f"in the copy '{name}'", entries[leaf.directories])
        leaves = [leaf for leaf in leaves if leaf.get_name() != name]
    return leaves


def _are_copies(entries: list[FileEntry], originals: list[FileEntry]) -> bool:
    """Compare all names, and the content of the first file."""
    originals_by_name = {entry.file_name: entry for entry in originals}
    if any(entry.file_name not in originals_by_name for entry in entries):
        return False
    original = originals_by_name[entries[0].file_name]
    return entries[0].read_head(_COMPARED_BYTES) == original.read_head(_COMPARED_BYTES)


def _check_shared_subdirectories(name: str, leaves: list[Leaf], has_splits: bool) -> None:
    """Raise `AmbiguousLayoutError` for `PATIENT/0`, `color/CLASS` and `CLASS/depth`."""
    level = 1
    while len(list_names(leaves, level)) == 1:
        level += 1
    pairs = dict.fromkeys((leaf.get_name(), leaf.get_name(level)) for leaf in leaves)
    parent_counts = Counter(child for _, child in pairs if child and find_split(child) != "train")
    shared_names = [child for child, count in parent_counts.items() if count > 1]
    shared_leaves = [leaf for leaf in leaves if parent_counts[leaf.get_name(level) or ""] > 1]
    shared_count = sum(leaf.file_count for leaf in shared_leaves)
    if len(shared_names) < 2 or 2 * shared_count <= sum(leaf.file_count for leaf in leaves):
        return
    example = shared_leaves[0]
    prefix = example.directories[: example.depth]
    if has_splits:
        prefix = tuple("{split}" if find_split(part) else part for part in prefix)
    wildcards = ["*"] * (level - 1)
    readings = {
        join_layout(prefix, "{label}"): list_names(leaves),
        join_layout(prefix, "{group}", *wildcards, "{label}"): list(parent_counts),
    }
    observation = "several directories have the same subdirectories, so either could be the classes"
    error = create_ambiguity_error(name, observation, readings)
    outer_layout = join_layout(prefix, example.get_name() or "", *wildcards, "{label}")
    inner_layout = join_layout(prefix, "{label}", *wildcards, shared_names[0])
    raise type(error)(
        f"{error} Each {{group}} stays in one split; write * if it need not. A name reads only "
        f"that directory, as in '{outer_layout}' or '{inner_layout}'."
    )


def _check_file_names(dataset: Dataset, entries: list[FileEntry], class_names: list[str]) -> None:
    """Raise an error that names a layout if the labels seem to be in the file names."""
    paths = {entry.directories for entry in entries}
    depth = count_common_directories(paths)
    training_paths = {path for path in paths if find_directory_split(path[depth:]) == "train"}
    training_entries = [entry for entry in entries if entry.directories in training_paths]
    if not (suggestion := suggest_file_name_layout(training_entries)):
        return
    layout, labels = suggestion
    if class_names:
        readings = {layout: labels, "**/{label}": class_names}
        raise create_ambiguity_error(
            dataset.name, "the labels could be in the file names", readings
        )
    raise NoLabelsError(
        f"Found {format_count(len(entries), dataset.modality.noun)} in {dataset.name}, but no "
        f"class directories. If the file names give the classes {format_list(labels)}, pass "
        f"--layout '{layout}'. Otherwise, use one directory per class, or a table of labels."
    )
