"""The base class of the settings, and parsers and error messages for their values."""

import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1, "": 1}
_DURATION_PART = (
    r"(\d+(?:\.\d+)?)\s*(?:(h)(?:ours?|r)?|(m)(?:in(?:utes?)?)?|(s)(?:ec(?:onds?)?)?|$)\s*"
)


class FrozenConfig(BaseModel):
    """An immutable record that rejects unknown fields."""

    model_config = ConfigDict(frozen=True, extra="forbid")


def parse_duration(value: object) -> object:
    """Convert a string such as `1h30m` to seconds. Other values pass through."""
    if not isinstance(value, str):
        return value
    text = value.strip().lower()
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise ValueError(f"expected a duration such as 90s, 10m or 1h30m, not '{value}'")
    parts = re.findall(_DURATION_PART, text)
    return sum(float(amount) * _UNIT_SECONDS["".join(unit)] for amount, *unit in parts)


def parse_fraction(value: object) -> object:
    """Convert a string such as `4/255` to a float. Other values pass through."""
    try:
        return float(Fraction(value.replace(" ", ""))) if isinstance(value, str) else value
    except (ValueError, ZeroDivisionError, OverflowError) as error:
        raise ValueError(
            f"expected a number or a fraction such as 0.1 or 4/255, not '{value}'"
        ) from error


Duration = Annotated[float, BeforeValidator(parse_duration), Field(gt=0, allow_inf_nan=False)]
OptionalFraction = Annotated[float | None, BeforeValidator(parse_fraction)]


def parse_name_list(names: str | Sequence[str]) -> list[str]:
    """Return the distinct lowercase names in `"fgsm, PGD"` or `["fgsm", "pgd"]`."""
    text = names if isinstance(names, str) else " ".join(names)
    return list(dict.fromkeys(text.replace(",", " ").lower().split()))


def format_validation_error(error: ValidationError) -> str:
    """Return one line that names up to five invalid fields, their values and the constraints."""
    # Pydantic also reports a list as too short when all of its items are invalid.
    details = [item for item in error.errors() if item["type"] != "too_short"] or error.errors()
    messages = []
    for detail in details[:5]:
        message = detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "extra_forbidden":
            message = "unknown field"
        elif detail["type"] != "value_error" and isinstance(detail["input"], str | int | float):
            message += f", not {detail['input']!r:.80}"
        messages.append(_format_location(detail["loc"]) + message)
    return "; ".join(messages)


def _format_location(location: tuple[int | str, ...]) -> str:
    match location:
        case ("layers", int(index), *rest):
            return ", ".join([f"layer {index + 1}", *map(str, rest)]) + ": "
    return ".".join(map(str, location)) + ": " if location else ""
