"""`LabelingSession`: joins the store, the index and the background jobs behind one lock."""

import hashlib
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypedDict

import numpy as np
from PIL import Image

from hubel.config.recipe import Recipe
from hubel.core.dataset import Dataset, Sample
from hubel.core.modality import require_spatial
from hubel.core.types import IndexArray
from hubel.errors import UsageError
from hubel.labeling.annotations import Annotation, Annotations
from hubel.labeling.edits import Edit, EditResult
from hubel.labeling.extractors import FeatureExtractor
from hubel.labeling.grids import Grid, GridQuery, create_grid
from hubel.labeling.holdout import MIN_VALIDATION_COUNT, create_random_order, select_reserve
from hubel.labeling.index import EmbeddingIndex
from hubel.labeling.review import Finding, find_label_problems
from hubel.labeling.source import MULTILABEL_TASK, SINGLE_LABEL_TASK
from hubel.labeling.state import Estimate, LearningState, SourceInfo
from hubel.labeling.store import LabelStore
from hubel.labeling.training import TrainingJob, TrainingStatus
from hubel.utils.logging import escape_control_characters, logger
from hubel.utils.paths import find_unused_path


class SessionStatus(TypedDict):
    """Everything that the page shows besides the grid. `classes` pairs a name with its count."""

    dataset_id: str
    dataset_name: str
    table_path: str
    revision: int
    classes: list[tuple[str, int]]
    is_multilabel: bool
    saves_suggestions: bool
    image_count: int
    labeled_count: int
    skipped_count: int
    pending_count: int
    processed_count: int
    unreadable_count: int
    is_indexing: bool
    index_error: str | None
    undo_description: str | None
    estimate: Estimate | None
    training: TrainingStatus | None


class LabelingSession:
    """One run of `hubel label`. Its methods may be called from any thread.

    Entering it starts the feature extraction. Leaving it stops all jobs and saves the suggestions.

    Args:
        dataset: The images, from `source.load_images`.
        source_samples: The labels that the source has.
        store: The annotations of `dataset`.
        extractor: Computes the features.
        recipe: The settings for the audit and for training.

    Attributes:
        dataset_id: A hash of the image names, which shows whether a page's indices are valid.
        training_job: The latest training run, if there is one.
    """

    def __init__(
        self,
        dataset: Dataset,
        source_samples: Sequence[Sample],
        store: LabelStore,
        extractor: FeatureExtractor,
        recipe: Recipe,
    ) -> None:
        self._dataset, self._store, self._recipe = dataset, store, recipe
        self._names = [escape_control_characters(sample.source.name) for sample in dataset.samples]
        self.dataset_id = hashlib.sha256(repr((store.path, self._names)).encode()).hexdigest()
        self.training_job: TrainingJob | None = None
        self._source = _describe_source(dataset, source_samples, store)
        self._index = EmbeddingIndex(dataset.samples, extractor)
        self._state = LearningState(self._source, store.annotations, self._index.snapshot)
        store.select_validation = lambda new: self._get_state(new).validation_indices.tolist()
        self._lock = threading.Lock()
        self._stop_event = threading.Event()
        # With one worker, an audit waits for the features, and then finds them in the cache.
        self._executor = ThreadPoolExecutor(1)
        self._indexing: Future[None] = Future()
        self._audit: Future[list[Finding]] | None = None
        self._audited_revision = -1

    def __enter__(self) -> "LabelingSession":
        self._indexing = self._executor.submit(self._build_index)
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        if self.training_job:
            self.training_job.stop()
        self._executor.shutdown(cancel_futures=True)
        if self._store.revision:
            self.save_suggestions()

    def wait_for_index(self) -> None:
        """Block until all features are computed, and raise any error that stopped that."""
        self._indexing.result()

    def get_status(self) -> SessionStatus:
        """Return the counts, the classes, the estimate and the progress of the jobs."""
        with self._lock_state() as state:
            annotations, snapshot, store = state.annotations, state.snapshot, self._store
            error = self._indexing.exception() if self._indexing.done() else None
            return SessionStatus(
                dataset_id=self.dataset_id,
                dataset_name=self._dataset.name,
                table_path=str(store.path),
                revision=store.revision,
                classes=list(annotations.count_user_labels().items()),
                is_multilabel=annotations.is_multilabel,
                saves_suggestions=annotations.saves_suggestions,
                image_count=len(self._names),
                labeled_count=int(state.has_user_label.sum()),
                skipped_count=int(state.is_skipped.sum()),
                pending_count=int(state.is_pending.sum()),
                processed_count=int((snapshot.is_indexed | snapshot.is_unreadable).sum()),
                unreadable_count=int(snapshot.is_unreadable.sum()),
                is_indexing=not (snapshot.is_complete or error),
                index_error=str(error) if error else None,
                undo_description=store.history[-1].description if store.history else None,
                estimate=state.estimate,
                training=self.training_job.status if self.training_job else None,
            )

    def get_grid(self, query: GridQuery) -> Grid:
        """Return the images of `query`, or raise `HubelError` if it or the audit is invalid."""
        with self._lock_state() as state:
            is_audited = query.view == "review" and self._audit and self._audit.done()
            findings = self._audit.result() if is_audited and self._audit else None
            return create_grid(state, query, self._names, findings)

    def read_image(self, index: int, size: int) -> Image.Image:
        """Return the image at `index`, at most `size` pixels a side, or raise `HubelError`."""
        if not 0 <= index < len(self._names):
            raise UsageError(f"index={index} is not an image of the dataset.")
        modality = require_spatial(self._dataset.modality, "hubel label")
        source = self._dataset.samples[index].source
        return modality.read_thumbnail(source, self._index.extractor.preprocessor, size).image

    def apply_edit(self, edit: Edit) -> EditResult:
        """Apply `edit`, and return once it is on disk.

        Raises:
            UsageError: If `edit` is invalid.
            OSError: If it cannot be saved.
        """
        with self._lock_state() as state:
            result = edit.apply_edit(state)
            self._store.commit(result.annotations, result.description)
            return result

    def undo_edit(self, revision: int) -> str:
        """Revert the last edit and return its description.

        Raises:
            UsageError: If there is none, or if the labels have changed since `revision`.
        """
        with self._lock_state():
            if revision != self._store.revision:
                raise UsageError("The labels were changed in another tab, so nothing was undone.")
            return self._store.undo()

    def start_audit(self) -> None:
        """Audit the user's labels in the background, unless they are unchanged since last time."""
        with self._lock_state() as state:
            if self._audited_revision == self._store.revision:
                return
            if self._audit:
                self._audit.cancel()
            self._audited_revision = self._store.revision
            self._audit = self._executor.submit(
                find_label_problems, self._dataset, state.annotations, self._recipe
            )

    def save_suggestions(self) -> None:
        """Write the table, with the current suggestion for each pending image."""
        with self._lock_state() as state:
            self._store.save(_add_suggestions(state))

    def get_training_recipe(self) -> Recipe:
        """Return the settings with which the table is trained on."""
        with self._lock_state() as state:
            task_name = MULTILABEL_TASK if state.annotations.is_multilabel else SINGLE_LABEL_TASK
            recipe = Recipe.create(self._recipe, task=task_name, report=True)
            # The random sample is no split of the user's, so the final model may learn from it.
            if len(state.validation_indices) and recipe.learn_from_valid is None:
                return Recipe.create(recipe, learn_from_valid=True)
            return recipe

    def start_training(self) -> None:
        """Start `hubel train` on the table, or raise `UsageError` if a run is in progress."""
        self.save_suggestions()
        recipe, path = self.get_training_recipe(), self._store.path
        with self._lock:
            if self.training_job and self.training_job.status["state"] == "running":
                raise UsageError("A model is being trained already. Wait until it is finished.")
            directory = path.with_name(f"{path.stem.removesuffix('-labels')}-model")
            self.training_job = TrainingJob(path, find_unused_path(directory), recipe)

    @contextmanager
    def _lock_state(self) -> Iterator[LearningState]:
        with self._lock:
            self._store.reload_if_modified()
            yield self._get_state(self._store.annotations)

    def _get_state(self, annotations: Annotations) -> LearningState:
        snapshot = self._index.snapshot
        if self._state.annotations is not annotations or self._state.snapshot is not snapshot:
            self._state = LearningState(self._source, annotations, snapshot)
        return self._state

    def _build_index(self) -> None:
        try:
            self._index.build(_order_extraction(self._state), self._stop_event)
        except Exception as error:
            logger.error(f"The feature extraction has failed: {error}")
            raise


def _describe_source(
    dataset: Dataset, source_samples: Sequence[Sample], store: LabelStore
) -> SourceInfo:
    splits = np.array([row.split for row in store.rows[: len(dataset.samples)]])
    random_order = create_random_order(dataset.samples)
    suggestions = {
        sample.source.name: sample.labels for sample in source_samples if sample.is_suggestion
    }
    return SourceInfo(
        random_order=random_order,
        reserve=select_reserve(random_order, splits == "train"),
        is_training=splits == "train",
        has_validation_split="valid" in splits,
        suggestions=[suggestions.get(sample.source.name) for sample in dataset.samples],
    )


def _order_extraction(state: LearningState) -> IndexArray:
    """Return a random order in which the images that are needed first tend to come early."""
    keys = np.random.default_rng(0).random(len(state.has_user_label))
    keys[state.has_user_label] /= 10
    keys[state.source.reserve[: 2 * MIN_VALIDATION_COUNT]] /= 4
    return keys.argsort()


def _add_suggestions(state: LearningState) -> Annotations:
    """Return the annotations with a suggestion for each pending image of the training split.

    Without a fixed validation split, `train` would score on labels that shaped the suggestions. A
    multi-label head learns only from the user's labels, so its suggestions would add nothing.
    """
    annotations = state.annotations
    has_validation = state.source.has_validation_split or len(state.validation_indices) > 0
    is_enabled = annotations.saves_suggestions and not annotations.is_multilabel
    if not (is_enabled and has_validation and state.head):
        return annotations
    indices = np.flatnonzero(state.is_pending & state.snapshot.is_indexed & ~state.is_held_out)
    suggestions = zip(indices.tolist(), state.suggest_labels(indices), strict=True)
    return annotations.remove_suggestions().update_items(
        {index: Annotation(labels, is_suggestion=True) for index, labels in suggestions}
    )
