"""`EmbeddingIndex`: the embeddings of all images, which become available batch by batch."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hubel.core.dataset import Sample
from hubel.core.types import BoolArray, FloatArray, IndexArray
from hubel.data.loading import log_skipped
from hubel.errors import UnreadableError
from hubel.labeling.annotations import Labels
from hubel.labeling.extractors import ExtractedBatch, FeatureExtractor
from hubel.labeling.projection import EMBEDDING_WIDTH, Projection
from hubel.utils.logging import capture_log_records

# Enough images to choose a first grid from.
FIRST_BATCH_SIZE = 64
MAX_BATCH_SIZE = 4096
# The batch size doubles while a batch takes less than this. A shutdown waits for one batch.
BATCH_SECONDS = 2
# The projection is refitted as features arrive, until it has been fitted to this many.
PROJECTION_SAMPLE_COUNT = 2048


@dataclass(frozen=True, eq=False)
class IndexSnapshot:
    """The state of the index at one moment, with one entry per image.

    Attributes:
        embeddings: The embeddings. Only the rows in `is_indexed` are valid.
        is_indexed: Whether the image has an embedding.
        is_unreadable: Whether decoding it has failed.
        group_ids: Duplicates share an ID, which is the index of one of them.
        model_labels: The prediction of the user's model, or None.
        is_complete: Whether all images are processed, and all duplicates are known.
    """

    embeddings: FloatArray
    is_indexed: BoolArray
    is_unreadable: BoolArray
    group_ids: IndexArray
    model_labels: Sequence[Labels | None]
    is_complete: bool = False


class EmbeddingIndex:
    """One thread runs `build`, while others read `snapshot`, which is replaced atomically."""

    def __init__(self, samples: Sequence[Sample], extractor: FeatureExtractor) -> None:
        count = len(samples)
        self.extractor = extractor
        self.snapshot = IndexSnapshot(
            embeddings=np.zeros((count, EMBEDDING_WIDTH), np.float32),
            is_indexed=np.zeros(count, bool),
            is_unreadable=np.zeros(count, bool),
            group_ids=np.arange(count),
            model_labels=[None] * count,
        )
        self._samples = samples
        self._index_by_digest: dict[bytes, int] = {}
        self._projection: Projection | None = None
        # The indices and the features that the projection is fitted to.
        self._fitted_batches: list[tuple[IndexArray, FloatArray]] = []

    def build(self, order: IndexArray, stop_event: threading.Event) -> None:
        """Process the images in `order`, unless `stop_event` is set first."""
        errors: list[UnreadableError] = []
        start, batch_size = 0, FIRST_BATCH_SIZE
        while start < len(order):
            if stop_event.is_set():
                return
            indices, start_time = order[start : start + batch_size], time.monotonic()
            with capture_log_records([]):  # Progress within one batch would be misleading.
                batch = self.extractor.extract_batch([self._samples[index] for index in indices])
            self._add_batch(indices, batch)
            errors += batch.errors
            start += batch_size
            if time.monotonic() - start_time < BATCH_SECONDS:
                batch_size = min(2 * batch_size, MAX_BATCH_SIZE)
        log_skipped(errors, "image")
        self._fitted_batches.clear()
        self.snapshot = replace(self.snapshot, group_ids=self._find_groups(), is_complete=True)

    def _add_batch(self, indices: IndexArray, batch: ExtractedBatch) -> None:
        snapshot = self.snapshot
        unreadable_names = {error.name for error in batch.errors}
        has_error = np.array([self._samples[i].source.name in unreadable_names for i in indices])
        is_indexed, is_unreadable = snapshot.is_indexed.copy(), snapshot.is_unreadable.copy()
        is_indexed[indices], is_unreadable[indices] = ~has_error, has_error
        indices = indices[~has_error]
        group_ids, model_labels = snapshot.group_ids.copy(), list(snapshot.model_labels)
        entries = zip(indices.tolist(), batch.digests, batch.model_labels, strict=True)
        for index, digest, labels in entries:
            group_ids[index] = self._index_by_digest.setdefault(digest, index)
            model_labels[index] = labels
        embeddings = self._add_embeddings(indices, batch) if len(indices) else snapshot.embeddings
        self.snapshot = IndexSnapshot(
            embeddings, is_indexed, is_unreadable, group_ids, model_labels
        )

    def _add_embeddings(self, indices: IndexArray, batch: ExtractedBatch) -> FloatArray:
        """Return all embeddings. No row that an earlier snapshot reads is modified."""
        embeddings, features = self.snapshot.embeddings, batch.features
        fitted_count = sum(len(rows) for rows, _ in self._fitted_batches)
        if self._projection is None or fitted_count < PROJECTION_SAMPLE_COUNT:
            self._fitted_batches.append((indices, features))
            indices, features = map(np.concatenate, zip(*self._fitted_batches, strict=True))
            self._projection = Projection.fit(features[:PROJECTION_SAMPLE_COUNT], batch.block_ends)
            embeddings = np.zeros(embeddings.shape, np.float32)
        embeddings[indices] = self._projection(features)
        return embeddings

    def _find_groups(self) -> IndexArray:
        """Return group IDs that also join resized and re-encoded copies."""
        group_ids = self.snapshot.group_ids.copy()
        indices = np.flatnonzero(self.snapshot.is_indexed)
        samples = [self._samples[index] for index in indices.tolist()]
        with capture_log_records([]):
            duplicate_ids = self.extractor.find_duplicates(samples)
        if len(duplicate_ids) != len(indices):  # A file has become unreadable meanwhile.
            return group_ids
        _, first_positions, inverse = np.unique(
            duplicate_ids, return_index=True, return_inverse=True
        )
        group_ids[indices] = indices[first_positions][inverse]
        return group_ids
