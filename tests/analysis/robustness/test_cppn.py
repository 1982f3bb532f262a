"""The mutation of compositional pattern-producing networks."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hubel.analysis.robustness.cppn import Cppn


def evolve_network(seed):
    rng = np.random.default_rng(seed)
    network = Cppn.create_random(rng)
    for _ in range(80):
        network = network.create_mutant(rng)
    return network


@given(st.integers(0, 1000))
def test_network_grows_and_stays_acyclic(seed):
    network = evolve_network(seed)
    assert len(network.activation_indices) > 3
    assert not np.triu(network.weights).any()


@given(st.integers(0, 1000))
def test_network_renders_a_valid_image(seed):
    image = evolve_network(seed).render_image(3, 5, 7)
    assert image.shape == (3, 5, 7)
    assert 0 <= image.min() <= image.max() <= 1
