"""Reading of the cell values of an Excel workbook."""

import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from hubel.data.tabular.text_files import check_table_size
from hubel.errors import DataError, HubelError, summarize_error
from hubel.utils.logging import format_list

_MERGED_RANGE = re.compile(rb"""[<:]mergeCell\s[^>]*?ref=["']([A-Z]+\d+:[A-Z]+\d+)""")


def read_workbook(path: Path, sheet_name: str | None, max_rows: int) -> dict[str, list[list[Any]]]:
    """Return the rows of the worksheet `sheet_name`, or else of each visible one, by its title.

    Args:
        path: An `.xlsx` or `.xlsm` file.
        sheet_name: A title, in any letter case.
        max_rows: The number of rows of a worksheet after which reading stops.

    Raises:
        DataError: If the file is corrupt or too large, or has no worksheet `sheet_name`.
    """
    import openpyxl

    with path.open("rb") as stream, warnings.catch_warnings():
        # openpyxl warns about styles and extensions that it would not save.
        warnings.filterwarnings("ignore", module="openpyxl")
        try:
            members = zipfile.ZipFile(stream).infolist()
            check_table_size(path, sum(member.file_size for member in members))
            sheets = openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets
            selected_sheets = _select_sheets(path, sheets, sheet_name)
            return {sheet.title: _read_rows(sheet, max_rows) for sheet in selected_sheets}
        except HubelError:
            raise
        except Exception as error:  # The zip and XML parsers share no base exception.
            raise DataError(
                f"Cannot read {path}: it is corrupt, encrypted or not an Excel workbook "
                f"({summarize_error(error)}). Save it again as .xlsx or CSV."
            ) from error


def _select_sheets(path: Path, sheets: list[Any], sheet_name: str | None) -> list[Any]:
    if sheet_name is None:
        return [sheet for sheet in sheets if sheet.sheet_state == "visible"]
    if matches := [sheet for sheet in sheets if sheet.title.casefold() == sheet_name.casefold()]:
        return matches
    raise DataError(
        f"{path} has no sheet '{sheet_name}'. Pass --sheet with one of "
        f"{format_list((sheet.title for sheet in sheets), len(sheets))}."
    )


def _read_rows(sheet: Any, max_rows: int) -> list[list[Any]]:
    from openpyxl.utils import range_boundaries

    sheet.reset_dimensions()  # Some programs store wrong dimensions.
    rows = []
    for cells in sheet.iter_rows():
        rows.append(list(map(_get_displayed_value, cells)))
        if len(rows) > max_rows:
            break
    # Only openpyxl's editable mode lists merged ranges, and it creates an object per merged cell.
    with sheet._get_source() as source:
        merged_ranges = _MERGED_RANGE.findall(source.read())
    for reference in merged_ranges:
        column_number, first_row_number, _, last_row_number = range_boundaries(reference.decode())
        merged_rows = rows[first_row_number - 1 : last_row_number]
        # A value is repeated downwards only, so that a title across all columns stays one cell.
        for row in merged_rows:
            row.extend([None] * (column_number - len(row)))
            row[column_number - 1] = merged_rows[0][column_number - 1]
    return rows


def _get_displayed_value(cell: Any) -> Any:
    """Restore leading zeros: Excel stores 007 as the number 7 with the format `000`."""
    is_padded = isinstance(cell.value, int) and set(cell.number_format or "") == {"0"}
    return str(cell.value).zfill(len(cell.number_format)) if is_padded else cell.value
