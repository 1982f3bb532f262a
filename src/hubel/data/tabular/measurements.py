"""Whether a column of numbers holds measurements rather than classes, and its parsing."""

import re
from collections import Counter
from collections.abc import Sequence

from hubel.core.task import LabelFormat
from hubel.data.tabular.headers import filter_by_role, has_role, normalize_header
from hubel.data.tabular.labels import ERROR_CELLS, Columns, ParsedLabels
from hubel.data.tabular.numbers import (
    MISSING_CELLS,
    format_quantity,
    get_unit_key,
    parse_quantities,
    parse_quantity,
)

# Up to this many distinct numbers can be grades or class IDs.
MAX_GRADE_COUNT = 20
# Even a few distinct decimals are measurements, if most of them occur once.
_MIN_DECIMAL_COUNT = 5
# The rest of a column of measurements may be typing errors, which parsing reports.
_MIN_NUMBER_FRACTION = 0.9
_CLASS_HEADER = re.compile(r"(class|categor|tag|intent).*|.*(code|labelid|targetid)|id")
_MEASUREMENT_WORD = re.compile(
    "value|score|age|count|price|weight|mass|size|length|width|height|depth|area|angle|speed"
    "|duration|year|temperature|grade|rating|severity|percent|percentage|amount|quantity"
)
_LEADING_ZERO = re.compile(r"0\d")


def is_measurement_column(header: str, cells: Sequence[str]) -> bool:
    """Return whether `cells` should select regression if the user has named no task."""
    counts = Counter(filter(_is_present, cells))
    if len(counts) < _MIN_DECIMAL_COUNT or _CLASS_HEADER.fullmatch(normalize_header(header)):
        return False
    quantities = {cell: quantity for cell in counts if (quantity := parse_quantity(cell))}
    # Codes such as `7A` and `12B` have many different suffixes.
    units = Counter(get_unit_key(unit) for _, unit in quantities.values())
    if max(units.values(), default=0) < _MIN_NUMBER_FRACTION * len(counts):
        return False
    if any(map(_LEADING_ZERO.match, quantities)):
        return False
    numbers = {min(map(float, readings.values()), key=abs) for readings, _ in quantities.values()}
    has_many_values = len(numbers) > MAX_GRADE_COUNT
    if not all(map(float.is_integer, numbers)):
        return has_many_values or 2 * len(numbers) > counts.total()
    if not has_many_values:
        return False
    if any(units) or min(numbers) < -1 or _names_measurement(header):
        return True
    # Integers under a header such as `label` are class IDs, or digits that an image shows.
    singleton_count = list(counts.values()).count(1)
    return not has_role(header, "label") and 4 * singleton_count > len(counts)


def find_number_columns(columns: Columns) -> list[str]:
    """Return the columns that are the most likely to hold the values of a regression."""
    if label_headers := filter_by_role(columns, "label"):
        numeric_headers = [header for header in label_headers if _has_numbers(columns[header])]
        if numeric_headers:
            return numeric_headers
    numeric_headers = [
        header
        for header, cells in columns.items()
        if _has_numbers(cells)
        and not has_role(header, "path")
        and not _is_row_number(header, cells)
    ]
    return numeric_headers or label_headers or list(columns)


def parse_number_column(
    cells: Sequence[str], table_name: str, *, has_decimal_comma: bool
) -> ParsedLabels:
    """Return each cell in a form that is unambiguous by itself. A missing value has no label."""
    numbers, unit = parse_quantities(
        filter(_is_present, cells), table_name, has_decimal_comma=has_decimal_comma
    )
    labels = {
        cell: (format_quantity(repr(float(number)).removesuffix(".0"), unit),)
        for cell, number in numbers.items()
    }
    return ParsedLabels([labels.get(cell, ()) for cell in cells], LabelFormat.NUMBER)


def _is_present(cell: str) -> bool:
    return cell.casefold() not in MISSING_CELLS and cell not in ERROR_CELLS


def _names_measurement(header: str) -> bool:
    return any(map(_MEASUREMENT_WORD.fullmatch, re.findall("[a-z]+", header.casefold())))


def _has_numbers(cells: Sequence[str]) -> bool:
    distinct_cells = set(filter(_is_present, cells))
    return 2 * sum(map(bool, map(parse_quantity, distinct_cells))) > len(distinct_cells)


def _is_row_number(header: str, cells: Sequence[str]) -> bool:
    if _names_measurement(header) or not all(map(str.isdecimal, cells)):
        return False
    return list(map(int, cells)) in ([*range(len(cells))], [*range(1, len(cells) + 1)])
