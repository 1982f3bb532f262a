"""`LearningState`: what follows from one version of the labels and one snapshot of the index."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple, TypedDict

import numpy as np

from hubel.core.types import BoolArray, FloatArray, IndexArray
from hubel.labeling.annotations import Annotations, Labels
from hubel.labeling.holdout import MIN_VALIDATION_COUNT, find_random_sample
from hubel.labeling.index import IndexSnapshot
from hubel.labeling.learner import Examples, LinearHead, SelfTrainer, fit_head_with_priors
from hubel.tasks.metrics import compute_wilson_interval

# The most labeled images, and the most unlabeled ones, that a head is fitted to.
MAX_FIT_COUNT = 3000
# All labels of an earlier model together count as much as this many of the user's for each class.
PRIOR_WEIGHT_PER_CLASS = 3
# Below this fraction of suggestions that the last doubling of the labels changed, more do not help.
MIN_HELPFUL_CHANGE = 0.08
_MIN_ESTIMATE_COUNT = 9
_PREDICTION_CHUNK_SIZE = 8192


class Estimate(TypedDict):
    """The accuracy of the suggestions on the random sample, and the effect of more labels.

    Attributes:
        accuracy: The fraction of the sample whose suggestion is exactly its label.
        interval: The 95% Wilson interval of `accuracy`.
        count: The size of the sample.
        changed_fraction: The fraction of all suggestions that half of the labels would change.
        more_labels_help: Whether `changed_fraction` is still large.
    """

    accuracy: float
    interval: list[float]
    count: int
    changed_fraction: float
    more_labels_help: bool


class SourceInfo(NamedTuple):
    """What is fixed for a session, with one entry per image except in `reserve`.

    Attributes:
        random_order: The indices of all images, from `holdout.create_random_order`.
        reserve: The result of `holdout.select_reserve`.
        is_training: Whether the source leaves the image in the training split.
        has_validation_split: Whether the source has its own validation split.
        suggestions: The labels that the source marks as suggestions, or None.
    """

    random_order: IndexArray
    reserve: IndexArray
    is_training: BoolArray
    has_validation_split: bool
    suggestions: Sequence[Labels | None]


@dataclass(frozen=True, eq=False)
class LearningState:
    """Each property is computed on first use. A mask has one entry per image."""

    source: SourceInfo
    annotations: Annotations
    snapshot: IndexSnapshot

    @cached_property
    def has_user_label(self) -> BoolArray:
        """Whether the user has labeled the image itself."""
        return self.annotations.has_user_label[: len(self.snapshot.group_ids)]

    @cached_property
    def is_skipped(self) -> BoolArray:
        """Whether the user has skipped the image."""
        return self.annotations.is_skipped[: len(self.snapshot.group_ids)]

    @cached_property
    def is_pending(self) -> BoolArray:
        """Whether the image is readable, and none of its duplicates is labeled or skipped."""
        is_done = self.expand_to_groups(np.flatnonzero(self.has_user_label | self.is_skipped))
        return ~(is_done | self.snapshot.is_unreadable)

    @cached_property
    def is_representative(self) -> BoolArray:
        """Whether the image is indexed, and stands for its duplicate group."""
        group_ids = self.snapshot.group_ids
        return np.asarray(self.snapshot.is_indexed & (group_ids == np.arange(len(group_ids))))

    @cached_property
    def candidates(self) -> IndexArray:
        """The pending images that active selection may choose, in random order."""
        is_reserved = self.expand_to_groups(self.source.reserve)
        return self.shuffle_indices(self.is_pending & self.is_representative & ~is_reserved)

    @cached_property
    def random_sample(self) -> IndexArray:
        """The labeled random sample."""
        return find_random_sample(
            self.source.reserve, self.is_pending, self.has_user_label, self.snapshot.group_ids
        )

    @cached_property
    def is_held_out(self) -> BoolArray:
        """Whether the image may score a model, so that no suggestion may depend on its label."""
        other_splits = np.flatnonzero(~self.source.is_training)
        return self.expand_to_groups(np.concatenate([self.random_sample, other_splits]))

    @cached_property
    def validation_indices(self) -> IndexArray:
        """The images to put into the validation split.

        Actively selected images are the hardest, so a random split of them would score too low.
        """
        is_needed = self.is_pending.any() and not self.source.has_validation_split
        if not is_needed or len(self.random_sample) < MIN_VALIDATION_COUNT:
            return np.empty(0, np.intp)
        is_validation = self.expand_to_groups(self.random_sample) & self.has_user_label
        return np.flatnonzero(is_validation & self.source.is_training)

    @cached_property
    def user_examples(self) -> Examples:
        """The user's labels that the head is fitted to, one per duplicate group."""
        is_usable = self.has_user_label & self.snapshot.is_indexed & ~self.is_held_out
        indices = self.shuffle_indices(is_usable)
        _, first_positions = np.unique(self.snapshot.group_ids[indices], return_index=True)
        indices = indices[np.sort(first_positions)][:MAX_FIT_COUNT]
        return Examples(indices, self._encode_user_labels(indices), np.ones(len(indices), "f"))

    @cached_property
    def head(self) -> LinearHead | None:
        """The head that makes the suggestions, or None while the labels are too few."""
        return self._fit_head(self.user_examples)

    @cached_property
    def estimate(self) -> Estimate | None:
        """The estimate, or None while there is no head or the random sample is too small."""
        indices = self.random_sample[self.snapshot.is_indexed[self.random_sample]]
        if len(indices) < _MIN_ESTIMATE_COUNT or not self.head:
            return None
        is_correct = self._predict_targets(self.head, indices) == self._encode_user_labels(indices)
        correct_count = int(is_correct.all(1).sum())
        changed_fraction = 1.0
        examples = self.user_examples
        half_examples = Examples(
            examples.indices[::2], examples.targets[::2], examples.weights[::2]
        )
        if half_head := self._fit_head(half_examples):
            half, full = (self._predict_targets(h, self._pool) for h in (half_head, self.head))
            changed_fraction = float((half != full).any(1).mean())
        return Estimate(
            accuracy=correct_count / len(indices),
            interval=compute_wilson_interval(correct_count, len(indices)),
            count=len(indices),
            changed_fraction=changed_fraction,
            more_labels_help=changed_fraction >= MIN_HELPFUL_CHANGE,
        )

    def expand_to_groups(self, indices: IndexArray) -> BoolArray:
        """Return the mask of the images at `indices` and of their duplicates."""
        is_selected = np.zeros(len(self.snapshot.group_ids), bool)
        is_selected[self.snapshot.group_ids[indices]] = True
        return is_selected[self.snapshot.group_ids]

    def shuffle_indices(self, mask: BoolArray) -> IndexArray:
        """Return the indices in `mask`, in the fixed random order."""
        return self.source.random_order[mask[self.source.random_order]]

    def compute_outputs(self, indices: IndexArray) -> FloatArray:
        """Return the outputs of `head`, which must exist, for the images at `indices`."""
        assert self.head
        return self.head.compute_outputs(self.snapshot.embeddings[indices])

    def suggest_labels(self, indices: IndexArray) -> list[Labels | None]:
        """Return the suggestion for each image, or None where there is none yet."""
        priors = [self._get_prior_labels(index) for index in indices.tolist()]
        if not self.head:
            return priors
        suggestions: list[Labels | None] = [
            tuple(sorted(compress(self.annotations.class_names, row)))
            for chunk in np.array_split(indices, len(indices) // _PREDICTION_CHUNK_SIZE + 1)
            for row in self._predict_targets(self.head, chunk).tolist()
        ]
        # Until the user adds a label, the head could only imitate the earlier model.
        has_examples = len(self.user_examples.indices) > 0
        entries = zip(suggestions, priors, self.snapshot.is_indexed[indices], strict=True)
        return [
            suggestion if is_indexed and (has_examples or prior is None) else prior
            for suggestion, prior, is_indexed in entries
        ]

    @cached_property
    def _pool(self) -> IndexArray:
        """A random subset of all images."""
        return self.shuffle_indices(self.is_representative & ~self.is_skipped)[:MAX_FIT_COUNT]

    @cached_property
    def _self_trainer(self) -> SelfTrainer:
        indices = np.union1d(self._pool[~self.is_held_out[self._pool]], self.user_examples.indices)
        return SelfTrainer(self.snapshot.embeddings, indices)

    @cached_property
    def _prior_examples(self) -> Examples:
        """The pending images that an earlier model has labeled."""
        indices = self._pool[self.is_pending[self._pool]]
        priors = [self._get_prior_labels(index) for index in indices.tolist()]
        indices = indices[np.array([labels is not None for labels in priors], bool)]
        targets = self._encode_labels([labels for labels in priors if labels is not None])
        weight = min(PRIOR_WEIGHT_PER_CLASS * targets.shape[1] / max(len(indices), 1), 1)
        return Examples(indices, targets, np.full(len(indices), weight, np.float32))

    def _get_prior_labels(self, index: int) -> Labels | None:
        """Return an earlier model's labels under their current names, if they are still valid."""
        names = self.snapshot.model_labels[index]
        names = self.source.suggestions[index] if names is None else names
        if names is None or not all(map(self.annotations.find_class, names)):
            return None
        labels = self.annotations.resolve_labels(names)
        return labels if self.annotations.is_multilabel or len(labels) == 1 else None

    def _fit_head(self, user_examples: Examples) -> LinearHead | None:
        is_multilabel = self.annotations.is_multilabel
        targets = np.concatenate([user_examples.targets, self._prior_examples.targets])
        if (targets == targets[:1]).all():
            return None
        embeddings = self.snapshot.embeddings
        head = fit_head_with_priors(embeddings, user_examples, self._prior_examples, is_multilabel)
        return head if is_multilabel else self._self_trainer.refine_head(head, user_examples)

    def _predict_targets(self, head: LinearHead, indices: IndexArray) -> BoolArray:
        return head.predict_targets(head.compute_outputs(self.snapshot.embeddings[indices]))

    def _encode_user_labels(self, indices: IndexArray) -> BoolArray:
        return self._encode_labels([self.annotations.items[i].labels or () for i in indices])

    def _encode_labels(self, label_rows: Sequence[Labels]) -> BoolArray:
        column_by_name = {name: column for column, name in enumerate(self.annotations.class_names)}
        targets = np.zeros((len(label_rows), len(column_by_name)), bool)
        for row, labels in enumerate(label_rows):
            for name in labels:
                targets[row, column_by_name[name]] = True
        return targets
