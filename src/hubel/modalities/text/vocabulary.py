"""Building a WordPiece vocabulary that reveals no rare token of the training texts."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain
from typing import NamedTuple

from hubel.modalities.text import pretrained
from hubel.modalities.text.preprocessing import (
    PADDING_TOKEN,
    SUBWORD_PREFIX,
    UNKNOWN_TOKEN,
    create_tokenizer,
)
from hubel.utils.privacy import find_supported_patterns, is_identifier_like

# The pretrained vocabulary is English. It suits texts whose words it seldom splits.
MAX_TOKENS_PER_WORD = 1.6
MAX_NON_ASCII_FRACTION = 0.25
MAX_TRAINABLE_TOKENS = 12_000
# The vocabulary is shared with the model, so a token needs this many unrelated contexts.
MIN_TOKEN_CONTEXTS = 3
# A prefix or suffix also needs this many distinct words.
MIN_WORDS_PER_AFFIX = 3
# Alphabets and kana lie below this code point, and are included in whole blocks.
ALPHABETS_END = 0x3100
ALPHABET_BLOCK_SIZE = 128

_SPECIAL_TOKENS = (PADDING_TOKEN, UNKNOWN_TOKEN)


class Vocabulary(NamedTuple):
    """The tokens in the order of their IDs. The first `trainable_count` embeddings are trained."""

    tokens: list[str]
    trainable_count: int
    strip_accents: bool


def matches_pretrained_vocabulary(texts: Sequence[str]) -> bool:
    """Return whether `texts` are close enough to English for the pretrained embeddings."""
    texts = texts[:2000]
    letters = "".join(filter(str.isalpha, " ".join(texts)[: 10**6]))
    if len(letters.encode("ascii", "ignore")) < (1 - MAX_NON_ASCII_FRACTION) * len(letters):
        return False
    tokenized_texts = _tokenize_texts(texts, pretrained.load_tokens(), strip_accents=True)
    counts = Counter(chain.from_iterable(tokenized_texts))
    word_count = sum(
        count for token, count in counts.items() if not token.startswith(SUBWORD_PREFIX)
    )
    return counts.total() <= MAX_TOKENS_PER_WORD * word_count


def build_pretrained_vocabulary(texts: Sequence[str]) -> Vocabulary:
    """Return the pretrained tokens, plus common characters that they lack, such as emoji.

    Only tokens with `MIN_TOKEN_CONTEXTS` contexts move to the trainable front. A rare token keeps
    its pretrained order and embedding, whether or not it occurs in `texts`.
    """
    known_tokens = [
        token for token in pretrained.load_tokens() if not re.fullmatch(r"\[\w+]", token)
    ]
    character_tokens = _create_character_tokens(_collect_characters(texts))
    all_tokens = list(dict.fromkeys([*_SPECIAL_TOKENS, *known_tokens, *character_tokens]))
    tokenized_texts = [
        f" {' '.join(tokens)} " for tokens in _tokenize_texts(texts, all_tokens, strip_accents=True)
    ]
    text_counts = _count_texts(tokenized_texts)
    candidates = {token: [f" {token} "] for token in _select_candidates(text_counts)}
    supported = _find_supported_tokens(tokenized_texts, candidates)
    common_tokens = [token for token, _ in text_counts.most_common() if f" {token} " in supported]
    trainable = set(common_tokens[:MAX_TRAINABLE_TOKENS])

    unknown_characters = {token[-1] for token in set(character_tokens).difference(known_tokens)}
    characters = _find_supported_characters(tokenized_texts, unknown_characters)
    tokens = dict.fromkeys(
        [*known_tokens, *_create_character_tokens(characters), *sorted(trainable)]
    )
    ordered_tokens = [*_SPECIAL_TOKENS, *sorted(tokens, key=lambda token: token not in trainable)]
    return Vocabulary(ordered_tokens, len(_SPECIAL_TOKENS) + len(trainable), strip_accents=True)


def build_scratch_vocabulary(texts: Sequence[str]) -> Vocabulary:
    """Return the common words, prefixes and suffixes, and the characters that spell the rest."""
    characters = _collect_characters(texts)
    character_tokens = [*_SPECIAL_TOKENS, *_create_character_tokens(characters)]
    # Joining the characters again gives the normalized words.
    tokenized_texts = [
        f" {' '.join(tokens).replace(f' {SUBWORD_PREFIX}', '')} "
        for tokens in _tokenize_texts(texts, character_tokens, strip_accents=False)
    ]
    text_counts = _count_texts(tokenized_texts)
    word_counts = Counter(affix for word in text_counts for affix in _get_affix_patterns(word))
    candidates = _select_candidates(text_counts)
    patterns_by_word = {
        word: [
            *([f" {word} "] if word in candidates else []),
            *(
                affix
                for affix in _get_affix_patterns(word)
                if word_counts[affix] >= MIN_WORDS_PER_AFFIX
            ),
        ]
        for word in text_counts
    }
    supported = _find_supported_tokens(tokenized_texts, patterns_by_word)
    common_words = [word for word, _ in text_counts.most_common() if f" {word} " in supported]
    common_affixes = [
        affix[1:] if affix.startswith(" ") else SUBWORD_PREFIX + affix[:-1]
        for affix, _ in word_counts.most_common()
        if affix in supported
    ]
    alphabet = _complete_alphabets(characters)
    alphabet |= _find_supported_characters(tokenized_texts, characters - alphabet)
    tokens = {
        *_create_character_tokens(alphabet),
        *common_words[:MAX_TRAINABLE_TOKENS],
        *common_affixes[: MAX_TRAINABLE_TOKENS // 4],
    }
    ordered_tokens = [*_SPECIAL_TOKENS, *sorted(tokens)]
    return Vocabulary(ordered_tokens, len(ordered_tokens), strip_accents=False)


def _count_texts(tokenized_texts: Sequence[str]) -> Counter[str]:
    """Return the number of texts that contain each token."""
    counts = Counter(token for text in tokenized_texts for token in dict.fromkeys(text.split()))
    del counts[UNKNOWN_TOKEN]
    return counts


def _select_candidates(text_counts: Counter[str]) -> set[str]:
    return {
        token
        for token, count in text_counts.items()
        if count >= MIN_TOKEN_CONTEXTS
        and not is_identifier_like(token.removeprefix(SUBWORD_PREFIX))
    }


def _get_affix_patterns(word: str) -> list[str]:
    """Return prefixes with a leading space and suffixes with a trailing space."""
    if is_identifier_like(word) or any(map(str.isdigit, word)):
        return []
    return [
        *(f" {word[:length]}" for length in range(4, min(len(word), 9))),
        *(f"{word[-length:]} " for length in range(2, min(len(word), 5))),
    ]


def _find_supported_tokens(
    tokenized_texts: Sequence[str], patterns_by_token: dict[str, list[str]]
) -> set[str]:
    def get_patterns(text: str) -> set[str]:
        return set().union(*(patterns_by_token.get(token, ()) for token in set(text.split())))

    return find_supported_patterns(tokenized_texts, get_patterns, MIN_TOKEN_CONTEXTS)


def _find_supported_characters(tokenized_texts: Sequence[str], characters: set[str]) -> set[str]:
    texts = [text for text in tokenized_texts if not characters.isdisjoint(text)]
    return find_supported_patterns(texts, characters.intersection, MIN_TOKEN_CONTEXTS)


def _complete_alphabets(characters: set[str]) -> set[str]:
    """Return ASCII and each alphabet block in use, which hides the letters that occurred."""
    code_points = [ord(character) for character in characters if character.isalpha()]
    blocks = {code // ALPHABET_BLOCK_SIZE for code in code_points if code < ALPHABETS_END}
    candidates = (
        chr(block * ALPHABET_BLOCK_SIZE + offset)
        for block in blocks
        for offset in range(ALPHABET_BLOCK_SIZE)
    )
    return set(string.ascii_lowercase + string.digits + string.punctuation) | {
        character
        for character in candidates
        if unicodedata.category(character)[0] in "LMNP"
        and unicodedata.normalize("NFKC", character).lower() == character
    }


def _create_character_tokens(characters: Iterable[str]) -> list[str]:
    return [
        token
        for character in sorted(characters)
        for token in (character, SUBWORD_PREFIX + character)
    ]


def _collect_characters(texts: Sequence[str]) -> set[str]:
    characters = set().union(*(unicodedata.normalize("NFKC", text).lower() for text in texts))
    return {character for character in characters if not character.isspace()}


def _tokenize_texts(
    texts: Sequence[str], vocabulary: Sequence[str], *, strip_accents: bool
) -> Iterator[list[str]]:
    tokenizer = create_tokenizer(vocabulary, strip_accents).compile()
    for batch in batched(texts, 256):
        for encoding in tokenizer.encode_batch(list(batch)):
            yield [vocabulary[token_id] for token_id in encoding.ids]
