"""Parquet files that contain the inputs, as on the Hugging Face Hub, or that list their paths."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hubel.core.dataset import Dataset, ReadOptions
from hubel.core.input_source import InputSource
from hubel.data.block_cache import MAX_BLOCK_BYTES, Block, BlockMember, get_block_cache
from hubel.data.discovery import get_requested_modality
from hubel.data.readers.shard_files import Shard, is_url
from hubel.data.split_names import infer_split
from hubel.data.tabular.columns import build_dataset
from hubel.data.tabular.headers import filter_by_role, require_single_column, resolve_column
from hubel.data.tabular.input_columns import PREVIEW_ROW_COUNT, Table, has_file_names, read_table
from hubel.data.tabular.parsing import MAX_ROWS, format_cell
from hubel.data.tabular.paths import PathResolver
from hubel.errors import DataError
from hubel.utils.extras import require_extra


def read_parquet_shards(
    dataset_name: str, shards: Sequence[Shard], options: ReadOptions
) -> Dataset:
    """Read `shards` as one table. Binary columns are not fetched until an input is loaded."""
    require_extra("parquet", "pyarrow")
    from pyarrow.parquet import ParquetFile

    sources: list[InputSource] = []
    columns: dict[str, list[str]] = {}
    total_row_count = 0
    for shard in shards:
        # Read-ahead would fetch the inputs along with the labels.
        with shard.open_stream(cache_type="none") as stream, ParquetFile(stream) as file:
            row_count = file.metadata.num_rows
            if total_row_count + row_count > MAX_ROWS:
                raise DataError(
                    f"{dataset_name} exceeds the limit of {MAX_ROWS:,} rows. Use a subset of it."
                )
            binary_headers = [field.name for field in file.schema_arrow if _is_binary(field.type)]
            headers = [name for name in file.schema_arrow.names if name not in binary_headers]
            shard_columns = _read_columns(file, headers)
            if binary_headers:
                sources += _create_sources(shard, file, binary_headers, options)
        if shard.relative_name and not filter_by_role(shard_columns, "split"):
            shard_columns["split"] = [infer_split(shard.relative_name)] * row_count
        # A column that some shards lack is empty in their rows.
        for header in dict.fromkeys([*columns, *shard_columns]):
            if header not in columns:
                columns[header] = [""] * total_row_count
            columns[header] += shard_columns.get(header) or [""] * row_count
        total_row_count += row_count

    if sources:
        return build_dataset(dataset_name, sources, columns, options)
    previews = (cells[:PREVIEW_ROW_COUNT] for cells in columns.values())
    if is_url(dataset_name) and any(map(has_file_names, previews)):
        raise DataError(
            f"{dataset_name} only lists file paths, and such files must be local. "
            "Download it with the files, and pass its path."
        )
    first_path = Path(shards[0].path)
    resolver = PathResolver(first_path.parent, first_path.stem, get_requested_modality(options))
    return read_table(
        Table(dataset_name, columns, range(1, total_row_count + 1)), resolver, options
    )


def _is_binary(data_type: Any) -> bool:
    """Return whether an Arrow type is binary, or a struct with a `bytes` field as the Hub uses."""
    field_names = [data_type.field(index).name for index in range(data_type.num_fields)]
    return str(data_type).endswith("binary") or "bytes" in field_names


def _read_columns(file: Any, headers: list[str]) -> dict[str, list[str]]:
    """Return columns as strings, with the indices of a Hub `ClassLabel` replaced by its names."""
    metadata = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features", {})
    columns = {}
    for header, values in file.read(columns=headers).to_pydict().items():
        feature = features.get(header, {})
        # The Hub describes a list column as `[feature]` or as `{"feature": feature}`.
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if class_names := dict(enumerate(feature.get("names", ()))):
            values = [
                list(map(class_names.get, value))
                if isinstance(value, list)
                else class_names.get(value)
                for value in values
            ]
        columns[header] = list(map(format_cell, values))
    return columns


def _create_sources(
    shard: Shard, file: Any, binary_headers: list[str], options: ReadOptions
) -> list[InputSource]:
    if options.path_column:
        header = resolve_column(options.path_column, binary_headers, shard.name)
    else:
        header = require_single_column(binary_headers, "path", shard.name)
    members = _create_block_members(shard, file, header)
    return [InputSource(f"{shard.name}#{index}", member) for index, member in enumerate(members)]


def _create_block_members(shard: Shard, file: Any, header: str) -> Iterator[BlockMember]:
    """Each row group is one block."""
    block_cache = get_block_cache()
    for group_index in range(file.num_row_groups):
        group = file.metadata.row_group(group_index)
        if group.total_byte_size > MAX_BLOCK_BYTES:
            raise ValueError(
                f"a row group exceeds the limit of {MAX_BLOCK_BYTES >> 30} GB. Write smaller ones"
            )
        read_block = partial(_read_row_group, shard, header, group_index)
        block = Block(block_cache, group.total_byte_size, read_block, partial(_read_cell, shard))
        yield from (BlockMember(block, row_index) for row_index in range(group.num_rows))


def _read_row_group(shard: Shard, header: str, group_index: int) -> Any:
    from pyarrow.parquet import ParquetFile

    with shard.open_stream(cache_type="none") as stream, ParquetFile(stream) as file:
        return file.read_row_group(group_index, columns=[header], use_threads=False).column(0)


def _read_cell(shard: Shard, cells: Any, row_index: int) -> bytes:
    cell = cells[row_index].as_py()
    if not isinstance(cell, dict):
        return bytes(cell or b"")
    content = cell["bytes"]
    # A remote file must not cause local files to be read.
    if not content and cell.get("path") and not is_url(shard.name):
        content = InputSource("", Path(shard.path).parent / cell["path"]).load_content()
    return bytes(content or b"")
