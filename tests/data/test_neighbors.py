import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist

from hubel.data import neighbors


@pytest.mark.parametrize("ranks", [[0, 1, 2], [0, 16, 40]])
def test_neighbors_outside_the_group_match_an_exhaustive_search(ranks):
    rng = np.random.default_rng(0)
    queries, references = rng.normal(3, size=(2, 600, 8))
    group_ids, is_query = rng.integers(0, 20, 600), rng.random(600) < 0.7
    result = neighbors.NeighborIndex(queries, references).find_neighbors(group_ids, is_query, ranks)
    distances = cdist(queries, references, "sqeuclidean")
    distances = np.where(group_ids[:, None] == group_ids, np.inf, distances)[is_query]
    np.testing.assert_array_equal(result.indices, distances.argsort()[:, ranks])
    np.testing.assert_allclose(result.squared_distances, np.sort(distances)[:, ranks], rtol=1e-4)


def test_missing_neighbors_have_an_infinite_distance():
    vectors = np.eye(2)
    index = neighbors.NeighborIndex(vectors, vectors)
    _, distances = index.find_neighbors(np.arange(2), np.ones(2, bool), [0, 1, 16])
    assert distances.tolist() == [[2, np.inf, np.inf]] * 2


def test_search_finds_copies_in_a_dataset_larger_than_its_window(monkeypatch):
    monkeypatch.setattr(neighbors, "_SEARCH_WINDOW_SIZE", 64)
    vectors = np.random.default_rng(0).normal(size=(1500, 8)).astype(np.float32)
    vectors = np.r_[vectors, vectors + 0.002]
    index = neighbors.NeighborIndex(vectors, vectors)
    indices, _ = index.find_neighbors(np.arange(3000), np.ones(3000, bool), [0])
    np.testing.assert_array_equal(indices[:, 0], (np.arange(3000) + 1500) % 3000)


def test_projection_preserves_distances():
    vectors = np.random.default_rng(0).normal(size=(40, 500))
    projected = neighbors.project_randomly([vectors[:10], vectors[10:]])
    np.testing.assert_allclose(pdist(projected), pdist(vectors), rtol=0.3)
