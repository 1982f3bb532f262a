"""Decodes each sample once, in threads, to the array that the network takes."""

import logging
import struct
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import batched, chain
from pathlib import Path
from typing import ClassVar, NamedTuple, override

import numpy as np

from hubel import ranks
from hubel.core.dataset import Sample
from hubel.core.input_source import Content, InputSource, compute_digest
from hubel.core.preprocessor import FINGERPRINT_BYTES, Preprocessor, pad_and_stack
from hubel.core.types import Array
from hubel.data.array_store import ArrayStore, Indices, RaggedArrayStore, has_disk_space
from hubel.data.cache import CacheNamespace, ContentCache
from hubel.errors import UnreadableError
from hubel.utils.logging import logger
from hubel.utils.progress import track_progress
from hubel.utils.sequences import sample_evenly
from hubel.utils.threads import map_threaded

# Increment this when the same file and preprocessor would produce a different cache entry.
_DECODER_VERSION = 8
_MAX_WARNING_COUNT = 10
_MAX_BATCH_SIZE = 16
_MAX_BATCH_BYTES = 2**23
# Precedes an array in a cache entry: its fingerprint, its length, and whether it is grayscale.
# An entry that is shorter than this holds a result of `Preprocessor.measure_input`.
_HEADER = struct.Struct(f"<{FINGERPRINT_BYTES}sq?")


@dataclass
class DecodedData:
    """The readable samples of a dataset, decoded.

    Attributes:
        samples: The samples that could be decoded.
        arrays: The preprocessed input of each sample.
        fingerprints: The result of `Preprocessor.compute_fingerprint` for each sample.
        is_grayscale: Whether all arrays have three equal channels.
        digests: The content hash of each sample.
        preprocessor: The preprocessor, with any dataset statistics that decoding has fitted.
        skipped: The error of each sample that could not be decoded.
        seconds: The duration of the decoding.
        embedded_group_ids: The result of `Modality.read_group_id`, by digest, where there is one.
            These may identify people, so they are never stored.
    """

    samples: list[Sample]
    arrays: ArrayStore
    fingerprints: ArrayStore
    is_grayscale: bool
    digests: list[bytes]
    preprocessor: Preprocessor
    skipped: list[UnreadableError]
    seconds: float
    embedded_group_ids: dict[bytes, str] = field(default_factory=dict, repr=False)


class StreamingArrayStore(ArrayStore):
    """A read-only store for arrays that do not fit on disk. Every read decodes its inputs."""

    is_streaming: ClassVar = True

    def __init__(
        self, sources: Sequence[InputSource], preprocessor: Preprocessor, lengths: Array
    ) -> None:
        super().__init__(len(sources), preprocessor.shape, preprocessor.dtype)
        self._sources = sources
        self._preprocessor = preprocessor
        self._lengths = lengths

    @override
    def __getitem__(self, indices: Indices) -> Array:
        batches = list(batched(self._file_indices[indices].tolist(), _MAX_BATCH_SIZE))
        map_batches = map_threaded if len(batches) > 2 else map
        arrays = list(chain.from_iterable(map_batches(self._read_arrays, batches)))
        return pad_and_stack(arrays) if arrays else np.empty((0, *self.shape), self.dtype)

    @property
    @override
    def lengths(self) -> Array:
        return np.asarray(self._lengths[self._file_indices])

    def _read_arrays(self, source_indices: Sequence[int]) -> list[Array]:
        return [self._preprocessor.read_array(self._sources[index]) for index in source_indices]


def measure_samples[T](
    samples: Sequence[Sample],
    measure: Callable[[str, Content], T],
    streaming: bool = False,
    count: int = 48,
) -> list[T]:
    """Apply `measure` to an evenly spaced subset of `samples`, and omit the unreadable ones.

    Args:
        samples: The samples to choose from.
        measure: Takes an input's name and content.
        streaming: Whether `measure` takes the path of a file rather than its bytes.
        count: The size of the subset.
    """

    def measure_if_readable(sample: Sample) -> list[T]:
        with suppress(UnreadableError):
            return [measure(sample.source.name, sample.source.load_content(streaming))]
        return []

    results = map_threaded(measure_if_readable, sample_evenly(samples, count))
    return list(chain.from_iterable(results))


def decode_samples(samples: Sequence[Sample], preprocessor: Preprocessor) -> DecodedData:
    """Decode `samples` with `preprocessor`, or load them from the cache. This is a collective.

    The first pass uses no dataset statistics, so its cache entries are valid for any dataset. An
    input that needs statistics is only measured in it, and is decoded in a second pass.
    """
    start_time = time.perf_counter()
    sources = [sample.source for sample in samples]
    with closing(ContentCache()) as cache, _limit_warnings():
        decoder = _Decoder(sources, preprocessor, cache)
        decoder.run_pass(range(len(samples)), preprocessor.clear_statistics())
        if decoder.measurements:
            preprocessor = preprocessor.fit_statistics(list(decoder.measurements.values()))
            decoder.run_pass(sorted(decoder.measurements), preprocessor)
    readable_indices = [index for index in range(len(samples)) if index not in decoder.errors]
    arrays = decoder.arrays
    if not decoder.stores_arrays:
        arrays = StreamingArrayStore(sources, preprocessor, decoder.lengths)
    return DecodedData(
        samples=[samples[index] for index in readable_indices],
        arrays=arrays.select_rows(readable_indices),
        fingerprints=decoder.fingerprints.select_rows(readable_indices),
        is_grayscale=decoder.is_grayscale,
        digests=[decoder.digests[index] for index in readable_indices],
        preprocessor=preprocessor,
        skipped=[decoder.errors[index] for index in sorted(decoder.errors)],
        seconds=time.perf_counter() - start_time,
        embedded_group_ids=decoder.group_ids,
    )


@contextmanager
def _limit_warnings() -> Iterator[None]:
    """Log only the first distinct warnings, because every input of a dataset may cause one."""
    messages: set[str] = set()

    def should_log(record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING:
            return True
        is_new = record.getMessage() not in messages
        messages.add(record.getMessage())
        return is_new and len(messages) <= _MAX_WARNING_COUNT

    logger.addFilter(should_log)
    try:
        yield
    finally:
        logger.removeFilter(should_log)
    if len(messages) > _MAX_WARNING_COUNT:
        logger.warning(f"{len(messages) - _MAX_WARNING_COUNT:,} more such warnings are not shown.")


class _DecodeResult(NamedTuple):
    sample_index: int
    digest: bytes = b""
    # `_HEADER` followed by the array if arrays are stored, or a measurement.
    entry: bytes = b""
    should_cache: bool = False
    error: UnreadableError | None = None
    group_id: str = ""


class _Decoder:
    """Divides the inputs among the ranks, and collects all results on every rank."""

    def __init__(
        self, sources: Sequence[InputSource], preprocessor: Preprocessor, cache: ContentCache
    ) -> None:
        self.sources = sources
        self.cache = cache
        self.modality = preprocessor.modality
        self.noun = self.modality.noun
        store_type = RaggedArrayStore if preprocessor.has_variable_length else ArrayStore
        self.arrays = store_type(len(sources), preprocessor.shape, preprocessor.dtype)
        self.stores_arrays = has_disk_space(self.arrays, cache)
        if not self.stores_arrays:
            logger.info(
                f"The decoded {self.noun}s exceed the cache limit or the free disk space, so each "
                "pass decodes them again."
            )
        self.lengths = np.zeros(len(sources), np.int64)
        self.fingerprints = ArrayStore(len(sources), (FINGERPRINT_BYTES,), np.uint8)
        self.is_grayscale = True
        self.digests = [b""] * len(sources)
        self.errors: dict[int, UnreadableError] = {}
        self.measurements: dict[int, bytes] = {}
        self.group_ids: dict[bytes, str] = {}

    def run_pass(self, indices: Sequence[int], preprocessor: Preprocessor) -> None:
        entry_bytes = _HEADER.size + (self.arrays.row_bytes if self.stores_arrays else 0)
        namespace = self.cache.create_namespace(
            f"{'decoded' if self.stores_arrays else 'thumbnails'}, {preprocessor.description}",
            f"{_DECODER_VERSION}{preprocessor.model_dump_json()}",
            len(indices) * entry_bytes,
        )
        batch_size = min(max(_MAX_BATCH_BYTES // self.arrays.row_bytes, 1), _MAX_BATCH_SIZE)
        with track_progress(f"Reading {self.noun}s", len(indices)) as advance:
            for results in ranks.map_distributed(
                partial(self._decode_batches, preprocessor, namespace),
                batched(indices, batch_size),
                batch_size * entry_bytes,
            ):
                for result in results:
                    self._store_result(result)
                advance(len(results))

    def _decode_batches(
        self,
        preprocessor: Preprocessor,
        namespace: CacheNamespace,
        batches: Iterable[Sequence[int]],
    ) -> Iterator[list[_DecodeResult]]:
        decode_input = partial(self._decode_input, preprocessor, namespace)
        for results in map_threaded(lambda batch: list(map(decode_input, batch)), batches):
            namespace.put(
                (result.digest, result.entry) for result in results if result.should_cache
            )
            yield results

    def _decode_input(
        self, preprocessor: Preprocessor, namespace: CacheNamespace, index: int
    ) -> _DecodeResult:
        source = self.sources[index]
        try:
            content = source.load_content(preprocessor.streams_files)
            digest = compute_digest(content)
            create_result = partial(
                _DecodeResult, index, digest, group_id=self.modality.read_group_id(content)
            )
            # Arrays and strings need no decoding, so caching them would save no time.
            is_file = isinstance(content, bytes | Path)
            if is_file and (cached_entry := namespace.get(digest)):
                return create_result(cached_entry)
            if measurement := preprocessor.measure_input(source.name, content):
                return create_result(measurement, should_cache=is_file)
            array = preprocessor(source.name, content)
        except UnreadableError as error:
            # A new exception has no traceback, whose frames would keep `content` in memory.
            return _DecodeResult(index, error=UnreadableError(error.name, error.reason))
        data = array.tobytes()
        is_grayscale = data[::3] == data[1::3] == data[2::3]
        header = _HEADER.pack(preprocessor.compute_fingerprint(array), len(array), is_grayscale)
        entry = header + data if self.stores_arrays else header
        return create_result(entry, should_cache=is_file)

    def _store_result(self, result: _DecodeResult) -> None:
        index = result.sample_index
        self.digests[index] = result.digest
        if result.group_id:
            self.group_ids[result.digest] = result.group_id
        if result.error:
            self.errors[index] = result.error
        elif len(result.entry) < _HEADER.size:
            self.measurements[index] = result.entry
        else:
            fingerprint, self.lengths[index], is_grayscale = _HEADER.unpack_from(result.entry)
            self.fingerprints.write_row([index], fingerprint)
            self.is_grayscale &= is_grayscale
            if self.stores_arrays:
                self.arrays.write_row([index], result.entry[_HEADER.size :])
