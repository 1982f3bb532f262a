"""`split.csv`: the samples that a model was trained on, and those that it was validated on."""

import csv
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from hubel.core.dataset import NO_LABEL_COLUMN, ReadOptions, Sample
from hubel.core.input_source import InputSource
from hubel.data.loading import load_dataset
from hubel.errors import HubelError
from hubel.storage.card import ModelCard
from hubel.storage.directory import SPLIT_FILE
from hubel.storage.format_v1 import SPLIT_COLUMNS
from hubel.utils.files import unescape_cell, write_csv
from hubel.utils.logging import logger


class SplitRecord(NamedTuple):
    """One row of the manifest. `digest` is a hash of the sample's content.

    `perceptual_hash` barely changes when the sample is encoded again. It is empty for a uniform
    image, and in the manifests of release 0.1.0.
    """

    path: str
    label: str
    split: str
    group: int
    is_trained_on: bool
    digest: bytes
    perceptual_hash: bytes = b""


def write_split_manifest(directory: Path, records: Iterable[SplitRecord]) -> None:
    """Write `records` into the model `directory`."""
    rows = (
        (path, label, split, group, int(is_trained_on), digest.hex(), perceptual_hash.hex())
        for path, label, split, group, is_trained_on, digest, perceptual_hash in records
    )
    write_csv(directory / SPLIT_FILE, SPLIT_COLUMNS, rows)


def read_split_manifest(directory: Path | None) -> Iterator[SplitRecord]:
    """Yield the records in the model `directory`. A shared model usually has none."""
    if directory is None or not (path := directory / SPLIT_FILE).is_file():
        return
    try:
        with path.open(encoding="utf-8", newline="") as stream:
            rows = csv.reader(stream)
            next(rows, None)
            for location, label, split, group, is_trained_on, digest, *optional_cells in rows:
                yield SplitRecord(
                    path=unescape_cell(location),
                    label=unescape_cell(label),
                    split=split,
                    group=int(group),
                    is_trained_on=is_trained_on == "1",
                    digest=bytes.fromhex(digest),
                    perceptual_hash=bytes.fromhex("".join(optional_cells)),
                )
    except (ValueError, csv.Error):
        logger.warning(f"Ignoring {path}, which was modified after training.")


def locate_samples(
    directory: Path | None, card: ModelCard, max_count: int | None = None
) -> list[tuple[Sample, SplitRecord]]:
    """Find the samples in a model's manifest that still exist, as files or inside containers.

    Args:
        directory: The model directory.
        card: The model's card.
        max_count: Look for at most this many samples, at equal intervals.

    Returns:
        Each sample that was found, with its record.
    """
    options = ReadOptions(
        modality_name=card.preprocessing.medium,
        text_column=card.recipe.text_column,
        encoding=card.recipe.encoding,
        sheet=card.recipe.sheet,
        label_column=NO_LABEL_COLUMN,
    )
    list_sources = cache(partial(_list_sources, options))
    records = list(read_split_manifest(directory))
    if max_count:
        records = records[:: len(records) // max_count + 1]
    located = []
    for record in records:
        source: InputSource | None = InputSource(record.path, Path(record.path))
        # Unlike `Path.is_file`, this never raises for a name that is not a valid path.
        if not os.path.isfile(record.path):  # noqa: PTH113
            container = _find_container(record.path)
            source = list_sources(container).get(record.path) if container else None
        if source:
            labels = card.task.parse_label_text(record.label)
            located.append((Sample(source, labels, group_id=str(record.group)), record))
    return located


def _find_container(location: str) -> Path | None:
    """Return the archive, shard, table or array file that is a prefix of `location`."""
    candidates = [Path(location.rpartition("#")[0]), *Path(location).parents]
    return next(filter(os.path.isfile, candidates), None)


def _list_sources(options: ReadOptions, container: Path) -> dict[str, InputSource]:
    with suppress(HubelError):
        samples = load_dataset(container, options).samples
        return {sample.source.location: sample.source for sample in samples}
    return {}
