"""`LabelStore`: keeps the annotations on disk, and the history for undo."""

import os
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from hubel.core.class_names import find_class_names
from hubel.core.dataset import Dataset, Sample
from hubel.errors import DataError, UsageError
from hubel.labeling.annotations import Annotation, Annotations
from hubel.labeling.source import MULTILABEL_TASK
from hubel.labeling.table import RowMetadata, create_row_metadata, read_table, write_table
from hubel.utils.files import write_atomically
from hubel.utils.logging import format_count, logger

MAX_UNDO_COUNT = 100


class _Sidecar(BaseModel):
    """What a table for `train` cannot express. Images are identified by their `path` cell."""

    class_names: list[str] = []
    aliases: dict[str, str] = {}
    is_multilabel: bool = False
    saves_suggestions: bool = True
    skipped: list[str] = []
    reviewed: list[str] = []


class UndoStep(NamedTuple):
    """An edit in words, and the annotations before it."""

    description: str
    annotations: Annotations


class LabelStore:
    """The annotations of `dataset`. An edit takes effect only once it is on disk.

    The labels are in the CSV file at `path`, and everything else is in a hidden JSON file beside
    it. A row whose image is not in `dataset` is kept, with an index after those of the images.

    Args:
        path: The CSV file. If it exists, its labels take precedence over `source_samples`.
        dataset: The images.
        source_samples: The labels that the source itself has.

    Attributes:
        annotations: The current version.
        rows: The metadata of each item of `annotations`.
        revision: A counter that increases whenever `annotations` changes.
        history: The edits that can be undone, oldest first.
        select_validation: Returns the indices that a version puts into the validation split.
    """

    annotations: Annotations
    rows: list[RowMetadata]

    def __init__(self, path: Path, dataset: Dataset, source_samples: Sequence[Sample]) -> None:
        self.path = Path(os.path.abspath(path))  # noqa: PTH100
        self.revision = 0
        self.history: deque[UndoStep] = deque(maxlen=MAX_UNDO_COUNT)
        self.select_validation: Callable[[Annotations], Collection[int]] = lambda _: ()
        self._dataset = dataset
        self._source_samples = source_samples
        self._sidecar_path = self.path.with_name(f".{self.path.name}.json")
        self._load_files()

    def commit(self, annotations: Annotations, description: str) -> None:
        """Save `annotations` as an edit that can be undone, unless nothing has changed."""
        previous = self.annotations
        if annotations != previous:
            self.save(annotations)
            self.history.append(UndoStep(description, previous))

    def undo(self) -> str:
        """Revert the last edit and return its description, or raise `UsageError`."""
        if not self.history:
            raise UsageError("There is nothing to undo.")
        self.save(self.history[-1].annotations)
        return self.history.pop().description

    def save(self, annotations: Annotations) -> None:
        """Write both files, and make `annotations` the current version."""
        validation_indices = set(self.select_validation(annotations))
        pairs = list(zip(self.rows, annotations.items, strict=True))
        labeled_rows = [
            (row._replace(split="valid") if index in validation_indices else row, item)
            for index, (row, item) in enumerate(pairs)
            if item.labels is not None
        ]
        # The table goes first, because it takes precedence if a kill leaves the sidecar outdated.
        write_table(self.path, labeled_rows, annotations.is_multilabel)
        self._file_signature = self._read_file_signature()
        self.annotations = annotations
        self.revision += 1
        sidecar = _Sidecar(
            class_names=list(annotations.class_names),
            aliases=dict(annotations.aliases),
            is_multilabel=annotations.is_multilabel,
            saves_suggestions=annotations.saves_suggestions,
            skipped=[row.path for row, item in pairs if item.is_skipped],
            reviewed=[row.path for row, item in pairs if item.is_reviewed],
        )
        with write_atomically(self._sidecar_path, "utf-8") as stream:
            stream.write(sidecar.model_dump_json(indent=1))

    def reload_if_modified(self) -> None:
        """Adopt the changes that another program has made to the table. That clears `history`."""
        signature = self._read_file_signature()
        if signature and signature != self._file_signature:
            self._load_files()
            self.history.clear()
            self.revision += 1

    def _read_file_signature(self) -> tuple[int, ...] | None:
        if not self.path.exists():
            return None
        status = self.path.stat()
        return status.st_mtime_ns, status.st_size, status.st_ino

    def _read_sidecar(self) -> _Sidecar:
        if not (self.path.exists() and self._sidecar_path.exists()):
            return _Sidecar(is_multilabel=self._dataset.task_name == MULTILABEL_TASK)
        try:
            return _Sidecar.model_validate_json(self._sidecar_path.read_bytes())
        except ValidationError as error:
            raise DataError(
                f"{self._sidecar_path} is corrupt. Delete it to continue: the labels are in "
                f"{self.path.name}, so only the skipped images and the empty classes are lost."
            ) from error

    def _load_files(self) -> None:
        signature, sidecar, dataset = (
            self._read_file_signature(),
            self._read_sidecar(),
            self._dataset,
        )
        rows = [create_row_metadata(sample, dataset.name, self.path) for sample in dataset.samples]
        index_by_path = {row.path: index for index, row in enumerate(rows)}
        items = self._read_source_annotations(sidecar)
        for path in sidecar.skipped:
            if path in index_by_path:
                items[index_by_path[path]] = Annotation(is_skipped=True)
        reviewed_paths = set(sidecar.reviewed)
        for row, item in read_table(self.path, sidecar.is_multilabel) if signature else []:
            index = index_by_path.setdefault(row.path, len(rows))
            if index == len(rows):
                rows.append(row)
                items.append(item)
            rows[index] = _merge_metadata(rows[index], row)
            items[index] = item._replace(is_reviewed=row.path in reviewed_paths)
        if missing_count := len(rows) - len(dataset.samples):
            logger.warning(
                f"Keeping {format_count(missing_count, 'row')} of {self.path} whose image is not "
                f"in {dataset.name}, such as {rows[-1].path}."
            )
        sidecar.is_multilabel |= dataset.task_name == MULTILABEL_TASK
        self.annotations = _create_annotations(items, sidecar)
        self.rows, self._file_signature = rows, signature

    def _read_source_annotations(self, sidecar: _Sidecar) -> list[Annotation]:
        item_by_name = {
            sample.source.name: Annotation(
                tuple(sidecar.aliases.get(label, label) for label in sample.labels),
                is_suggestion=sample.is_suggestion,
            )
            for sample in self._source_samples
        }
        unlabeled = Annotation()
        return [item_by_name.get(sample.source.name, unlabeled) for sample in self._dataset.samples]


def _merge_metadata(source_row: RowMetadata, table_row: RowMetadata) -> RowMetadata:
    """Keep the table's group and test split. Its validation split is derived at each save."""
    split = "test" if table_row.split == "test" else source_row.split
    return source_row._replace(split=split, group_id=table_row.group_id or source_row.group_id)


def _create_annotations(items: Sequence[Annotation], sidecar: _Sidecar) -> Annotations:
    """Give each class one spelling, and allow several labels per image if `items` needs that."""
    used_names = find_class_names(name for item in items for name in item.labels or ())
    annotations = Annotations((), aliases=sidecar.aliases).add_classes(
        [*sidecar.class_names, *used_names]
    )
    resolved_items = {
        item: item._replace(labels=annotations.resolve_labels(item.labels))
        for item in set(items)
        if item.labels is not None
    }
    has_lists = any(len(item.labels or ()) != 1 for item in resolved_items.values())
    return replace(
        annotations,
        items=tuple(resolved_items.get(item, item) for item in items),
        is_multilabel=sidecar.is_multilabel or has_lists,
        saves_suggestions=sidecar.saves_suggestions,
    )
