import torch

from hubel.runtime.random_state import fork_generators


def test_fork_seeds_the_block():
    with fork_generators(7):
        actual = torch.rand(3)
    assert torch.equal(actual, torch.rand(3, generator=torch.Generator().manual_seed(7)))


def test_fork_restores_the_random_state():
    state = torch.get_rng_state()
    with fork_generators(7):
        torch.rand(3)
    assert torch.equal(torch.get_rng_state(), state)
