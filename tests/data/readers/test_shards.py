import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pyarrow
import pytest
from pyarrow import parquet
from support.readers import (
    count_contents,
    count_sharded_contents,
    create_encoded_images,
    load,
    write_webdataset,
)

from hubel.data.readers import tar
from hubel.errors import DataError, UsageError
from hubel.utils.paths import derive_dataset_name, redact_credentials


@pytest.fixture
def images():
    """The images of the WebDataset in `s`."""
    encoded_images = create_encoded_images()
    write_webdataset(encoded_images)
    return encoded_images


@pytest.fixture
def server_url(images):
    """The address of a local server for `s` that does not support range requests."""
    handler = partial(SimpleHTTPRequestHandler, directory="s")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_parquet_shards_by_url(images):
    file_system = fsspec.filesystem("memory")
    for shard_index, name in enumerate(["train-0", "train-1", "validation-0"]):
        contents, labels = zip(*images[shard_index::3], strict=True)
        table = pyarrow.table({"image": [{"bytes": data} for data in contents], "label": labels})
        parquet.write_table(table, f"/set/{name}.parquet", row_group_size=3, filesystem=file_system)
    assert count_contents("memory://set") == count_sharded_contents(images)


def test_train_command_takes_urls(images, run_command):
    fsspec.filesystem("memory").put("s", "/tars", recursive=True)
    result = run_command(
        *("train", "memory://tars/train-{00..01}.tar", "--valid", "memory://tars/val-00.tar"),
        *("--arch", "convnet", "--epochs", 1, "--json"),
    )
    assert result.records[0]["count"] == 8
    assert result.records[0]["model"] == "tars-model"


@pytest.mark.parametrize(
    ("url", "message"),
    [("memory://nothing", "no .tar or .parquet"), ("unknown://data", "Protocol not known")],
)
def test_train_command_reports_an_invalid_url(run_command, url, message):
    assert message in run_command("train", url).stderr


def test_shards_smaller_than_a_block_need_no_range_requests(images, server_url):
    assert count_contents(f"{server_url}/") == count_sharded_contents(images)


def test_larger_shards_need_range_requests_or_simplecache(server_url, monkeypatch):
    monkeypatch.setattr(tar, "BLOCK_BYTES", 5000)
    with pytest.raises(DataError, match="simplecache::"):
        count_contents(f"{server_url}/val-00.tar")
    assert count_contents(f"simplecache::{server_url}/train-{{00..01}}.tar").total() == 16


def test_missing_shard_in_a_range_is_named(images):
    with pytest.raises(DataError, match=r"train-02\.tar: no such file"):
        load("s/train-{00..02}.tar")


def test_range_is_limited():
    with pytest.raises(UsageError, match="more than 100,000 shards"):
        load("s/{0..100000}.tar")


@pytest.mark.parametrize("password", ["secret", "sec/ret", "sec@ret"])
def test_names_contain_no_password_or_signature(password):
    url = f"https://me:{password}@host:80/{{0..9}}.tar?signature=secret"
    assert redact_credentials(url) == "https://host:80/{0..9}.tar"
    assert derive_dataset_name(url) == "host:80"
