"""The order in which samples are drawn, and each rank's part of a batch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from hubel import ranks
from hubel.config.trainer import TrainerConfig
from hubel.core.input_source import InputSource
from hubel.core.types import Array, FloatArray, IndexArray
from hubel.data.array_store import ArrayStore
from hubel.data.block_cache import create_block_shuffler
from hubel.errors import UsageError
from hubel.utils.logging import logger

# Returns the sample indices of one epoch, in order.
Shuffler = Callable[[np.random.Generator], IndexArray]

# A faster order must keep this fraction of a random order's distinct classes per batch.
MIN_CLASS_DIVERSITY = 0.8


class BatchIndices(NamedTuple):
    """The samples of one step on all ranks, and this rank's part of them."""

    global_indices: IndexArray
    local_slice: slice
    # One value in 0..1 per local sample, which positions its random crop.
    random_values: FloatArray

    @property
    def local_indices(self) -> IndexArray:
        """The samples that this rank processes."""
        return self.global_indices[self.local_slice]


@dataclass(frozen=True)
class BatchSampler:
    """Splits each epoch into batches of almost equal size, so that none has a single sample.

    The batches depend on `seed` and the epoch only: not on the number of ranks, nor on where a run
    was resumed.
    """

    indices: IndexArray
    config: TrainerConfig
    seed: int
    shuffler: Shuffler | None = None

    def __post_init__(self) -> None:
        world_size = ranks.get_world_size()
        if len(self.indices) < world_size * (1 if self.config.sync_batchnorm else 2):
            raise UsageError(
                f"{len(self.indices)} training samples are too few for world_size={world_size}. "
                "Use fewer ranks."
            )

    @property
    def steps_per_epoch(self) -> int:
        """The number of batches in an epoch."""
        return max(len(self.indices) // self.config.batch_size, 1)

    def iterate_batches(self, first_step: int) -> Iterator[BatchIndices]:
        """Yield the batches from `first_step` to the end of the last epoch."""
        rank, world_size = ranks.get_rank(), ranks.get_world_size()
        for epoch in range(first_step // self.steps_per_epoch, self.config.epochs):
            rng = np.random.default_rng([self.seed, epoch])
            order = self.shuffler(rng) if self.shuffler else rng.permutation(self.indices)
            random_values, start = rng.random(len(order)), 0
            batches = np.array_split(order, self.steps_per_epoch)
            for step, indices in enumerate(batches, epoch * self.steps_per_epoch):
                if step >= first_step:
                    # Ranks take the samples of the whole epoch in turn.
                    local_slice = slice((rank - start) % world_size, None, world_size)
                    local_values = random_values[start : start + len(indices)][local_slice]
                    yield BatchIndices(indices, local_slice, local_values)
                start += len(indices)


def select_shuffler(
    sampler: BatchSampler, store: ArrayStore, sources: Sequence[InputSource], strata: Array
) -> Shuffler | None:
    """Return an order that saves disk reads or padding, unless it sorts the batches by class."""
    indices, batch_count = sampler.indices, sampler.steps_per_epoch
    block_shuffler = None
    if store.is_streaming:
        block_shuffler = create_block_shuffler(sources, indices, ranks.get_world_size())
    shuffler = block_shuffler
    if not shuffler and sampler.config.crop_length:
        lengths = np.minimum(store.lengths[indices], sampler.config.crop_length)
        if lengths.min() < lengths.max():
            shuffler = partial(_shuffle_by_length, indices, lengths, batch_count)
    if shuffler is None:
        return None
    rng = np.random.default_rng(0)
    diversity = _count_distinct_strata(strata, shuffler(rng), batch_count)
    random_diversity = _count_distinct_strata(strata, rng.permutation(indices), batch_count)
    if diversity >= MIN_CLASS_DIVERSITY * random_diversity:
        return shuffler
    if block_shuffler:
        logger.warning(
            "The shards are sorted by class, so each batch must read from all of them, which is "
            "slow. Shuffle the samples when you write the shards."
        )
    return None


def _count_distinct_strata(strata: Array, order: IndexArray, batch_count: int) -> int:
    batches = np.array_split(order, batch_count)[:200]
    return sum(len(np.unique(strata[batch], axis=0)) for batch in batches)


def _shuffle_by_length(
    indices: IndexArray, lengths: IndexArray, batch_count: int, rng: np.random.Generator
) -> IndexArray:
    """Return batches of similar lengths, in random order."""
    sorted_indices = indices[np.argsort(lengths * rng.uniform(0.75, 1.25, len(indices)))]
    batches = np.array_split(sorted_indices, batch_count)
    # `BatchSampler` splits the result again, and `array_split` puts the larger batches first.
    order = sorted(rng.permutation(batch_count), key=lambda index: -len(batches[index]))
    return np.concatenate([batches[index] for index in order])
