import numpy as np
import pytest
from support.stores import create_store

from hubel.core.input_source import compute_digest
from hubel.core.preprocessor import FINGERPRINT_BYTES
from hubel.data import duplicates
from hubel.data.fingerprints import FingerprintMatcher


def list_groups(group_ids):
    return [indices.tolist() for indices in duplicates.list_group_members(group_ids)]


def find_duplicate_groups(fingerprints):
    matcher = FingerprintMatcher(create_store(fingerprints))
    digests = list(map(compute_digest, fingerprints))
    return list_groups(duplicates.find_duplicates(digests, [matcher], [0] * len(digests)))


def create_noisy_copies(original_count, copy_count):
    rng = np.random.default_rng(0)
    originals = rng.integers(0, 250, (original_count, FINGERPRINT_BYTES), np.uint8)
    copies = originals.repeat(copy_count, 0)
    return copies + rng.integers(0, 3, copies.shape, np.uint8)


def merge_embeddings(embeddings):
    count, features = len(embeddings), create_store(embeddings.astype(np.float32))
    results = duplicates.merge_similar(np.arange(count), features, slice(None), [0] * count)
    return [list_groups(group_ids) for group_ids in results]


def test_frames_of_a_burst_form_one_group():
    groups = find_duplicate_groups(create_noisy_copies(4, 20))
    assert sorted(groups) == np.arange(80).reshape(4, 20).tolist()


def test_group_is_complete_if_closer_copies_outnumber_the_candidates():
    fingerprints = create_noisy_copies(5, 20)
    fingerprints[::2] += 3
    assert sorted(find_duplicate_groups(fingerprints)) == np.arange(100).reshape(5, 20).tolist()


def test_single_sample_has_no_duplicate():
    assert find_duplicate_groups(create_noisy_copies(1, 1)) == []


def test_uniform_class_gives_a_warning_instead_of_duplicates(capsys):
    assert find_duplicate_groups(create_noisy_copies(1, 100)) == []
    assert "validation score is too high" in capsys.readouterr().err


def test_near_duplicates_and_similar_samples_are_merged_separately():
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(100, 256))
    embeddings[1] = embeddings[0] + 0.1 * rng.normal(size=256)
    embeddings[3] = embeddings[2] + 0.5 * rng.normal(size=256)
    assert merge_embeddings(embeddings) == [[[0, 1]], [[0, 1], [2, 3]]]


@pytest.mark.parametrize(("cluster_size", "is_merged"), [(8, True), (40, True), (100, False)])
def test_similar_samples_are_merged_only_if_they_are_few(cluster_size, is_merged):
    rng = np.random.default_rng(0)
    embeddings = rng.normal(size=(1000, 256))
    embeddings[:cluster_size] = embeddings[0] + 0.35 * rng.normal(size=(cluster_size, 256))
    _, groups = merge_embeddings(embeddings)
    assert groups == ([list(range(cluster_size))] if is_merged else [])


def test_named_groups_are_merged_with_duplicates():
    names = ["", "anna", "anna", "", ""]
    group_ids = duplicates.merge_named_groups(np.array([0, 0, 1, 2, 3]), names)
    assert list_groups(group_ids) == [[0, 1, 2]]
