"""Resolution of table cells to files."""

import os
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

from hubel.core.modality import Modality
from hubel.data.discovery import filter_by_modality, get_suffix_modality, walk_files
from hubel.data.split_names import parse_split
from hubel.errors import DataError

_MAX_NEARBY_DIRECTORIES = 200

# Paths by their normalized name. An input file is also listed by its stem.
_NameIndex = dict[str, list[Path]]


class PathResolver:
    """Finds the files that a column names, ignoring case, Unicode form and missing suffixes.

    Args:
        directory: The table's directory. Cells are paths relative to it. If no cell of a column
            is, they are searched for in all directories below it.
        table_stem: The table's file name without its suffix. If it names a split, the search
            prefers that split's directories.
        modality: The modality that is preferred among files with the same stem.
    """

    def __init__(
        self, directory: Path, table_stem: str = "", modality: Modality | None = None
    ) -> None:
        self.directory = directory
        self._modality = modality
        self._split_prefix = _normalize_name(table_stem) if parse_split(table_stem) else ""
        self._listings: dict[Path, _NameIndex] = {}

    def resolve_paths(self, cells: Sequence[str]) -> list[Path | None]:
        """Return the file that each cell names, or None. Raise `DataError` if one is ambiguous."""
        # One rule applies to the whole column, so a missing file never resolves to another one
        # that has the same name.
        cells = [cell.replace("\\", "/") for cell in cells]
        paths = [self._resolve_relative(cell) for cell in cells]
        return paths if any(paths) else [self._search_recursively(cell) for cell in cells]

    def has_nearby_files(self, cells: Sequence[str]) -> bool:
        """Return whether most `cells` name inputs in `directory` or one level below it."""
        entries = chain.from_iterable(self._list_directory(self.directory).values())
        subdirectories = islice(filter(Path.is_dir, entries), _MAX_NEARBY_DIRECTORIES)
        names = {
            name
            for directory in [self.directory, *subdirectories]
            if os.access(directory, os.R_OK)
            for name, paths in self._list_directory(directory).items()
            if get_suffix_modality(paths[0].name)
        }
        return 2 * sum(_normalize_name(cell) in names for cell in cells) > len(cells)

    def _resolve_relative(self, cell: str) -> Path | None:
        path = self.directory / cell
        # Unlike `Path.is_file`, this never raises for an invalid file name.
        if os.path.isfile(path):  # noqa: PTH113
            return path
        parts = Path(cell).parts
        current = self.directory
        if Path(cell).is_absolute():
            current = Path(path.anchor)
            parts = parts[1:]
        for part in parts:
            if part == "..":
                current = current / part
            elif matches := self._list_directory(current).get(_normalize_name(part)):
                current = self._select_match(cell, matches)
            else:
                return None
        return current if current.is_file() else None

    def _list_directory(self, directory: Path) -> _NameIndex:
        if directory not in self._listings:
            listing = self._listings[directory] = {}
            for path in directory.iterdir() if directory.is_dir() else ():
                names = {path.name, path.stem} if get_suffix_modality(path.name) else {path.name}
                for name in names:
                    listing.setdefault(_normalize_name(name), []).append(path)
        return self._listings[directory]

    def _search_recursively(self, cell: str) -> Path | None:
        *parents, name = _normalize_name(cell).removeprefix("./").split("/")
        matches = [
            path
            for path in self._recursive_index.get(name, ())
            if not parents
            or list(map(_normalize_name, path.parent.parts[-len(parents) :])) == parents
        ]
        # `train.csv` refers to `train/` or `train_images/`, even if `test/` has the same names.
        if self._has_split_directory:
            matches = list(filter(self._is_in_split_directory, matches))
        return self._select_match(cell, matches) if matches else None

    @cached_property
    def _recursive_index(self) -> _NameIndex:
        index: _NameIndex = {}
        for path in walk_files(self.directory):
            if get_suffix_modality(path.name):
                index.setdefault(_normalize_name(path.name), []).append(path)
                index.setdefault(_normalize_name(path.stem), []).append(path)
        return index

    @cached_property
    def _has_split_directory(self) -> bool:
        return bool(self._split_prefix) and any(
            self._is_in_split_directory(paths[0]) or self._is_in_split_directory(paths[-1])
            for paths in self._recursive_index.values()
        )

    def _is_in_split_directory(self, path: Path) -> bool:
        parents = path.relative_to(self.directory).parts[:-1]
        return any(_normalize_name(parent).startswith(self._split_prefix) for parent in parents)

    def _select_match(self, cell: str, matches: list[Path]) -> Path:
        if len(matches) > 1:
            # An image often shares its stem with a text file or with a live photo's video.
            matches = filter_by_modality(matches, self._modality)
        if len(matches) > 1:
            raise DataError(
                f"'{cell}' could be {matches[0]} or {matches[1]}. "
                "Write its full path, relative to the table."
            )
        return matches[0]


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
