"""Numbers as people type them: with a decimal comma, grouped digits, a currency or a unit."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from hubel.errors import DataError

# The cells that mean that there is no measurement, in lowercase.
MISSING_CELLS = frozenset(
    ("", "na", "n/a", "n.a.", "nan", "null", "none", "?", "-", "--", "\N{EN DASH}", "\N{EM DASH}")
)

# The square of a larger value would overflow float32.
_MAX_MAGNITUDE = 1e18
_QUANTITY = re.compile(
    r"""(?P<sign>[-+]?)\ ?
    (?P<prefix>[A-Z]{0,2}[$€£¥₹₩₽]|(?:USD|EUR|GBP|CHF)|%)?\ ?
    (?P<inner_sign>-?)
    (?P<digits>[.,]?\d(?:[\d.,'\ ]*\d)?\.?)
    (?P<exponent>[eE][-+]?\d+)?\ ?
    (?P<suffix>(?:[^\W\d_]|[%‰°$€£¥₹₩₽])(?:[^\W\d_]|[%°/.]){0,11}[23]?)?""",
    re.VERBOSE,
)
# For each decimal mark, the digits that are valid with it. India groups all but the last by two.
_DIGITS_BY_MARK = {
    mark: re.compile(
        rf"(\d*|[1-9]\d{{0,2}}([{separator}' ])(\d{{2}}\2)*\d{{3}}(\2\d{{3}})*)([{mark}]\d*)?"
    )
    for mark, separator in (".,", ",.")
}
_PUNCTUATION = str.maketrans(
    {"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"}
)


class Quantity(NamedTuple):
    """A cell's unit, and its number in Python's syntax for each decimal mark that it is valid with.

    `1,5` has one reading, `15` has two equal ones, and `1,500` has two different ones.
    """

    readings: dict[str, str]
    unit: str


def parse_quantity(cell: str) -> Quantity | None:
    """Return the readings of `cell`, or None if it is not a number with an optional unit."""
    text = unicodedata.normalize("NFKC", cell).translate(_PUNCTUATION).strip()
    if text.startswith("(") and text.endswith(")"):  # Accountants write negative amounts so.
        text = f"-{text[1:-1]}"
    match = _QUANTITY.fullmatch(text)
    if not match or (match["prefix"] and match["suffix"]):
        return None
    sign = "-" if "-" in (match["sign"], match["inner_sign"]) else ""
    readings = {}
    for mark, pattern in _DIGITS_BY_MARK.items():
        if pattern.fullmatch(match["digits"]):
            digits = re.sub(rf"[^\d{mark}]", "", match["digits"]).replace(mark, ".")
            readings[mark] = f"{sign}{digits}{match['exponent'] or ''}"
    return Quantity(readings, match["prefix"] or match["suffix"] or "") if readings else None


def parse_quantities(
    cells: Iterable[str], table_name: str, *, has_decimal_comma: bool = False
) -> tuple[dict[str, str], str]:
    """Read the cells of one column, in which the unambiguous ones reveal the decimal mark.

    Args:
        cells: The cells, none of which is missing.
        table_name: The name of the table in messages.
        has_decimal_comma: Whether the table's delimiter suggests a decimal comma.

    Returns:
        Each distinct cell's number in Python's syntax, and the unit of the column.

    Raises:
        DataError: If a cell is no number or is ambiguous, or if the units differ.
    """
    quantities = {}
    for cell in dict.fromkeys(cells):
        quantity = parse_quantity(cell)
        if not quantity or any(
            abs(float(number)) > _MAX_MAGNITUDE for number in quantity.readings.values()
        ):
            raise DataError(
                f"In {table_name}, the value '{cell[:80]}' is not a number up to "
                f"{_MAX_MAGNITUDE:g}. Correct it, or leave its cell empty to skip the row. If the "
                "labels are classes, pass --task label."
            )
        quantities[cell] = quantity
    marks = {mark for readings, _ in quantities.values() if len(readings) == 1 for mark in readings}
    numbers = {
        cell: _select_reading(cell, quantity, marks, table_name, has_decimal_comma)
        for cell, quantity in quantities.items()
    }
    # Zero is the same in every unit.
    units = {cell: unit for cell, (_, unit) in quantities.items() if unit or float(numbers[cell])}
    examples = list({get_unit_key(unit): cell for cell, unit in units.items()}.values())
    if len(examples) > 1:
        raise DataError(
            f"In {table_name}, the values '{examples[0]}' and '{examples[1]}' have different "
            "units. Write all values with the same unit, or all without one."
        )
    return numbers, max(units.values(), key=len, default="")


def get_unit_key(unit: str) -> str:
    """Return a key that is equal for `Years` and `year`, but not for `ms` and `m`."""
    key = unit.casefold().removesuffix(".")
    return key.removesuffix("s") if len(key) > 2 else key


def format_quantity(number: str, unit: str) -> str:
    """Return `number` with any `unit`, in a form that `parse_quantity` reads."""
    if unit and unicodedata.category(unit[-1]) == "Sc":
        return f"{unit}{number}"
    return f"{number}{unit}" if unit in ("", "%", "°") else f"{number} {unit}"


def _select_reading(
    cell: str, quantity: Quantity, marks: set[str], table_name: str, has_decimal_comma: bool
) -> str:
    """Return the number in `cell`. `marks` are the decimal marks that its column certainly uses."""
    readings = quantity.readings
    if len(set(readings.values())) == 1:
        return next(iter(readings.values()))
    if len(marks) == 1:
        return readings[next(iter(marks))]
    usual_mark = "," if has_decimal_comma else "."
    if not marks and usual_mark in cell.removesuffix(quantity.unit):
        return readings[usual_mark]
    first, second = sorted(readings.values(), key=len)
    raise DataError(
        f"In {table_name}, the value '{cell}' could be {first} or {second}. Write the values "
        "without a thousands separator, and at least one decimal with a point, as in 0.5."
    )
