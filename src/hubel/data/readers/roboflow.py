"""Roboflow's `_classes.csv`: a column of file names, and one 0/1 column per class."""

from dataclasses import replace
from pathlib import Path
from typing import override

from hubel.core.dataset import Dataset, ReadOptions
from hubel.data.readers.base import PathReader
from hubel.data.readers.table import TableReader, read_annotation_table
from hubel.data.tabular.labels import parse_binary_columns
from hubel.data.tabular.parsing import format_cell, parse_sheets
from hubel.data.tabular.tables import Table, create_table

_UNLABELED_HEADER = "Unlabeled"


class RoboflowReader(PathReader):
    """Reads each column as a class, even one that is called `label`, `group` or `text`."""

    @override
    def accepts_path(self, path: Path) -> bool:
        return path.name == "_classes.csv"

    @override
    def read_path(self, path: Path, options: ReadOptions) -> Dataset:
        (sheet,) = parse_sheets(path, options)
        table = create_table(str(path), sheet, options) if sheet.rows else Table("", {}, ())
        columns = dict(table.columns)
        paths = columns.pop("filename", ())
        values = {cell for cells in columns.values() for cell in cells}
        if not paths or values - {"0", "1"} or not values or options.label_column is not None:
            return TableReader().read_path(path, options)  # The file was edited.
        unlabeled_cells = columns.pop(_UNLABELED_HEADER, ()) if len(columns) > 1 else ()
        indices = [index for index, cell in enumerate(unlabeled_cells) if cell == "1"]
        label_rows = parse_binary_columns(columns, None, table.name).rows
        table = replace(
            table,
            columns={"path": paths, "label": list(map(format_cell, label_rows))},
            excluded_rows=dict.fromkeys(indices, "it is not annotated"),
        )
        return read_annotation_table(path, table, options, "Roboflow export")
