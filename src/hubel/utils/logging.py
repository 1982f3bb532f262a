"""The `hubel` logger, which writes to stderr, and helpers that format its messages."""

import logging
import re
import sys
from collections.abc import Iterable
from itertools import islice

logger = logging.getLogger("hubel")

# C0 and C1 control codes, bidirectional overrides and lone surrogates.
_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: object) -> str:
    """Return `str(text)` with control characters escaped, so a terminal prints it literally."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], str(text))


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Read `sys.stderr` on each call, because progress bars and notebooks replace the stream.
        print(escape_control_characters(record.getMessage()), file=sys.stderr, flush=True)


logger.addHandler(_StderrHandler())
logger.setLevel(logger.level or logging.INFO)
logger.propagate = False


def format_count(count: int, noun: str) -> str:
    """Return `count` with the singular or plural of `noun`: '1 class', '1,200 classes'."""
    if count == 1:
        return f"1 {noun}"
    if noun.endswith("y"):
        return f"{count:,} {noun[:-1]}ies"
    return f"{count:,} {noun}{'es' if noun.endswith('s') else 's'}"


def format_list(items: Iterable[object], max_count: int = 5) -> str:
    """Join the first `max_count` items with commas, and add '...' if there are more."""
    texts = [str(item) for item in islice(items, max_count + 1)]
    return ", ".join(texts[:max_count]) + (", ..." if len(texts) > max_count else "")


def format_duration(seconds: float) -> str:
    """Return '45 s' below two minutes, and '3 min' from there on."""
    return f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
