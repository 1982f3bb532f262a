import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from hubel.config.trainer import TrainerConfig
from hubel.training.loop.samplers import BatchSampler


def list_batches(sample_count, batch_size, epochs=1, first_step=0):
    config = TrainerConfig(
        epochs=epochs,
        batch_size=batch_size,
        optimizer="sgd",
        learning_rate=1,
        momentum=0,
        weight_decay=0,
    )
    sampler = BatchSampler(np.arange(sample_count), config, seed=0)
    return [batch.local_indices.tolist() for batch in sampler.iterate_batches(first_step)]


@given(st.integers(2, 200), st.integers(2, 64))
def test_an_epoch_draws_every_sample_once(sample_count, batch_size):
    batches = list_batches(sample_count, batch_size)
    assert sorted(index for batch in batches for index in batch) == list(range(sample_count))


@given(st.integers(2, 200), st.integers(2, 64))
def test_batch_sizes_differ_by_at_most_one(sample_count, batch_size):
    assert np.ptp([len(batch) for batch in list_batches(sample_count, batch_size)]) <= 1


@given(st.integers(0, 15))
def test_a_resumed_sampler_continues_with_the_same_batches(first_step):
    assert list_batches(43, 8, 3, first_step) == list_batches(43, 8, 3)[first_step:]
