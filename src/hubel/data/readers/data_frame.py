"""pandas and Polars DataFrames, whose inputs are paths, texts, PIL images, arrays or bytes."""

from pathlib import Path
from typing import Any, override

from hubel.core.dataset import Dataset, DatasetReader, ReadOptions
from hubel.core.input_source import create_input_source
from hubel.data.discovery import get_requested_modality
from hubel.data.tabular.columns import build_dataset
from hubel.data.tabular.headers import require_single_column, resolve_column
from hubel.data.tabular.input_columns import PREVIEW_ROW_COUNT, Table, read_table
from hubel.data.tabular.parsing import format_cell
from hubel.data.tabular.paths import PathResolver
from hubel.errors import UnreadableError

_DATASET_NAME = "the DataFrame"


class DataFrameReader(DatasetReader):
    """Reads any object with `columns`. Paths are relative to the working directory."""

    @override
    def accepts_source(self, source: object) -> bool:
        return hasattr(source, "columns")

    @override
    def read_dataset(self, source: Any, options: ReadOptions) -> Dataset:
        if hasattr(source, "notna"):  # pandas has several kinds of missing value.
            source = source.astype(object).where(source.notna(), None)
        values = {str(header): list(source[header]) for header in source.columns}
        content_headers = [
            header
            for header, cells in values.items()
            if any(map(_is_content, cells[:PREVIEW_ROW_COUNT]))
        ]
        if content_headers and options.path_column:
            content_headers = [resolve_column(options.path_column, content_headers, _DATASET_NAME)]
        columns = {
            header: list(map(format_cell, cells))
            for header, cells in values.items()
            if header not in content_headers
        }
        if not content_headers:
            table = Table(_DATASET_NAME, columns, range(len(source)), is_in_memory=True)
            resolver = PathResolver(Path(), modality=get_requested_modality(options))
            return read_table(table, resolver, options)
        input_header = require_single_column(content_headers, "path", _DATASET_NAME)
        inputs = [
            UnreadableError(f"#{index}", "its row has no input")
            if cell is None
            else create_input_source(cell, index)
            for index, cell in enumerate(values[input_header])
        ]
        return build_dataset(_DATASET_NAME, inputs, columns, options)


def _is_content(cell: object) -> bool:
    """Return whether `cell` is an encoded file, a PIL image or a multidimensional array."""
    return isinstance(cell, bytes) or hasattr(cell, "getbands") or getattr(cell, "ndim", 0) > 1
