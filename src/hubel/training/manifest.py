"""A record of the data that a run started with, which `--resume` compares with the current data.

An unfinished run stores one record per sample. A finished run has `split.csv`, which lists only the
samples that were used, and checksums in its card that cover all samples and reveal none. Call the
functions of this module on rank 0 only.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import partial
from itertools import batched, chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from hubel.core.dataset import Dataset, Sample
from hubel.core.input_source import InputSource, compute_digest
from hubel.data.decoding import DecodedData
from hubel.errors import UnreadableError
from hubel.storage.card import ModelCard
from hubel.storage.directory import read_card
from hubel.storage.split_manifest import read_split_manifest
from hubel.training.data_changes import SampleRecord, describe_changes, has_record_changed
from hubel.training.run_directory import CHECKPOINT_PATTERN, DataChangedError, RunDirectory
from hubel.utils.threads import map_threaded

if TYPE_CHECKING:
    from hubel.training.prepared import TrainingData

_MANIFEST_FILE = "manifest.json"
_DECODED_DIGEST_FILE = "decoded.sha256"
# The checksums of saved models cover these two values.
_UNLABELED_SPLIT = "unlabelled"
_UNREADABLE_DIGEST = "unreadable"
_CHECKSUM_CHANGES = {
    "labels": "the labels differ",
    "splits": "the assignment to splits differs",
    "groups": "the groups differ",
    "contents": "the contents of the samples differ",
}


class Manifest(NamedTuple):
    """One record for each labeled sample, followed by one for each unlabeled sample."""

    records: list[SampleRecord]
    # False before decoding, and when a time limit selects a subset.
    has_all_digests: bool


def write_manifest(
    directory: RunDirectory,
    dataset: Dataset,
    decoded_parts: Iterable[DecodedData] = (),
    *,
    has_all_digests: bool = False,
) -> None:
    """Record `dataset` with the digests in `decoded_parts`, and if `has_all_digests` the rest."""
    if directory.path is None:
        return
    known_digests = {
        id(sample.source): digest.hex()
        for part in decoded_parts
        for sample, digest in zip(part.samples, part.digests, strict=True)
    }
    records = _create_records(dataset, None if has_all_digests else set(), known_digests)
    directory.write_text(_MANIFEST_FILE, json.dumps(Manifest(records, has_all_digests)))


def check_unfinished_run(directory: RunDirectory, dataset: Dataset) -> None:
    """Raise `DataChangedError` if `dataset` differs from the recorded one, or else record it."""
    manifest = _read_manifest(directory)
    if manifest is None:
        write_manifest(directory, dataset)
        return
    previous = manifest.records
    current = _create_records(dataset, _get_hashed_file_names(manifest), {})
    if len(previous) != len(current) or any(map(has_record_changed, previous, current)):
        noun = dataset.modality.noun
        changes = describe_changes(previous, current, noun)
        _raise_changes(dataset.name, changes or [f"the order of the {noun}s differs"])


def check_checkpoint_data(directory: RunDirectory, data: "TrainingData") -> None:
    """Raise `DataChangedError` if the checkpoints were trained on other samples than `data`."""
    if directory.path is None:
        return
    annotations = [
        (sample.labels, sample.split, sample.group_id) for sample in data.decoded.samples
    ]
    digests = [*data.decoded.digests, *(data.unlabeled.digests if data.unlabeled else ())]
    checksum = hashlib.sha256(b"".join(digests) + ascii(annotations).encode()).hexdigest()
    has_checkpoints = directory.has_files(CHECKPOINT_PATTERN)
    if has_checkpoints and directory.read_text(_DECODED_DIGEST_FILE) != checksum:
        _raise_changes(data.name, ["the readable samples differ"])
    directory.write_text(_DECODED_DIGEST_FILE, checksum)


def compute_run_checksums(directory: RunDirectory) -> dict[str, Any] | None:
    """Return the checksums of the recorded dataset, for the model card."""
    manifest = _read_manifest(directory)
    return None if manifest is None else _compute_checksums(manifest)


def check_finished_run(model_directory: Path, dataset: Dataset) -> None:
    """Raise `DataChangedError` if `dataset` differs from the data of the saved model."""
    card = read_card(model_directory)
    for key, before, after in (
        ("task", card.task.name, dataset.task_name),
        ("medium", card.preprocessing.medium, dataset.modality_name),
    ):
        if before != after:
            _raise_changes(dataset.name, [f"the {key} was {before!r}, now {after!r}"])
    # Models from earlier releases have no checksums.
    checksums = card.training.data_checksums
    has_all_digests = checksums["has_all_digests"] if checksums else not card.recipe.time
    previous = [
        SampleRecord(record.path, record.label, digest=record.digest.hex())
        for record in read_split_manifest(model_directory)
    ]
    current = _create_records(
        dataset, _get_hashed_file_names(Manifest(previous, has_all_digests)), {}
    )
    checksum_changes: list[str] = []
    if checksums:
        current_checksums = _compute_checksums(Manifest(current, has_all_digests))
        checksum_changes = _describe_checksum_changes(checksums, current_checksums)
        current_digests = {record.digest for record in current}
        if not checksum_changes and all(record.digest in current_digests for record in previous):
            return
    elif not previous:
        _raise_changes(dataset.name, ["split.csv is missing, so the data cannot be compared"])
    # A comparison with split.csv can name a changed sample, which a checksum cannot.
    changes = _compare_with_split(card, dataset, Manifest(previous, has_all_digests), current)
    if changes or checksum_changes:
        _raise_changes(dataset.name, changes or checksum_changes)


def _compare_with_split(
    card: ModelCard, dataset: Dataset, split: Manifest, current: Sequence[SampleRecord]
) -> list[str]:
    labels = _format_labels(card, dataset.samples)
    labeled = [record._replace(label=label) for record, label in zip(current, labels, strict=False)]
    changes = []
    if split.records:
        changes = describe_changes(
            split.records,
            labeled,
            dataset.modality.noun,
            # split.csv omits unreadable samples, and those that a time limit excluded.
            lambda index: split.has_all_digests and _is_readable(card, dataset.samples[index]),
        )
    used_count = card.training.unlabeled_count
    current_count = len(dataset.unlabeled_samples)
    max_count = used_count + card.training.skipped_count if split.has_all_digests else current_count
    if not used_count <= current_count <= max_count:
        changes.append(f"the number of unlabeled samples was {used_count}, now {current_count}")
    return changes


def _raise_changes(dataset_name: str, changes: Sequence[str]) -> NoReturn:
    raise DataChangedError(
        f"{dataset_name} has changed since this run began: {'; '.join(changes)}. Restore the data, "
        "or start again with --overwrite in place of --resume."
    )


def _read_manifest(directory: RunDirectory) -> Manifest | None:
    text = directory.read_text(_MANIFEST_FILE)
    if text is None:
        return None
    rows, has_all_digests = json.loads(text)
    return Manifest([SampleRecord(*row) for row in rows], has_all_digests)


def _get_hashed_file_names(manifest: Manifest) -> set[str] | None:
    """Return the base names of the samples that `manifest` has digests for, or None for all."""
    if manifest.has_all_digests:
        return None
    return {_get_file_name(record.location) for record in manifest.records if record.digest}


def _create_records(
    dataset: Dataset, file_names_to_hash: Set[str] | None, known_digests: Mapping[int, str]
) -> list[SampleRecord]:
    """Hash `file_names_to_hash`, or all files for None. `known_digests` maps `id(source)`."""
    create_record = partial(_create_record, file_names_to_hash, known_digests)
    batches = batched(chain(dataset.samples, dataset.unlabeled_samples), 64)
    record_batches = map_threaded(lambda samples: list(map(create_record, samples)), batches)
    records = list(chain.from_iterable(record_batches))
    labeled_count = len(dataset.samples)
    unlabeled = [record._replace(split=_UNLABELED_SPLIT) for record in records[labeled_count:]]
    return records[:labeled_count] + unlabeled


def _create_record(
    file_names_to_hash: Set[str] | None, known_digests: Mapping[int, str], sample: Sample
) -> SampleRecord:
    # Undecodable file names are escaped as in split.csv.
    location = sample.source.location.encode(errors="backslashreplace").decode()
    digest = known_digests.get(id(sample.source))
    should_hash = file_names_to_hash is None or _get_file_name(location) in file_names_to_hash
    if digest is None and should_hash:
        digest = _hash_source(sample.source)
    return SampleRecord(
        location=location,
        label="; ".join(sample.labels),
        split=sample.split,
        group=sample.group_id,
        size=_get_size(sample.source),
        digest=digest,
    )


def _get_file_name(location: str) -> str:
    _, file_name = os.path.split(location)
    return file_name


def _hash_source(source: InputSource) -> str:
    try:
        return compute_digest(source.load_content(streaming=True)).hex()
    except (UnreadableError, OSError):
        return _UNREADABLE_DIGEST


def _get_size(source: InputSource) -> int | None:
    if source.text is not None:
        return len(source.text.encode(errors="replace"))
    try:
        return source.origin.stat().st_size if isinstance(source.origin, Path) else None
    except (OSError, ValueError):
        return None


def _is_readable(card: ModelCard, sample: Sample) -> bool:
    try:
        card.preprocessing.read_array(sample.source)
    except UnreadableError:
        return False
    return True


def _format_labels(card: ModelCard, samples: Sequence[Sample]) -> list[str]:
    """Return each sample's label as split.csv spells it."""
    labels = [sample.labels for sample in samples]
    task = card.task
    if task.has_labels:
        task, _ = task.extend_to_labels(labels, np.empty((0, task.output_count), np.float32))
    return [task.format_target(target) for target in task.encode_targets(labels)]


def _compute_checksums(manifest: Manifest) -> dict[str, Any]:
    """No checksum depends on a path, so the card stays reproducible."""
    records, has_all_digests = manifest
    group_indices: dict[str | None, int] = {"": 0}
    columns: dict[str, Sequence[object]] = {
        "labels": [record.label for record in records],
        "splits": [record.split for record in records],
        "groups": [
            group_indices.setdefault(record.group, len(group_indices)) for record in records
        ],
        "contents": [record.digest if has_all_digests else record.size for record in records],
    }
    checksums = {
        key: hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]
        for key, values in columns.items()
    }
    return {"count": len(records), "has_all_digests": has_all_digests, **checksums}


def _describe_checksum_changes(
    previous: Mapping[str, Any], current: Mapping[str, Any]
) -> list[str]:
    if previous["count"] != current["count"]:
        return [f"the number of samples was {previous['count']:,}, now {current['count']:,}"]
    return [change for key, change in _CHECKSUM_CHANGES.items() if previous[key] != current[key]]
