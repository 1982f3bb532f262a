"""Tar and Parquet shards, given as one file, a URL or a pattern."""

from collections.abc import Sequence
from pathlib import Path
from typing import override

from hubel.core.dataset import Dataset, DatasetReader, ReadOptions
from hubel.data.readers.parquet import read_parquet_shards
from hubel.data.readers.shard_files import (
    TAR_SUFFIXES,
    Shard,
    create_local_shards,
    find_shards,
    is_shard,
)
from hubel.data.readers.tar import read_tar_shards
from hubel.utils.paths import redact_credentials


class ShardReader(DatasetReader):
    """Reads a local shard, and every URL or pattern."""

    @override
    def accepts_source(self, source: object) -> bool:
        return isinstance(source, str) or (isinstance(source, Path) and is_shard(source.name))

    @override
    def read_dataset(self, source: object, options: ReadOptions) -> Dataset:
        if isinstance(source, Path):
            return read_shards(str(source), create_local_shards(source, [source]), options)
        return read_shards(redact_credentials(str(source)), find_shards(str(source)), options)


def read_shards(dataset_name: str, shards: Sequence[Shard], options: ReadOptions) -> Dataset:
    """Read the tar files among `shards` if there are any: Parquet files then only describe them."""
    if tar_shards := [shard for shard in shards if shard.name.lower().endswith(TAR_SUFFIXES)]:
        return read_tar_shards(dataset_name, tar_shards, options)
    return read_parquet_shards(dataset_name, shards, options)
