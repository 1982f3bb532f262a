"""What text recognition and captioning share: targets that are zero-padded rows of token IDs."""

from collections.abc import Sequence
from typing import ClassVar, override

import numpy as np

from hubel.core.categorical import CategoricalTask
from hubel.core.types import Array, BoolArray, Targets


class TokenSequenceTask(CategoricalTask):
    """A task that emits tokens. ID 0 is padding, and ID `n` stands for `class_names[n - 1]`."""

    has_text_labels: ClassVar = True

    @override
    def to_multi_hot(self, targets: Targets) -> BoolArray:
        multi_hot = np.zeros((len(targets), len(self.class_names) + 1), bool)
        np.put_along_axis(multi_hot, targets.reshape(len(targets), -1), True, 1)
        return multi_hot[:, 1:]

    def decode_tokens(self, token_ids: Array) -> list[str]:
        """Return the tokens in one row of `token_ids`, without the padding."""
        return [self.class_names[token_id - 1] for token_id in token_ids.tolist() if token_id]


def pad_sequences(sequences: Sequence[Sequence[int]]) -> Array:
    """Return `sequences` as a zero-padded matrix with at least one column."""
    matrix = np.zeros((len(sequences), max([1, *map(len, sequences)])), np.int32)
    for row, sequence in zip(matrix, sequences, strict=True):
        row[: len(sequence)] = sequence
    return matrix


def match_sequences(left: Array, right: Array) -> BoolArray:
    """Return whether `left` and `right` are equal along the last axis, ignoring the padding."""
    width = min(left.shape[-1], right.shape[-1])
    have_ended = ~left[..., width:].any(-1) & ~right[..., width:].any(-1)
    return np.asarray((left[..., :width] == right[..., :width]).all(-1) & have_ended)
