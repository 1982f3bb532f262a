"""Layout patterns, with which the user says where the label is in a file's path."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache

from hubel.core.dataset import Sample
from hubel.data.readers.file_tree import Directories, FileEntry
from hubel.data.split_names import count_common_directories, find_directory_split
from hubel.errors import DataError, UsageError
from hubel.utils.logging import format_list

_TOKEN = re.compile(r"(\{[^{}/]*\}|\*\*/|\*)")
_TOKEN_PATTERNS = {
    "{label}": "(?P<label>[^/]+?)",
    "{group}": "(?P<group>[^/]+?)",
    "{split}": "[^/]+?",
    "{number}": r"\d+",
    "**/": "(?:[^/]+/)*",
    "*": "[^/]*",
}
# As in `cat.0.jpg` and `great_dane_12.jpg`, or else in `cat_0a1b.jpg`.
_LABELED_FILE_NAMES = {
    "{number}.*": re.compile(r"(.*?[^\W\d_])([ ._-]*)\d+\.\w+"),
    "*": re.compile(r"([^ ._-]+)([ ._-]).+\.\w+"),
}
_MAX_INSPECTED_NAMES = 10_000


class AmbiguousLayoutError(DataError):
    """The directories can be read in several ways, among which `layout` chooses."""


class UnmatchedLayoutError(DataError):
    """No file matches the `layout` that the user gave."""


def create_ambiguity_error(
    name: str, observation: str, readings: Mapping[str, Sequence[str]]
) -> AmbiguousLayoutError:
    """Return an error that lists `readings`: the class names that each layout would give."""
    choices = [
        f"--layout '{layout}' for the classes {format_list(class_names)}"
        for layout, class_names in readings.items()
    ]
    return AmbiguousLayoutError(f"In {name}, {observation}. Pass {', or '.join(choices)}.")


def match_layout(layout: str, entries: Sequence[FileEntry]) -> list[Sample | None]:
    """Return the sample for each of `entries`, or None if its path does not start with `layout`.

    Raises:
        UsageError: If `layout` is not a valid pattern.
    """
    pattern = _compile_layout(layout)
    find_split = cache(find_directory_split)
    depth = count_common_directories({entry.directories for entry in entries})
    samples: list[Sample | None] = []
    for entry in entries:
        if not (match := pattern.match(entry.relative_path)):
            samples.append(None)
            continue
        # A class may be called `test`, so the directory that holds the label names no split.
        label_index = match.string.count("/", 0, match.start("label"))
        directories = list(entry.directories)
        if label_index < len(directories):
            directories[label_index] = directories[label_index].replace(match["label"], "", 1)
        split = find_split(tuple(directories[depth:]))
        group_id = match.groupdict().get("group", "")
        samples.append(Sample(entry.source, (match["label"],), split, group_id))
    return samples


def suggest_file_name_layout(entries: Sequence[FileEntry]) -> tuple[str, list[str]] | None:
    """Return a layout and its classes if the file names start with a few recurring words."""
    entries = entries[:: len(entries) // _MAX_INSPECTED_NAMES + 1]
    for ending, pattern in _LABELED_FILE_NAMES.items():
        matches = [match for entry in entries if (match := pattern.fullmatch(entry.file_name))]
        counts = Counter(match[1] for match in matches)
        if 2 * len(matches) > len(entries) and 1 < len(counts) <= len(matches) / 2:
            separator = Counter(match[2] for match in matches).most_common(1)[0][0]
            return f"**/{{label}}{separator}{ending}", list(counts)
    return None


def join_layout(prefix: Directories, *components: str) -> str:
    """Return the layout that has `components` below the directories `prefix`."""
    return "/".join((*prefix, *components))


def _compile_layout(layout: str) -> re.Pattern[str]:
    text = layout.replace("\\", "/").removeprefix("./").removesuffix("/**").rstrip("/")
    pieces = _TOKEN.split(text)
    tokens = pieces[1::2]
    is_known = set(tokens) <= _TOKEN_PATTERNS.keys()
    if not is_known or tokens.count("{label}") != 1 or tokens.count("{group}") > 1:
        raise UsageError(
            f"layout='{layout}' is invalid. Expected a path with one {{label}}, and optionally "
            "{group}, {split}, {number}, * and **/, such as '{group}/{label}' or '{label}_*.jpg'."
        )
    # A placeholder that is the whole last component names a directory, never a file.
    is_directory = text.rpartition("/")[2] in _TOKEN_PATTERNS.keys() - {"*"}
    pattern = "".join(_TOKEN_PATTERNS.get(piece) or re.escape(piece) for piece in pieces)
    return re.compile(pattern + ("/" if is_directory else "(?:/|$)"), re.IGNORECASE)
