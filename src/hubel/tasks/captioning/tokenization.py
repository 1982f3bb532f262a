"""Splits captions into words, and selects the vocabulary."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from hubel.core.task import LabelLists
from hubel.errors import DataError
from hubel.utils.privacy import is_identifier_like

# The first entry of the vocabulary. It replaces all rare words, and is never generated.
UNKNOWN_TOKEN = "\N{HORIZONTAL ELLIPSIS}"
# The ID that begins, ends and pads a caption, and the ID of `UNKNOWN_TOKEN`.
END_ID = 0
UNKNOWN_ID = 1
MAX_VOCABULARY_SIZE = 10_000
# The vocabulary is shared with the model, so a word must describe this many unrelated images.
MIN_GROUPS_PER_WORD = 3
# With fewer groups than this, one group less is required.
SMALL_DATASET_GROUP_COUNT = 20
# Chinese and Japanese have no spaces between words, so each character is a token.
_CJK_CHARACTER = "[\u3040-\u30ff\u3400-\u9fff]"


def split_words(caption: str) -> list[str]:
    """Return the lowercase words of `caption`. Apostrophes in a word are its only punctuation."""
    text = unicodedata.normalize("NFC", caption).lower()
    # NUL protects these apostrophes from the removal of punctuation.
    text = re.sub(r"(?<=\w)['\u2019](?=\w)", "\0", text)
    text = "".join(
        " " if unicodedata.category(character)[0] == "P" else character for character in text
    )
    return re.sub(_CJK_CHARACTER, r" \g<0> ", text).replace("\0", "'").split()


def join_words(words: Iterable[str]) -> str:
    """Join `words` with spaces, except between Chinese or Japanese characters."""
    return re.sub(f"(?<={_CJK_CHARACTER}) (?={_CJK_CHARACTER})", "", " ".join(words))


def select_frequent_words(captions: Iterable[str]) -> list[str]:
    """Return the sorted words of `captions`, without those that are too rare to be learned.

    A word must occur up to five times: the highest minimum that drops at most 5% of all tokens.
    """
    counts = Counter(word for caption in captions for word in split_words(caption))
    min_count = max(
        threshold
        for threshold in range(1, 6)
        if sum(count for count in counts.values() if count < threshold) <= counts.total() / 20
    )
    frequent = counts.most_common(MAX_VOCABULARY_SIZE)
    return sorted(word for word, count in frequent if count >= min_count)


def select_public_words(
    words: Sequence[str], labels: LabelLists, group_ids: Sequence[int]
) -> list[str]:
    """Return `words` without identifiers, and without words that describe too few groups.

    Unlike the vocabulary of a text classifier, this does not require different contexts: the model
    must be able to generate a sentence that is repeated for unrelated images.

    Args:
        words: The candidates.
        labels: The captions of each image.
        group_ids: Equal for related images.

    Raises:
        DataError: If no word remains.
    """
    words_by_group: dict[int, set[str]] = defaultdict(set)
    for captions, group_id in zip(labels, group_ids, strict=True):
        words_by_group[group_id].update(*map(split_words, captions))
    group_counts = Counter(word for group_words in words_by_group.values() for word in group_words)
    is_small = len(words_by_group) < SMALL_DATASET_GROUP_COUNT
    min_groups = MIN_GROUPS_PER_WORD - 1 if is_small else MIN_GROUPS_PER_WORD
    public_words = [
        word for word in words if group_counts[word] >= min_groups and not is_identifier_like(word)
    ]
    if not public_words:
        raise DataError(
            f"No word occurs in the captions of {min_groups} unrelated images, so the vocabulary "
            "would be empty. Duplicates and images of one group count once. "
            "Add more captioned images."
        )
    return public_words
