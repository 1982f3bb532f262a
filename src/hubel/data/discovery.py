"""Directory traversal, and detection of the modality of files."""

import errno
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from hubel.config.registry import MODALITIES
from hubel.core.class_names import get_natural_sort_key
from hubel.core.dataset import ReadOptions
from hubel.core.input_source import InputSource
from hubel.core.modality import Modality, get_modalities
from hubel.errors import DataError, UnreadableError
from hubel.utils.logging import logger

# Where `predict --sort-into` puts the inputs on which the model abstains.
ABSTAINED_DIRECTORY = "_unsure"

# The number of inputs whose content is inspected if their names leave the modality open.
_MAX_PROBE_COUNT = 3
_IGNORED_NAMES = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "thumbs.db", "desktop.ini"}
_TOOL_DIRECTORY = re.compile(
    r"\.(git|hg|svn|dvc|venv|cache|ipynb_checkpoints|thumbnails|trash|appledouble)", re.IGNORECASE
)


class _OpenDirectory(NamedTuple):
    """A directory whose remaining `entries` are to be visited. `prefix` is its path."""

    directories: tuple[str, ...]
    prefix: str
    identity: object
    entries: Iterator[os.DirEntry[str]]


class _ModalityIndex(NamedTuple):
    """One instance of each registered modality, so that they can be compared by identity."""

    modalities: list[Modality]
    by_suffix: dict[str, Modality]


def _get_index() -> _ModalityIndex:
    # This runs once per file. The cache key makes a later registration invalidate the index.
    return _build_index(*MODALITIES.data.values())


@cache
def _build_index(*import_paths: str) -> _ModalityIndex:
    modalities = get_modalities()
    by_suffix = {suffix: modality for modality in modalities for suffix in modality.file_suffixes}
    return _ModalityIndex(modalities, by_suffix)


def is_ignored_file(name: str) -> bool:
    """Return whether `name` is a hidden file, or one that a system or an editor creates."""
    return name.startswith((".", "~$")) or name.casefold() in _IGNORED_NAMES


def walk_files(directory: Path) -> Iterator[Path]:
    """Yield the files below `directory` in natural order, following symlinks except in cycles."""
    return (Path(path) for _, path in walk_directory(directory))


def walk_directory(
    root: Path, unused_files: dict[str, list[str]] | None = None
) -> Iterator[tuple[tuple[str, ...], str]]:
    """Like `walk_files`, but yield the directory names below `root` and the path as a string.

    Args:
        root: The directory to list.
        unused_files: If given, receives the broken symlinks, which are then not yielded, and the
            inputs in hidden directories, as in `Dataset.unused_files`.
    """
    # An explicit stack, because directories can be nested deeper than the recursion limit.
    stack: list[_OpenDirectory] = []
    _push_directory(stack, (), str(root))
    while stack:
        directories, prefix, _, entries = stack[-1]
        for entry in entries:
            path = prefix + entry.name
            if is_ignored_file(entry.name):
                if unused_files is not None and (names := _list_hidden_inputs(entry, path)):
                    unused_files.setdefault("in hidden directories", []).extend(names)
            # Unlike the methods of `entry`, these functions do not raise for a symlink loop.
            elif entry.is_symlink() and not os.path.exists(path):  # noqa: PTH110
                if unused_files is None:
                    yield directories, path
                else:
                    unused_files.setdefault("with a broken symlink", []).append(path)
            elif entry.is_dir():
                _push_directory(stack, (*directories, entry.name), path)
                break
            else:
                yield directories, path
        else:
            stack.pop()


def _push_directory(stack: list[_OpenDirectory], directories: tuple[str, ...], path: str) -> None:
    """Open the directory at `path`, unless it is unreadable or one of its own ancestors."""
    try:
        status = os.stat(path)  # noqa: PTH116
        # Some network file systems report no inode numbers.
        identity = (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(path)
        if any(ancestor.identity == identity for ancestor in stack):
            return
        with os.scandir(path) as listing:
            entries = sorted(listing, key=lambda entry: get_natural_sort_key(entry.name))
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            raise DataError(
                f"The directories in {path[:100]}... are nested {len(directories):,} levels deep, "
                "which exceeds the system's limit on the length of a path. Move the files up."
            ) from error
        logger.warning(f"Cannot list the directory {path}: {error.strerror}.")
        return
    prefix = "" if path == "." else os.path.join(path, "")  # noqa: PTH118
    stack.append(_OpenDirectory(directories, prefix, identity, iter(entries)))


def _list_hidden_inputs(entry: os.DirEntry[str], path: str) -> list[str]:
    """Return the inputs in a hidden directory, unless a tool keeps its own files there."""
    is_tool_directory = _TOOL_DIRECTORY.match(entry.name) or not entry.name.startswith(".")
    if is_tool_directory or not entry.is_dir(follow_symlinks=False):
        return []
    return [
        name
        for _, name in walk_directory(Path(path))
        if (modality := get_suffix_modality(name)) and not modality.has_text_inputs
    ]


def get_suffix(name: str) -> str:
    """Return the lowercase suffix of `name`, which may be any text, without creating a `Path`."""
    return name[name.rfind(".") :].lower()


def get_default_modality() -> Modality:
    """Return the first registered modality."""
    return _get_index().modalities[0]


def get_requested_modality(options: ReadOptions) -> Modality | None:
    """Return the modality that `options` names, if it names one."""
    modalities = _get_index().modalities
    return next((entry for entry in modalities if entry.name == options.modality_name), None)


def get_suffix_modality(name: str) -> Modality | None:
    """Return the modality that the suffix of `name` identifies, if there is one."""
    return _get_index().by_suffix.get(get_suffix(name))


def can_read_file(modality: Modality, name: str) -> bool:
    """Return whether `modality` reads a file called `name`. The default reads unknown suffixes."""
    suffix = get_suffix(name)
    if suffix in modality.file_suffixes or suffix in modality.extra_file_suffixes:
        return True
    return get_suffix_modality(name) is None and modality.name == get_default_modality().name


def filter_by_modality(paths: list[Path], requested: Modality | None) -> list[Path]:
    """Return the `paths` of the `requested` modality, or else of the first registered one.

    If none of `paths` has such a modality, all of them are returned.
    """
    for modality in [requested] if requested else _get_index().modalities:
        if matches := [path for path in paths if get_suffix_modality(path.name) is modality]:
            return matches
    return paths


def detect_file_modality(path: Path) -> Modality | None:
    """Return a file's modality by its suffix or, as downloads often lack one, by its signature."""
    if has_suffix(path.name) or not path.is_file():
        return get_suffix_modality(path.name)
    return detect_signature_modality(path)


def has_suffix(file_name: str) -> bool:
    """Return whether `file_name` has a suffix. The last number of a DICOM UID is not one."""
    _, dot, extension = file_name.rpartition(".")
    return bool(dot and extension) and not extension.isdecimal()


def detect_signature_modality(content: Path | bytes) -> Modality | None:
    """Return the modality with whose magic bytes `content` begins, if there is one."""
    modalities = _get_index().modalities
    return next((modality for modality in modalities if modality.has_file_signature(content)), None)


def detect_modality(sources: Sequence[InputSource]) -> Modality:
    """Return the modality of most `sources`. Text files count only if there are no others."""
    modalities, by_suffix = _get_index()
    if not sources:
        return get_default_modality()
    if sources[0].text is not None:
        return next(modality for modality in modalities if modality.has_text_inputs)

    # None counts the names without a known suffix. A tie goes to the first candidate.
    counts = Counter(by_suffix.get(get_suffix(source.name)) for source in sources)
    candidates = [modality for modality in modalities if not modality.has_text_inputs]
    majority = max([*candidates, None], key=counts.__getitem__)
    if not counts[majority]:
        return max(modalities, key=counts.__getitem__)
    if majority:
        # A suffix can be ambiguous: browsers record audio in video containers.
        suffixes = majority.file_suffixes
        alternatives = [other for other in candidates if other.extra_file_suffixes & suffixes]
        if not alternatives:
            return majority
        candidates = [majority, *alternatives]

    ambiguous = [source for source in sources if get_suffix_modality(source.name) is majority]
    for source in ambiguous[:: len(ambiguous) // _MAX_PROBE_COUNT + 1]:
        if detected := _probe_content(source, candidates):
            return detected
    return majority or get_default_modality()


def _probe_content(source: InputSource, candidates: Sequence[Modality]) -> Modality | None:
    try:
        content = source.load_content(streaming=get_suffix_modality(source.name) is not None)
        return next(
            (modality for modality in candidates if modality.matches_content(content)), None
        )
    except UnreadableError:
        return None
