"""Active learning: which images to ask the user about next."""

from typing import Literal

import numpy as np

from hubel.core.types import IndexArray
from hubel.labeling.holdout import MIN_VALIDATION_COUNT
from hubel.labeling.learner import normalize_rows
from hubel.labeling.state import LearningState

Strategy = Literal["representative", "uncertain", "random"]

# Uncertain images are drawn at random from this fraction with the smallest margins. The very
# smallest margins are similar to each other, and need more corrections for the same gain.
UNCERTAIN_FRACTION = 0.25
MIN_REPRESENTATIVE_COUNT = 9
# While a class has no example, the search for one continues up to this many labels.
MAX_REPRESENTATIVE_COUNT = 54
# The random sample starts after this many other labels, when its suggestions are mostly right.
RANDOM_START_COUNT = 54
# From then on it is kept at this fraction of their number.
RANDOM_FRACTION = 0.2

_MAX_COVERAGE_COUNT = 600
_MAX_SCORED_COUNT = 20_000


def choose_strategy(state: LearningState) -> Strategy:
    """Return the kind of grid that helps most now."""
    example_count = len(state.user_examples.indices)
    has_reserve = state.is_pending[state.source.reserve].any()
    expected_sample_size = max(MIN_VALIDATION_COUNT, RANDOM_FRACTION * example_count)
    is_sample_due = (
        example_count >= RANDOM_START_COUNT and len(state.random_sample) < expected_sample_size
    )
    is_exhausted = state.snapshot.is_complete and not len(state.candidates)
    if has_reserve and (is_sample_due or is_exhausted):
        return "random"
    has_all_classes = state.user_examples.targets.any(0).all()
    min_count = MIN_REPRESENTATIVE_COUNT if has_all_classes else MAX_REPRESENTATIVE_COUNT
    return "uncertain" if state.head and example_count >= min_count else "representative"


def select_representative(state: LearningState, count: int) -> IndexArray:
    """Greedily choose the centers of the clusters that no labeled image covers yet.

    Each choice maximizes the summed similarity of the candidates to their nearest chosen image,
    which is the facility location objective.
    """
    candidates = state.candidates[:_MAX_COVERAGE_COUNT]
    vectors = normalize_rows(state.snapshot.embeddings[candidates])
    labeled_vectors = normalize_rows(state.snapshot.embeddings[state.user_examples.indices])
    similarities = vectors @ vectors.T
    coverage = (vectors @ labeled_vectors.T).max(1, initial=0)
    positions: list[int] = []
    for _ in range(min(count, len(candidates))):
        gains = np.maximum(similarities - coverage, 0).sum(1)
        gains[positions] = -1
        positions.append(int(gains.argmax()))
        coverage = np.maximum(coverage, similarities[positions[-1]])
    return candidates[positions]


def select_uncertain(state: LearningState, count: int) -> IndexArray:
    """Choose images whose two most probable decisions are close."""
    assert state.head
    candidates = state.candidates[:_MAX_SCORED_COUNT]
    margins = state.head.compute_margins(state.compute_outputs(candidates))
    uncertain = candidates[margins.argsort()[: max(int(UNCERTAIN_FRACTION * len(margins)), count)]]
    # With this seed, a reload shows the same grid until a label changes.
    rng = np.random.default_rng(len(state.candidates))
    return rng.permutation(uncertain)[:count]


def select_random(state: LearningState, count: int) -> IndexArray:
    """Choose the next images of the reserve, one per duplicate group."""
    pending = state.source.reserve[state.is_pending[state.source.reserve]]
    _, first_positions = np.unique(state.snapshot.group_ids[pending], return_index=True)
    return pending[np.sort(first_positions)][:count]


def rank_class_candidates(state: LearningState, class_name: str) -> IndexArray:
    """Return the pending images for which `class_name` is suggested, most confident first."""
    if not state.head:
        return np.empty(0, np.intp)
    candidates = state.candidates[:_MAX_SCORED_COUNT]
    column = state.annotations.class_names.index(class_name)
    outputs = state.compute_outputs(candidates)
    order = np.argsort(-outputs[:, column])
    is_suggested = state.head.predict_targets(outputs)[order, column]
    return np.asarray(candidates[order[is_suggested]])


def rank_similar(state: LearningState, index: int) -> IndexArray:
    """Return `index`, and then the labeled and the selectable images by cosine similarity to it."""
    snapshot = state.snapshot
    is_shown = state.has_user_label & state.is_representative
    is_shown[state.candidates] = True
    is_shown &= snapshot.is_indexed[index] & (snapshot.group_ids != snapshot.group_ids[index])
    norms = np.sqrt(np.einsum("nd,nd->n", snapshot.embeddings, snapshot.embeddings))
    similarities = snapshot.embeddings @ snapshot.embeddings[index] / (norms + 1e-6)
    indices = np.flatnonzero(is_shown)
    return np.concatenate([[index], indices[np.argsort(-similarities[indices])]])
