import sqlite3
from contextlib import closing

import pytest

from hubel.data.cache import ContentCache
from hubel.errors import UsageError


@pytest.fixture
def cache(empty_cache):
    with closing(ContentCache()) as content_cache:
        content_cache.create_namespace("features", "settings", 0).put([(b"digest", b"data")])
        yield content_cache


@pytest.mark.parametrize(("settings", "expected"), [("settings", b"data"), ("other", None)])
def test_entry_is_found_only_with_the_same_settings(cache, settings, expected):
    assert cache.create_namespace("features", settings, 0).get(b"digest") == expected


def test_lookups_miss_if_reading_is_disabled(cache):
    namespace = ContentCache(read_enabled=False).create_namespace("features", "settings", 0)
    assert namespace.get(b"digest") is None


def test_job_above_half_of_the_limit_stores_nothing(cache):
    namespace = cache.create_namespace("features", "settings", cache.limit_bytes // 2 + 1)
    namespace.put([(b"new digest", b"data")])
    assert cache.summarize_contents() == [{"kind": "features", "count": 1, "bytes": 4}]


def test_corrupt_entry_is_a_miss(cache):
    with closing(sqlite3.connect(cache.path, autocommit=True)) as connection:
        connection.execute("UPDATE entries SET data = ?", [b"date"])
    assert cache.create_namespace("features", "settings", 0).get(b"digest") is None


def test_invalid_limit_is_rejected(monkeypatch):
    monkeypatch.setenv("HUBEL_CACHE_LIMIT", "plenty")
    with pytest.raises(UsageError, match="HUBEL_CACHE_LIMIT='plenty'"):
        ContentCache()
