"""Strategies whose head is trained by gradient descent, with the backbone or on its features."""

import copy
import time
from dataclasses import dataclass, replace
from typing import override

import numpy as np
import torch

from hubel.core.task import Calibration
from hubel.core.types import FloatArray, IndexArray
from hubel.data.array_store import ArrayStore
from hubel.inference.features import extract_features
from hubel.nn.heads import Head
from hubel.nn.network import Network
from hubel.training.candidate import Candidate, FoldResult
from hubel.training.strategies.gradient_descent import GradientDescentStrategy, Run
from hubel.training.strategies.pretraining import pretrain_backbone
from hubel.training.validation import MAX_TRAINED_HEAD_VALIDATION_COUNT
from hubel.utils.logging import logger

# After training, features are extracted for this many training samples, or this many per class.
# Only the OOD detector needs them, and calibration if nothing was held out.
SAMPLED_TRAINING_COUNT = 1500
SAMPLED_COUNT_PER_CLASS = 8
# The fraction of a run's time limit that self-supervised pretraining may take.
PRETRAINING_TIME_FRACTION = 0.4
# The name of the candidate that reads images as tiles.
TILED_NAME = "tiles"


@dataclass(frozen=True)
class TrainedHead:
    """A `FittedHead` whose weights come from gradient descent.

    Attributes:
        head: A CPU copy of the network's head.
        features: The network's pooled features.
        sampled_indices: The training samples whose `features` were computed.
    """

    head: Head
    features: ArrayStore
    sampled_indices: IndexArray

    @torch.no_grad()
    def compute_outputs(self, indices: IndexArray) -> FloatArray:
        """Return the uncalibrated outputs for the samples at `indices`."""
        chunks = map(torch.from_numpy, self.features.select_rows(indices).iterate_chunks())
        return torch.cat(list(map(self.head, chunks))).numpy()

    def compute_training_outputs(self) -> tuple[IndexArray, FloatArray]:
        """Return `sampled_indices` and their outputs."""
        return self.sampled_indices, self.compute_outputs(self.sampled_indices)

    @torch.no_grad()
    def copy_weights(self, head: Head, calibration: Calibration) -> None:
        """Set the output layer of `head` to the trained one, scaled by `calibration`."""
        slope, offset = map(torch.from_numpy, calibration)
        head.linear.weight.copy_(self.head.linear.weight * slope[:, None])
        head.linear.bias.copy_(self.head.linear.bias * slope + offset)


class EndToEndStrategy(GradientDescentStrategy):
    """Trains backbone and head together, after any self-supervised pretraining."""

    @property
    @override
    def name(self) -> str:
        return "from scratch" if self.prepared.model.plan.is_scratch else "from pretrained weights"

    @property
    @override
    def description(self) -> str:
        return f"training {self.name}"

    @property
    @override
    def progress_message(self) -> str:
        return f"Training the network {self.name}"

    @property
    @override
    def extracted_sample_count(self) -> int:
        max_count = SAMPLED_TRAINING_COUNT + MAX_TRAINED_HEAD_VALIDATION_COUNT
        return min(self.prepared.data.sample_count, max_count)

    @override
    def fit_fold(self, fold_index: int) -> FoldResult:
        return self._fit_network(self.schedule_fold_run(fold_index))

    @override
    def refit_model(self, candidate: Candidate) -> FoldResult:
        return self._fit_network(self.schedule_refit_run())

    @override
    def find_first_trainable_stage(self, network: Network) -> int | None:
        return None

    def extract_features(self, network: Network, indices: IndexArray) -> ArrayStore:
        """Return the trained network's features. Only the rows at `indices` must be valid."""
        data, model = self.prepared.data, self.prepared.model
        return extract_features(network, model.inputs, data.decoded, model.device_context, indices)

    def _fit_network(self, run: Run) -> FoldResult:
        data, model = self.prepared.data, self.prepared.model
        train_indices = run.fold.train_indices
        network = copy.deepcopy(model.network)
        if model.plan.is_scratch:
            arrays = data.decoded.arrays.select_rows(train_indices)
            model.plan.preprocessor.modality.fit_input_normalization(
                network, self.prepared.recipe, arrays, model.device_context
            )

        visualizations: dict[str, FloatArray] = {}
        if model.plan.has_self_supervised_phase:
            logger.info(f"Pretraining the backbone without labels{run.message_suffix}.")
            start_time = time.monotonic()
            time_fraction = PRETRAINING_TIME_FRACTION if data.task.has_labels else 1
            options = self.create_run_options(run, f"{run.name}.pt")
            trainer_state, visualizations = pretrain_backbone(
                network,
                data,
                train_indices,
                self.prepared.recipe,
                replace(options, time_limit_seconds=time_fraction * run.time_limit_seconds),
            )
            run = run.deduct_time_since(start_time)
        if data.task.has_labels or not model.plan.has_self_supervised_phase:
            network, trainer_state = self.run_trainer(network, run)
        network.eval()

        class_count = len(data.task.get_class_counts(data.targets[:1]))
        count = max(SAMPLED_TRAINING_COUNT, SAMPLED_COUNT_PER_CLASS * class_count)
        sampled_indices = np.sort(np.random.default_rng(0).permutation(train_indices)[:count])
        held_out_indices = np.setdiff1d(np.arange(data.sample_count), train_indices)
        features = self.extract_features(network, np.union1d(sampled_indices, held_out_indices))
        return FoldResult(
            network=network,
            features=features,
            head=TrainedHead(network.head.copy_to_cpu(), features, sampled_indices),
            sampled_indices=sampled_indices,
            trainer_state=trainer_state,
            visualizations=visualizations,
        )


class HeadTrainingStrategy(EndToEndStrategy):
    """Trains only the head, such as a caption decoder, on the features of the frozen backbone."""

    @property
    @override
    def name(self) -> str:
        return TILED_NAME if self.prepared.model.network.config.tile_grid else super().name

    @property
    @override
    def description(self) -> str:
        return TILED_NAME if self.name == TILED_NAME else super().description

    @property
    @override
    def progress_message(self) -> str:
        return "Training the head on the frozen backbone's features"

    @override
    def find_first_trainable_stage(self, network: Network) -> int:
        return len(network.backbone.stages)

    @override
    def extract_features(self, network: Network, indices: IndexArray) -> ArrayStore:
        return self.prepared.model.inputs.store
