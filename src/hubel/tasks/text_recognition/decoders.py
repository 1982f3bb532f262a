"""The two ways in which a recognition head's outputs encode a string.

Probabilities are samples x positions x symbols. A path has one symbol for each position.
"""

from abc import ABC, abstractmethod
from typing import override

import numpy as np

from hubel.config.recipe import RecognitionDecoder
from hubel.core.types import Array, BoolArray, FloatArray, Targets

DEFAULT_DECODER: RecognitionDecoder = "ctc"
# The candidates are the greedy path and its variants at this many of the least certain positions.
ALTERNATIVE_PATH_COUNT = 7


class SequenceDecoder(ABC):
    """Converts paths to strings, and computes the probability of a string."""

    @abstractmethod
    def get_valid_symbols(
        self, position_count: int, symbol_count: int, alphabet_size: int
    ) -> BoolArray:
        """Return which symbols can occur at each position, as positions x symbols."""

    @abstractmethod
    def find_emitted_positions(self, paths: Array) -> BoolArray:
        """Return which symbols of `paths` are characters of the decoded string."""

    @abstractmethod
    def compute_likelihoods(self, probabilities: FloatArray, targets: Targets) -> FloatArray:
        """Return the probability of each row of `targets`."""

    def find_candidates(self, probabilities: FloatArray, alphabet_size: int) -> Array:
        """Return the token IDs of the most probable strings, as samples x candidates x length."""
        _, position_count, symbol_count = probabilities.shape
        is_valid = self.get_valid_symbols(position_count, symbol_count, alphabet_size)
        scores = np.where(is_valid, probabilities, -1)
        second_symbols, best_symbols = np.moveaxis(np.argsort(scores, 2)[..., -2:], 2, 0)
        second_scores, best_scores = np.moveaxis(np.sort(scores, 2)[..., -2:], 2, 0)
        uncertain = np.argsort(-second_scores / (best_scores + 1e-30), 1)
        is_replaced = uncertain[:, :ALTERNATIVE_PATH_COUNT, None] == np.arange(position_count)
        is_replaced &= (second_scores >= 0)[:, None]
        alternatives = np.where(is_replaced, second_symbols[:, None], best_symbols[:, None])
        paths = np.hstack([best_symbols[:, None], alternatives])
        is_emitted = self.find_emitted_positions(paths)
        # A stable sort moves the emitted symbols to the front, in their order.
        order = np.argsort(~is_emitted, 2, kind="stable")
        return np.take_along_axis(np.where(is_emitted, paths, 0), order, 2)


class CtcDecoder(SequenceDecoder):
    """Connectionist temporal classification (Graves et al., 2006). Symbol 0 is the blank."""

    @override
    def get_valid_symbols(
        self, position_count: int, symbol_count: int, alphabet_size: int
    ) -> BoolArray:
        return np.ones((position_count, symbol_count), bool)

    @override
    def find_emitted_positions(self, paths: Array) -> BoolArray:
        return np.asarray((np.diff(paths, prepend=0) != 0) & (paths > 0))

    @override
    def compute_likelihoods(self, probabilities: FloatArray, targets: Targets) -> FloatArray:
        """Sum over all alignments with the forward algorithm."""
        lengths = (targets > 0).sum(1)
        # The states are the characters, with a blank before and after each.
        states = np.zeros((len(targets), 2 * lengths.max(initial=0) + 1), int)
        states[:, 1::2] = targets[:, : states.shape[1] // 2]
        can_skip_blank = states[:, 2:] != states[:, :-2]
        alpha = np.zeros(states.shape)
        alpha[:, 0] = 1
        for position_probabilities in probabilities.swapaxes(0, 1):
            previous_alpha = alpha.copy()
            alpha[:, 1:] += previous_alpha[:, :-1]
            alpha[:, 2:] += previous_alpha[:, :-2] * can_skip_blank
            alpha *= np.take_along_axis(position_probabilities, states, 1)
        indices = np.arange(len(targets))
        ends_in_character = np.where(lengths > 0, alpha[indices, 2 * lengths - 1], 0)
        return np.asarray(alpha[indices, 2 * lengths] + ends_in_character)


class PositionalDecoder(SequenceDecoder):
    """Position 0 predicts the length, and each other one a character (Goodfellow et al., 2014)."""

    @override
    def get_valid_symbols(
        self, position_count: int, symbol_count: int, alphabet_size: int
    ) -> BoolArray:
        max_length = position_count - 1
        max_symbols = np.array([max_length, *[alphabet_size] * max_length])
        symbols = np.arange(symbol_count)
        return np.asarray((symbols > 0) & (symbols <= max_symbols[:, None]))

    @override
    def find_emitted_positions(self, paths: Array) -> BoolArray:
        positions = np.arange(paths.shape[-1])
        return np.asarray((positions > 0) & (positions <= paths[..., :1]))

    @override
    def compute_likelihoods(self, probabilities: FloatArray, targets: Targets) -> FloatArray:
        max_length = probabilities.shape[1] - 1
        lengths = (targets > 0).sum(1)
        paths = np.column_stack([lengths.clip(max=max_length), targets[:, :max_length]])
        factors = np.take_along_axis(probabilities[:, : paths.shape[1]], paths[..., None], 2)[
            ..., 0
        ]
        # The positions after the end of a string do not affect its probability.
        factors[:, 1:][paths[:, 1:] == 0] = 1
        return np.where(lengths <= max_length, factors.prod(1, dtype=float), 0)


DECODERS: dict[RecognitionDecoder, SequenceDecoder] = {
    "ctc": CtcDecoder(),
    "positions": PositionalDecoder(),
}
