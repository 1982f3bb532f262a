"""A persistent cache of decoded inputs and features, keyed by the digest of each input."""

import hashlib
import os
import sqlite3
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pydantic import ByteSize, TypeAdapter, ValidationError

from hubel.errors import UsageError
from hubel.utils.files import get_cache_directory
from hubel.utils.logging import logger

DEFAULT_LIMIT = "10GB"
_SCHEMA = """
    PRAGMA page_size = 16384;
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS entries (key BLOB UNIQUE, kind TEXT, checksum INTEGER, data BLOB);
"""
_DELETE_OLDEST = "DELETE FROM entries WHERE rowid = (SELECT min(rowid) FROM entries)"


class ContentCache:
    """One SQLite file, which concurrent runs can share. The oldest entries are evicted first.

    After a database error it logs a warning, and behaves as an empty cache that stores nothing.

    Args:
        read_enabled: If False, every lookup through a namespace misses, but writes are stored.

    Raises:
        UsageError: If `$HUBEL_CACHE_LIMIT` is not a size.
    """

    def __init__(self, read_enabled: bool = True) -> None:
        self.path = get_cache_directory() / "cache.sqlite"
        limit = os.environ.get("HUBEL_CACHE_LIMIT") or DEFAULT_LIMIT
        try:
            self.limit_bytes = int(TypeAdapter(ByteSize).validate_python(limit))
        except ValidationError as error:
            raise UsageError(
                f"HUBEL_CACHE_LIMIT='{limit}' is invalid. Expected a size such as 2GB."
            ) from error
        self.read_enabled = read_enabled
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._is_enabled = True

    def create_namespace(self, kind: str, settings: str, required_bytes: int) -> "CacheNamespace":
        """Return the entries of one computation.

        Args:
            kind: The name under which `summarize_contents` lists the entries.
            settings: Everything besides the input that determines an entry.
            required_bytes: The total size of the entries. Above half of `limit_bytes`, the
                namespace is read-only, because the job would evict its own entries.
        """
        key_prefix = hashlib.sha256(f"{kind}{settings}".encode()).digest()
        return CacheNamespace(self, kind, key_prefix, 2 * required_bytes <= self.limit_bytes)

    def get(self, key: bytes) -> bytes | None:
        """Return the data under `key`, or None if it is missing or corrupt."""
        for checksum, data in self._query("SELECT checksum, data FROM entries WHERE key = ?", key):
            # With `synchronous = OFF`, a power failure can corrupt an entry.
            if zlib.crc32(data) == checksum:
                return bytes(data)
        return None

    def put(self, kind: str, entries: Iterable[tuple[bytes, bytes]]) -> None:
        """Store pairs of a key and data in one transaction, and evict down to `limit_bytes`."""
        rows = [(key, kind, zlib.crc32(data), data) for key, data in entries]
        with self._open_transaction() as connection:
            if not connection or not rows:
                return
            connection.executemany("REPLACE INTO entries VALUES (?, ?, ?, ?)", rows)
            while _get_used_bytes(connection) > self.limit_bytes:
                if not connection.execute(_DELETE_OLDEST).rowcount:
                    break

    def summarize_contents(self) -> list[dict[str, str | int]]:
        """Return the number and the total size of the entries of each kind."""
        rows = self._query("SELECT kind, count(*), sum(length(data)) FROM entries GROUP BY kind")
        return [{"kind": kind, "count": count, "bytes": size} for kind, count, size in rows]

    def clear(self) -> None:
        """Delete the database file."""
        self.close()
        for path in (self.path, self.path.with_suffix(".sqlite-journal")):
            path.unlink(missing_ok=True)

    def close(self) -> None:
        """Close the connection. The next operation opens it again."""
        if self._connection:
            self._connection.close()
        self._connection = None

    def _query(self, statement: str, *parameters: bytes) -> list[sqlite3.Row]:
        with self._open_transaction() as connection:
            if connection:
                return connection.execute(statement, parameters).fetchall()
        return []

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection | None]:
        with self._lock:
            if self._is_enabled and not self._connection:
                self._connect()
            if not self._connection:
                yield None
                return
            try:
                with self._connection:
                    yield self._connection
            except sqlite3.Error as error:
                self._disable(error)

    def _connect(self) -> None:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._connection = sqlite3.connect(self.path, timeout=60, check_same_thread=False)
            self._connection.executescript(_SCHEMA)
        except (OSError, sqlite3.Error) as error:
            self._disable(error)

    def _disable(self, error: Exception) -> None:
        logger.warning(
            f"Continuing without the cache at {self.path}: {error}. Run `hubel cache --clear`, or "
            "set HUBEL_CACHE to a directory with free space."
        )
        self._is_enabled = False
        self.close()


def _get_used_bytes(connection: sqlite3.Connection) -> int:
    page_count, free_page_count, page_size = (
        connection.execute(f"PRAGMA {name}").fetchone()[0]
        for name in ("page_count", "freelist_count", "page_size")
    )
    return int((page_count - free_page_count) * page_size)


@dataclass(frozen=True)
class CacheNamespace:
    """The entries that were computed with the same settings, keyed by their input's digest."""

    cache: ContentCache
    kind: str
    key_prefix: bytes
    is_writable: bool

    def get(self, digest: bytes) -> bytes | None:
        """Return the data for the input with `digest`, or None on a miss."""
        return self.cache.get(self._compute_key(digest)) if self.cache.read_enabled else None

    def put(self, entries: Iterable[tuple[bytes, bytes]]) -> None:
        """Store pairs of a digest and data, if the namespace is writable."""
        if self.is_writable:
            keyed_entries = [(self._compute_key(digest), data) for digest, data in entries]
            self.cache.put(self.kind, keyed_entries)

    def _compute_key(self, digest: bytes) -> bytes:
        return hashlib.sha256(self.key_prefix + digest).digest()[:16]
