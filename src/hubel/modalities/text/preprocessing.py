"""`TextPreprocessor`: converts a text to WordPiece token IDs."""

import hashlib
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, override

import numpy as np
from pydantic import Field

from hubel.core.input_source import Content
from hubel.core.preprocessor import FINGERPRINT_BYTES, Preprocessor
from hubel.core.types import Array
from hubel.errors import UnreadableError
from hubel.utils.extras import require_extra
from hubel.utils.text import decode_text

# Every vocabulary begins with these two tokens.
PADDING_TOKEN = "[PAD]"
UNKNOWN_TOKEN = "[UNK]"
# Marks a token that continues a word.
SUBWORD_PREFIX = "##"
MAX_CHARACTERS = 50_000_000
MAX_WORD_LENGTH = 40
# A text beyond `most_tokens` is reduced to this many evenly spaced excerpts.
EXCERPT_COUNT = 32
# Tokenizing takes much memory, so a text is first cut to this many characters per allowed token.
_MAX_CHARACTERS_PER_TOKEN = 16
# Scripts without spaces between words, symbols and emoji have one token per character.
_ISOLATED_CHARACTER = (
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\p{S}]"
)


class TextPreprocessor(Preprocessor):
    """Produces int32 indices into `vocabulary`. An empty text becomes one padding token.

    Attributes:
        vocabulary: The tokens, in the order of their IDs.
        strip_accents: Whether accents are removed before tokenizing.
        usual_tokens: The mean number of tokens in a training text.
        most_tokens: The maximum number of tokens.
    """

    onnx_input_name: ClassVar = "tokens"
    dtype: ClassVar = np.int32

    medium: Literal["text"] = "text"
    vocabulary: list[str] = Field(min_length=2, max_length=2**20, repr=False)
    strip_accents: bool
    usual_tokens: int = Field(ge=1, le=2**16)
    most_tokens: int = Field(default=2**15, ge=EXCERPT_COUNT, le=2**18)

    @override
    def __call__(self, name: str, content: Content) -> Array:
        text = read_text(name, content)
        spans = _select_excerpts(len(text), _MAX_CHARACTERS_PER_TOKEN * self.most_tokens)
        encoding = self._tokenizer.encode(" ".join(text[span] for span in spans))
        token_ids = np.array(encoding.ids or [0], np.int32)
        spans = _select_excerpts(len(token_ids), self.most_tokens)
        return np.concatenate([token_ids[span] for span in spans])

    @property
    @override
    def shape(self) -> tuple[int, ...]:
        return (self.usual_tokens,)

    @property
    @override
    def description(self) -> str:
        return f"a vocabulary of {len(self.vocabulary):,} tokens"

    @property
    @override
    def input_cost(self) -> int:
        return 64 * self.usual_tokens

    @override
    def compute_fingerprint(self, array: Array) -> bytes:
        # Tokens do not depend on case or spacing. A text of only punctuation keeps it.
        word_ids = array[[token_id not in self._punctuation_ids for token_id in array.tolist()]]
        token_ids = word_ids if len(word_ids) else array
        return hashlib.shake_128(token_ids.tobytes()).digest(FINGERPRINT_BYTES)

    @override
    def get_onnx_metadata(self) -> dict[str, str]:
        return {"tokenizer": create_tokenizer(self.vocabulary, self.strip_accents).to_str()}

    def decode_words(self, token_ids: Array) -> list[tuple[str, slice]]:
        """Return the normalized words in `token_ids`, each with the positions of its tokens."""
        words: list[tuple[str, slice]] = []
        for index, token_id in enumerate(token_ids[token_ids > 0].tolist()):
            token = self.vocabulary[token_id].replace(UNKNOWN_TOKEN, "\N{REPLACEMENT CHARACTER}")
            if words and token.startswith(SUBWORD_PREFIX):
                word, span = words.pop()
                word += token.removeprefix(SUBWORD_PREFIX)
                words.append((word, slice(span.start, index + 1)))
            else:
                words.append((token, slice(index, index + 1)))
        return words

    @cached_property
    def _punctuation_ids(self) -> frozenset[int]:
        """The tokenizer isolates each punctuation mark, so these tokens have one character."""
        return frozenset(
            token_id
            for token_id, token in enumerate(self.vocabulary)
            if len(token) == 1 and unicodedata.category(token).startswith("P")
        )

    @cached_property
    def _tokenizer(self) -> Any:
        return create_tokenizer(self.vocabulary, self.strip_accents).compile()


def _select_excerpts(length: int, max_length: int) -> list[slice]:
    if length <= max_length:
        return [slice(length)]
    excerpt_length = max_length // EXCERPT_COUNT
    starts = np.linspace(0, length - excerpt_length, EXCERPT_COUNT).astype(int)
    return [slice(start, start + excerpt_length) for start in starts]


def create_tokenizer(vocabulary: Sequence[str], strip_accents: bool) -> Any:
    """Return an uncased WordPiece `tokenizers.Tokenizer` for `vocabulary`."""
    require_extra("text", "tokenizers")
    from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

    token_ids = {token: token_id for token_id, token in enumerate(vocabulary)}
    tokenizer = Tokenizer(models.WordPiece(token_ids, unk_token=UNKNOWN_TOKEN))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFKC(), normalizers.BertNormalizer(strip_accents=strip_accents)]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.BertPreTokenizer(),
            pre_tokenizers.Split(Regex(_ISOLATED_CHARACTER), "isolated"),
            pre_tokenizers.FixedLength(MAX_WORD_LENGTH),
        ]
    )
    return tokenizer


def read_text(name: str, content: Content) -> str:
    """Return `content` as a string, or raise an `UnreadableError` that carries `name`."""
    if not isinstance(content, str | bytes):
        raise UnreadableError(name, "not a text")
    if len(content) > MAX_CHARACTERS:
        raise UnreadableError(name, f"longer than the limit of {MAX_CHARACTERS:,} characters")
    text = content if isinstance(content, str) else decode_text(content)
    if text is None:
        raise UnreadableError(name, "not a text")
    return text.encode(errors="replace").decode()  # The tokenizer rejects lone surrogates.
