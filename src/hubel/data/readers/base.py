"""A base class for readers of local files and directories."""

from abc import abstractmethod
from pathlib import Path
from typing import ClassVar, cast, override

from hubel.core.dataset import Dataset, DatasetReader, ReadOptions


class PathReader(DatasetReader):
    """Reads an existing path. A subclass sets `suffixes` or overrides `accepts_path`."""

    # Lowercase suffixes, with the dot.
    suffixes: ClassVar[tuple[str, ...]] = ()

    def accepts_path(self, path: Path) -> bool:
        """Return whether this reader handles the file or directory at `path`."""
        return path.suffix.lower() in self.suffixes

    @abstractmethod
    def read_path(self, path: Path, options: ReadOptions) -> Dataset:
        """List the samples at `path`, or raise `DataError`."""

    @override
    def accepts_source(self, source: object) -> bool:
        return isinstance(source, Path) and self.accepts_path(source)

    @override
    def read_dataset(self, source: object, options: ReadOptions) -> Dataset:
        return self.read_path(cast(Path, source), options)
