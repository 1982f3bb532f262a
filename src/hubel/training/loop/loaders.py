"""Loaders, which turn sample indices into the tensors that an objective takes."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple, override

import numpy as np
import torch
from torch import Tensor

from hubel import ranks
from hubel.core.types import FloatArray, IndexArray, Targets
from hubel.data.array_store import ArrayStore
from hubel.nn.transforms import Augmentation
from hubel.runtime.device import DeviceContext
from hubel.runtime.random_state import seed_generators
from hubel.training.loop.adversary import Adversary
from hubel.training.loop.samplers import BatchIndices, BatchSampler
from hubel.training.loop.state import TrainerState
from hubel.utils.threads import map_threaded


class Batch(NamedTuple):
    """The arguments of `Objective.forward` on this rank."""

    tensors: tuple[Tensor, ...]
    # Corrects for unequal parts, so that the mean over the ranks is the mean over the batch.
    loss_scale: float = 1


class BatchLoader(ABC):
    """Reads batches ahead in a thread, and transforms each on the device when it is requested."""

    def __init__(self, sampler: BatchSampler) -> None:
        self.sampler = sampler

    def iterate_batches(self, state: TrainerState) -> Generator[Batch, None, None]:
        """Yield the batches from `state.step` on. Random transforms use the current seed."""
        prefetched = map_threaded(
            lambda indices: (indices, self.read_inputs(indices)),
            self.sampler.iterate_batches(state.step),
            thread_count=1,
        )
        with closing(prefetched):
            for indices, host_inputs in prefetched:
                local_fraction = len(indices.local_indices) / len(indices.global_indices)
                tensors = self.create_tensors(indices, host_inputs, state)
                yield Batch(tensors, ranks.get_world_size() * local_fraction)

    @abstractmethod
    def read_inputs(self, indices: BatchIndices) -> Tensor | None:
        """Read this rank's inputs into host memory, unless they are on the device already."""

    @abstractmethod
    def create_tensors(
        self, indices: BatchIndices, host_inputs: Tensor | None, state: TrainerState
    ) -> tuple[Tensor, ...]:
        """Return the arguments of the objective, on the device."""


class InputReader:
    """Serves inputs from the device if they fit there, and otherwise through pinned memory."""

    def __init__(self, store: ArrayStore, device: DeviceContext, crop_length: int | None) -> None:
        self.store, self.device, self.crop_length = store, device, crop_length
        self.resident_inputs = None
        fits_on_device = len(store) * store.row_bytes <= device.get_data_budget()
        if fits_on_device and not (crop_length or store.is_streaming):
            self.resident_inputs = torch.cat(list(map(device.transfer, store.iterate_chunks())))

    def read_inputs(self, indices: IndexArray, random_values: FloatArray) -> Tensor | None:
        """Read from the store, unless the inputs are resident. `random_values` position crops."""
        if self.resident_inputs is not None:
            return None
        if self.crop_length:
            crops = self.store.read_random_crops(indices, self.crop_length, random_values)
            return self.device.pin_array(crops)
        return self.device.pin_array(self.store[indices])

    def create_input(self, host_inputs: Tensor | None, device_indices: Tensor) -> Tensor:
        """Return the network's input, given the result of `read_inputs`."""
        if self.resident_inputs is not None:
            return self.device.create_input(self.resident_inputs[device_indices])
        assert host_inputs is not None
        return self.device.create_input(host_inputs)


class SupervisedLoader(BatchLoader):
    """Supplies `SupervisedObjective` with augmented inputs and their targets.

    Args:
        sampler: The order of the samples.
        reader: The inputs of all samples.
        targets: The targets of all samples.
        sample_weights: The loss weights of all samples.
        augmentation: The random transform, or None if the inputs are cached activations.
        adversary: Makes adversarial and fooling images.
        teacher_probabilities: The teacher's predictions for all samples, in distillation.
    """

    def __init__(
        self,
        sampler: BatchSampler,
        reader: InputReader,
        targets: Targets,
        sample_weights: FloatArray,
        *,
        augmentation: Augmentation | None,
        adversary: Adversary,
        teacher_probabilities: FloatArray | None = None,
    ) -> None:
        super().__init__(sampler)
        self.reader, self.augmentation, self.adversary = reader, augmentation, adversary
        self.device = reader.device
        # One row per sample in each, in the order of the objective's arguments.
        columns = [targets, sample_weights, teacher_probabilities]
        self.columns = [self.device.transfer(column) for column in columns if column is not None]
        rng = np.random.default_rng(sampler.seed)
        flip_signs = rng.choice(np.array([-1, 1], np.float32), len(targets))
        flips = sampler.config.augmentation.horizontal_flip
        self.flip_signs = self.device.transfer(flip_signs if flips else np.abs(flip_signs))

    @override
    def read_inputs(self, indices: BatchIndices) -> Tensor | None:
        return self.reader.read_inputs(indices.local_indices, indices.random_values)

    @override
    def create_tensors(
        self, indices: BatchIndices, host_inputs: Tensor | None, state: TrainerState
    ) -> tuple[Tensor, ...]:
        config, local_slice = self.sampler.config, indices.local_slice
        global_indices = self.device.transfer(indices.global_indices)
        local_indices = global_indices[local_slice]
        inputs = self.reader.create_input(host_inputs, local_indices)
        targets, *other_columns = (column[local_indices] for column in self.columns)
        # Random values are drawn for the global batch, so they do not depend on the rank count.
        flip_signs = self.flip_signs[global_indices]
        if config.augmentation.horizontal_flip and state.epoch % 2:
            # Two consecutive epochs then cover both orientations of every sample.
            flip_signs = -flip_signs
        if self.augmentation:
            resize_factor = config.get_resize_factor(state.progress)
            inputs = self.augmentation(inputs, flip_signs, local_slice, resize_factor)
        inputs = self.adversary.perturb_images(inputs, targets, flip_signs, local_slice)
        if rank := ranks.get_rank():
            # With the shared seed, dropout would use the same mask on every rank.
            seed_generators(torch.initial_seed() + rank, self.device.device)
        inputs, flip_signs = self.adversary.append_fooling_images(inputs, flip_signs[local_slice])
        return inputs, flip_signs, targets, *other_columns


class UnlabeledLoader(BatchLoader):
    """Supplies `PretrainingObjective` with the images of two stores, indexed consecutively."""

    def __init__(
        self, sampler: BatchSampler, first: ArrayStore, second: ArrayStore, device: DeviceContext
    ) -> None:
        super().__init__(sampler)
        self.first, self.second, self.device = first, second, device

    @override
    def read_inputs(self, indices: BatchIndices) -> Tensor:
        local_indices, offset = indices.local_indices, len(self.first)
        is_first = local_indices < offset
        parts = self.first[local_indices[is_first]], self.second[local_indices[~is_first] - offset]
        return self.device.pin_array(np.concatenate(parts))

    @override
    def create_tensors(
        self, indices: BatchIndices, host_inputs: Tensor | None, state: TrainerState
    ) -> tuple[Tensor, ...]:
        assert host_inputs is not None
        return (self.device.create_input(host_inputs),)
