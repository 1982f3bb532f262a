"""Default weights are read at a fixed commit, whatever their repository's main branch contains."""

import hashlib
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
from support.prerequisites import download_weights

from hubel.config.effort import DEFAULT_BACKBONE, SMALL_BACKBONE
from hubel.modalities.text.pretrained import REPOSITORY as EMBEDDING_REPOSITORY
from hubel.nn.backbones.timm_cnn import get_pretrained_config
from hubel.nn.backbones.weights import PINNED_REVISIONS, download_file

WEIGHTS_FILE = "model.safetensors"
EXPECTED_SHA256 = {
    f"timm/{DEFAULT_BACKBONE}": "a1aefa409b513cf209b085424eb3efffe4e4a9f511491bc2c12ea35209e6bb95",
    f"timm/{SMALL_BACKBONE}": "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85",
    EMBEDDING_REPOSITORY: "53aa51172d142c89d9012cce15ae4d6cc0ca6895895114379cacb4fab128d9db",
}
NEWER_COMMIT = "f" * 40


@pytest.fixture(scope="module")
def cached_weights():
    download_weights()


@pytest.fixture
def hub_requests(monkeypatch):
    """Replace the hub's network calls, and record their URL or revision."""
    requests = []

    def get_metadata(url, timeout):
        requests.append(url)
        return SimpleNamespace(size=1)

    def record_download(repository, filename, revision):
        requests.append(revision)
        return "downloaded"

    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", get_metadata)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", record_download)
    return requests


@pytest.fixture
def newer_main_branch(tmp_path, monkeypatch):
    """A hub cache that contains only `NEWER_COMMIT` of a pinned and of an unpinned repository."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    for repository in (EMBEDDING_REPOSITORY, "owner/unpinned"):
        directory = tmp_path / f"models--{repository.replace('/', '--')}"
        for name in ("refs/main", f"snapshots/{NEWER_COMMIT}/{WEIGHTS_FILE}"):
            (directory / name).parent.mkdir(parents=True)
            (directory / name).write_text(NEWER_COMMIT)


@pytest.mark.parametrize("name", [DEFAULT_BACKBONE, SMALL_BACKBONE])
def test_timm_resolves_a_default_backbone_to_a_pinned_repository(name):
    assert get_pretrained_config(name)["hf_hub_id"] in PINNED_REVISIONS


@pytest.mark.parametrize("repository", EXPECTED_SHA256)
def test_cached_weights_load_without_network(repository, cached_weights, hub_requests):
    path = Path(download_file(repository, WEIGHTS_FILE))
    assert not hub_requests
    assert path.parent.name == PINNED_REVISIONS[repository]
    assert hashlib.sha256(path.read_bytes()).hexdigest() == EXPECTED_SHA256[repository]


def test_unpinned_repository_uses_the_main_branch(newer_main_branch, hub_requests):
    assert NEWER_COMMIT in download_file("owner/unpinned", WEIGHTS_FILE)
    assert not hub_requests


def test_pinned_repository_ignores_a_newer_main_branch(newer_main_branch, hub_requests):
    assert download_file(EMBEDDING_REPOSITORY, WEIGHTS_FILE) == "downloaded"
    url, revision = hub_requests
    assert revision == PINNED_REVISIONS[EMBEDDING_REPOSITORY]
    assert revision in url
