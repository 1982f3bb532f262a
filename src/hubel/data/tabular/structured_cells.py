"""Parsing of label cells that hold a list or an object, as JSON or as a Python literal."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from hubel.data.tabular.headers import has_role
from hubel.errors import DataError

_MAX_EXAMPLE_LENGTH = 80
_MAX_DEPTH = 4
_LABEL_KEYS = ("choices", "name")
_REGION_KEYS = {"bbox", "box", "points", "rle", "segmentation", "x", "xmin", "left"}
_TRUTH_VALUES = {"true": True, "1": True, "false": False, "0": False}


def create_detection_error(name: object, description: str) -> DataError:
    """Return the error for the file `name`, which is `description` and locates objects."""
    return DataError(
        f"{name} is {description}, for object detection or segmentation. Hubel classifies whole "
        "inputs: export one label or a list of labels per input, or crop the objects into class "
        "directories."
    )


def parse_list(cell: str) -> tuple[str, ...] | None:
    """Return the elements of a list literal, or None if `cell` is not one."""
    value = _parse_literal(cell)
    if not isinstance(value, list):
        return None
    return tuple(filter(None, (str(element).strip() for element in value)))


def parse_structured_cell(cell: str, table_name: str) -> tuple[str, ...] | None:
    """Return the class names in a list or an object, or None if `cell` is plain text.

    Raises:
        DataError: If `cell` describes regions, is malformed, or has no recognizable labels.
    """
    value = _parse_literal(cell)
    if value is None and not re.match(r"""\[?\s*\{\s*["']|\[\s*["']""", cell):
        return None
    names = None if value is None else _extract_names(value, table_name)
    if names is None:
        raise DataError(
            f"In {table_name}, the cell {cell[:_MAX_EXAMPLE_LENGTH]} is not a label. Expected a "
            'name, a list of names or {"choices": [...]}. Choose a column with --label-column.'
        )
    return tuple(filter(None, names))


def _parse_literal(cell: str) -> Any:
    """Parse JSON, a container as pandas writes it, or a list as NumPy does: `['a' 'b']`."""
    if cell[:1] + cell[-1:] not in ("[]", "{}", "()"):
        return None
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    is_numeric = cell.replace(" ", "")[1:-1].isdigit()
    missing_comma = r"(?<=\d)\s+(?=\d)" if is_numeric else r"""(?<=['"])\s+(?=['"])"""
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        value = ast.literal_eval(re.sub(missing_comma, ",", cell))
        if isinstance(value, list | tuple | set):
            return sorted(value, key=str) if isinstance(value, set) else list(value)
        return value if isinstance(value, dict) else None
    return None


def _extract_names(value: Any, table_name: str, depth: int = 0) -> list[str] | None:
    if depth > _MAX_DEPTH:
        return None
    if isinstance(value, dict):
        if not _REGION_KEYS.isdisjoint(value):
            raise create_detection_error(table_name, "a table of regions")
        if isinstance(paths := value.get("taxonomy"), list):
            return [
                "/".join(map(str, path if isinstance(path, list) else [path])) for path in paths
            ]
        keys = [key for key in value if key in _LABEL_KEYS or has_role(str(key), "label")]
        if len(keys) == 1:
            return _extract_names(value[keys[0]], table_name, depth + 1)
        flags = {str(key): _TRUTH_VALUES.get(str(flag).lower()) for key, flag in value.items()}
        return None if None in flags.values() else [key for key, flag in flags.items() if flag]
    if not isinstance(value, list):
        return [] if value is None else [str(value).strip()]
    names: list[str] = []
    for element in value:
        # A list of lists holds coordinates or spans.
        is_nested = isinstance(element, list)
        element_names = None if is_nested else _extract_names(element, table_name, depth + 1)
        if element_names is None:
            return None
        names += element_names
    return names
