"""Tar files, read without extracting them: WebDataset shards, or class directories."""

import gzip
import json
import tarfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple, cast

from hubel.core.dataset import Dataset, ReadOptions
from hubel.core.input_source import MAX_FILE_BYTES, InputSource
from hubel.data.block_cache import MAX_BLOCK_BYTES, Block, BlockMember, get_block_cache
from hubel.data.discovery import get_requested_modality, get_suffix_modality, is_ignored_file
from hubel.data.readers.class_directories import FileEntry, read_class_directories
from hubel.data.readers.shard_files import Shard, is_url
from hubel.data.split_names import find_split, infer_split
from hubel.data.tabular.columns import build_dataset
from hubel.data.tabular.headers import filter_by_role
from hubel.data.tabular.parsing import MAX_ROWS, format_cell
from hubel.errors import DataError
from hubel.ranks import map_distributed
from hubel.utils.progress import track_progress

# The size of the byte ranges in which a remote shard is fetched.
BLOCK_BYTES = 8 * 2**20

_METADATA_EXTENSIONS = ("cls", "class", "cls2", "label", "txt", "json")
_MAX_METADATA_BYTES = 2**20
# The approximate size of one shard's listing when it is sent to other ranks.
_LISTING_BYTES = 2**22


class _Member(NamedTuple):
    """An input in a tar file. `fields` come from the metadata files with the same key."""

    name: str
    offset: int
    size: int
    fields: dict[str, str]


class _TarRecord(NamedTuple):
    shard: Shard
    member: _Member
    source: InputSource


def read_tar_shards(dataset_name: str, shards: Sequence[Shard], options: ReadOptions) -> Dataset:
    """List the inputs in `shards`, labeled by their metadata files or else by their directories.

    All ranks must call this together, because each one lists a subset of the shards.
    """
    records: list[_TarRecord] = []
    rows: list[dict[str, str]] = []
    listings = map_distributed(partial(map, _list_members), shards, _LISTING_BYTES)
    with track_progress("Listing shards", len(shards)) as advance:
        for shard, members in zip(shards, listings, strict=True):
            records += _create_records(shard, members)
            if len(records) > MAX_ROWS:
                raise DataError(
                    f"{dataset_name} exceeds the limit of {MAX_ROWS:,} inputs. Use fewer shards."
                )
            split = infer_split(shard.relative_name)
            rows += [{"split": split, **member.fields} for member in members]
            advance(1)

    headers = list(dict.fromkeys(header for row in rows for header in row))
    if headers in ([], ["split"]):
        entries = _create_file_entries(records)
        modality = get_requested_modality(options)
        dataset = read_class_directories(Path(dataset_name), entries, modality)
        return replace(dataset, name=dataset_name)
    if "cls" in headers and not options.label_column:
        options = replace(options, label_column="cls")
    elif options.label_column is None and filter_by_role(headers, "label"):
        headers = [header for header in headers if header != "txt"]
    columns = {header: [row.get(header, "") for row in rows] for header in headers}
    return build_dataset(dataset_name, [record.source for record in records], columns, options)


def _create_file_entries(records: list[_TarRecord]) -> list[FileEntry]:
    """A shard's name, as in `test.tar`, acts as a split directory around its members."""
    shard_names = {record.shard.relative_name for record in records}
    splits = {name: find_split(name) for name in shard_names}
    has_splits = len(set(splits.values())) > 1
    entries = []
    for shard, member, source in records:
        directories = tuple(member.name.split("/")[:-1])
        if has_splits:
            directories = (splits[shard.relative_name] or "train", *directories)
        entries.append(FileEntry(directories, source))
    return entries


def _is_compressed(shard: Shard) -> bool:
    return not shard.name.lower().endswith(".tar")


def _decompress_stream(shard: Shard, stream: IO[bytes]) -> IO[bytes]:
    return cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if _is_compressed(shard) else stream


def _list_members(shard: Shard) -> list[_Member]:
    members = []
    # As in WebDataset, files belong to one sample if their names agree up to the first dot.
    fields_by_key: dict[str, dict[str, str]] = defaultdict(dict)
    with shard.open_stream() as raw_stream:
        stream = _decompress_stream(shard, raw_stream)
        for header in _iterate_headers(stream, _is_compressed(shard)):
            member_name = header.name.removeprefix("./")
            *directories, file_name = member_name.split("/")
            if not header.isfile() or any(map(is_ignored_file, [*directories, file_name])):
                continue
            stem, _, extension = file_name.partition(".")
            fields = fields_by_key["/".join([*directories, stem])]
            modality = get_suffix_modality(file_name)
            if modality and not modality.has_text_inputs:  # A text file holds a label.
                members.append(_Member(member_name, header.offset_data, header.size, fields))
            elif extension.lower() in _METADATA_EXTENSIONS and header.size <= _MAX_METADATA_BYTES:
                content = stream.read(header.size)
                fields.update(_parse_metadata(header.name, extension.lower(), content))
    return members


def _iterate_headers(stream: IO[bytes], is_compressed: bool) -> Iterator[tarfile.TarInfo]:
    """Yield each member's header, with `stream` positioned at the member's content."""
    with tarfile.open(fileobj=stream, mode="r:") as archive:
        for header in archive:
            if header.size > MAX_FILE_BYTES or (is_compressed and archive.offset > MAX_BLOCK_BYTES):
                raise ValueError(
                    f"the limits are {MAX_FILE_BYTES >> 30} GB per file, and "
                    f"{MAX_BLOCK_BYTES >> 30} GB for the content of a compressed shard"
                )
            yield header
        # `tarfile` takes a corrupt header, or a truncation between two members, for the end.
        stream.seek(archive.offset)
        if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise ValueError(f"it is corrupt or truncated after {archive.offset:,} bytes")


def _parse_metadata(member_name: str, extension: str, content: bytes) -> dict[str, str]:
    try:
        if extension != "json":
            header = "txt" if extension == "txt" else "cls"
            return {header: format_cell(content.decode("utf-8-sig"))}
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its member {member_name} is corrupt") from error
    fields = document if isinstance(document, dict) else {"label": document}
    return {key: format_cell(value) for key, value in fields.items() if not isinstance(value, dict)}


def _create_records(shard: Shard, members: list[_Member]) -> Iterator[_TarRecord]:
    """An uncompressed local shard is read member by member, and any other shard in blocks."""
    if not is_url(shard.name) and not _is_compressed(shard):
        for member in members:
            read_member = partial(_read_range, shard, member.offset, member.size)
            yield _TarRecord(shard, member, InputSource(f"{shard.name}#{member.name}", read_member))
        return
    members_by_block: dict[int, list[_Member]] = defaultdict(list)
    for member in members:
        # A gzip stream can only be read from its start, so it is a single block.
        block_index = 0 if _is_compressed(shard) else member.offset // BLOCK_BYTES
        members_by_block[block_index].append(member)
    block_cache = get_block_cache()
    for block_index, block_members in members_by_block.items():
        block_offset = block_index * BLOCK_BYTES
        block_size = block_members[-1].offset + block_members[-1].size - block_offset
        read_block = partial(_read_range, shard, block_offset, block_size)
        block = Block(block_cache, block_size, read_block, bytes.__getitem__)
        for member in block_members:
            start = member.offset - block_offset
            origin = BlockMember(block, slice(start, start + member.size))
            yield _TarRecord(shard, member, InputSource(f"{shard.name}#{member.name}", origin))


def _read_range(shard: Shard, offset: int, size: int) -> bytes:
    with shard.open_stream() as raw_stream:
        stream = _decompress_stream(shard, raw_stream)
        stream.seek(offset)
        content = stream.read(size)
        if len(content) < size:
            raise ValueError("it is truncated")
        return content
