"""Interprets input arguments: as paths, or for a model of texts also as literal texts."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from hubel import ranks
from hubel.core.modality import Modality
from hubel.data.inputs import is_text_file_name
from hubel.errors import UsageError

_STDIN_ARGUMENT = "-"


def parse_inputs(arguments: list[str], modality: Modality) -> Iterator[str | Path]:
    """Yield the inputs of `predict`. For a model of texts, each line of stdin is one input."""
    if not modality.has_text_inputs:
        if not arguments:
            raise UsageError(f"No inputs were given. Pass {modality.noun} files or directories.")
        yield from arguments
        return
    if not arguments and sys.stdin.isatty():
        raise UsageError(
            "No inputs were given. Pass a quoted text or a table, or pipe texts to standard input."
        )
    for argument in arguments or [_STDIN_ARGUMENT]:
        if argument == _STDIN_ARGUMENT:
            yield from (line.rstrip("\r\n") for line in _read_stdin_lines())
        else:
            yield Path(argument) if _is_path(argument) else argument


def parse_single_input(argument: str, modality: Modality) -> str | Path:
    """Return the input of `explain`. For a model of texts, all of stdin is one input."""
    if not modality.has_text_inputs or _is_path(argument):
        return Path(argument)
    return "".join(_read_stdin_lines()) if argument == _STDIN_ARGUMENT else argument


def _is_path(argument: str) -> bool:
    """A mistyped file name counts as a path, so that it fails and is not classified as text."""
    is_single_word = len(argument.split()) == 1 and "://" not in argument
    # Unlike `Path.exists`, this does not raise an error for a text that is too long for a path.
    return os.path.exists(argument) or (is_single_word and is_text_file_name(argument))  # noqa: PTH110


def _read_stdin_lines() -> Iterator[str]:
    if ranks.get_world_size() > 1:
        raise UsageError("Several ranks cannot share standard input. Pass a table of texts.")
    sys.stdin.reconfigure(encoding="utf-8-sig", errors="replace")  # type: ignore[union-attr]
    return iter(sys.stdin)
