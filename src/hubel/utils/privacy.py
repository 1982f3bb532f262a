"""Rules that keep rare tokens of the training data out of a model's vocabulary."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Set
from itertools import islice
from typing import NamedTuple

MAX_TOKEN_LENGTH = 24
# Allows years, ordinals and tokens such as "mp3".
MAX_TOKEN_LENGTH_WITH_DIGITS = 4

# Lengths in characters. Two texts share a context if they have the same `_ANCHOR_LENGTH` letters
# on either side of the token, or `_MAX_SHINGLE_OVERLAP` of the shingles within `_WINDOW_LENGTH`.
_ANCHOR_LENGTH = 6
_WINDOW_LENGTH = 80
_SHINGLE_LENGTH, _SHINGLE_STRIDE = 8, 3
_MAX_SHINGLE_OVERLAP = 0.4
_MAX_OCCURRENCES_PER_TEXT = 4
# Everything except letters and emoji.
_IGNORED_CHARACTERS = re.compile("(?:[^\\w\u2600-\u27bf\U0001f000-\U0001faff]|[\\d_])+")


class _Context(NamedTuple):
    """The normalized text around one occurrence of a token."""

    left: str
    token: str
    right: str

    def occurs_in(self, normalized_text: str) -> bool:
        left, token, right = self
        if left and left[-_ANCHOR_LENGTH:] + token in normalized_text:
            return True
        if right and token + right[:_ANCHOR_LENGTH] in normalized_text:
            return True
        matches = [
            side[start : start + _SHINGLE_LENGTH] in normalized_text
            for side in (left, right)
            for start in range(0, len(side) - _SHINGLE_LENGTH + 1, _SHINGLE_STRIDE)
        ]
        return sum(matches) > _MAX_SHINGLE_OVERLAP * len(matches)


def is_identifier_like(token: str) -> bool:
    """Return whether `token` looks like an account number, key or generated password."""
    has_digit = any(map(str.isdigit, token))
    return len(token) > (MAX_TOKEN_LENGTH_WITH_DIGITS if has_digit else MAX_TOKEN_LENGTH)


def find_supported_patterns(
    texts: Iterable[str], get_patterns: Callable[[str], Set[str]], min_contexts: int
) -> set[str]:
    """Return the patterns that occur in at least `min_contexts` texts with unrelated contexts.

    `get_patterns` returns the candidate substrings of one text. A text does not count if it
    repeats a context of a text that already counted, so copies, quotations and records that differ
    in a greeting or a timestamp count once. Each pattern stores a bounded number of contexts, so
    the cost is linear in the number of texts.
    """
    supported: set[str] = set()
    contexts: dict[str, list[list[_Context]]] = {}
    visited_texts: set[str] = set()
    # Shortest first, so that a record is counted before the longer texts that quote it.
    for text in sorted(texts, key=len):
        normalized_text = _normalize_text(text)
        if normalized_text in visited_texts:
            continue
        visited_texts.add(normalized_text)
        for pattern in get_patterns(text) - supported:
            counted = contexts.setdefault(pattern, [])
            if any(context.occurs_in(normalized_text) for entry in counted for context in entry):
                continue
            if len(counted) + 1 >= min_contexts:
                supported.add(pattern)
                del contexts[pattern]
            else:
                occurrences = _iterate_contexts(text, pattern)
                counted.append(list(islice(occurrences, _MAX_OCCURRENCES_PER_TEXT)))
    return supported


def _iterate_contexts(text: str, pattern: str) -> Iterator[_Context]:
    token, start = _normalize_text(pattern), text.find(pattern)
    while start >= 0:
        end = start + len(pattern)
        left, right = text[max(start - _WINDOW_LENGTH, 0) : start], text[end : end + _WINDOW_LENGTH]
        yield _Context(_normalize_text(left), token, _normalize_text(right))
        start = text.find(pattern, end)


def _normalize_text(text: str) -> str:
    """Remove spacing, punctuation, digits and accents from a text that is in lower case."""
    return _IGNORED_CHARACTERS.sub("", unicodedata.normalize("NFKD", text))
