"""Assembles the objective, the loader and the validator that train a network on labels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from hubel.config.trainer import TrainerConfig
from hubel.core.input_source import InputSource
from hubel.core.task import Task
from hubel.core.types import FloatArray, IndexArray, Targets
from hubel.data.splitting import Fold, create_folds
from hubel.errors import DataError
from hubel.inference.features import NetworkInputs
from hubel.nn.network import Network
from hubel.nn.transforms import Augmentation
from hubel.training.loop.adversary import Adversary
from hubel.training.loop.callbacks import (
    CATASTROPHIC_ERROR_INCREASE,
    BatchNormWarmup,
    Callback,
    EarlyStopping,
)
from hubel.training.loop.loaders import InputReader, SupervisedLoader
from hubel.training.loop.objectives import SupervisedObjective
from hubel.training.loop.samplers import BatchSampler, select_shuffler
from hubel.training.loop.state import TrainerState
from hubel.training.loop.trainer import RunOptions, Trainer, check_finite_loss
from hubel.utils.sequences import sample_evenly

# The number of samples that are scored after an epoch. One in 16 costs about 2% of the epoch.
MIN_MONITORED_COUNT = 64
MAX_MONITORED_COUNT = 1000
MAX_ATTACKED_COUNT = 500
TRAINING_SAMPLES_PER_MONITORED = 16


@dataclass(frozen=True, kw_only=True)
class SupervisedData:
    """One row for each sample of the dataset. A `Fold` selects those to train on.

    Attributes:
        inputs: Decoded arrays, cached activations or pooled features.
        task: The task that encoded `targets`.
        targets: The ground truth.
        group_ids: Samples with the same ID stay on one side of the early-stopping split.
        digests: The content hashes, which seed that split.
        sources: Where the samples are stored, to read shards in order.
        teacher_probabilities: The teacher's predictions, in distillation.
    """

    inputs: NetworkInputs
    task: Task
    targets: Targets
    group_ids: IndexArray
    digests: Sequence[bytes]
    sources: Sequence[InputSource]
    teacher_probabilities: FloatArray | None = None


def train_network(
    network: Network,
    data: SupervisedData,
    fold: Fold,
    config: TrainerConfig,
    options: RunOptions,
    *,
    augmentation: Augmentation,
    first_trainable_stage: int | None = None,
    is_fine_tuning: bool = False,
) -> TrainerState:
    """Train `network` in place, and leave it in evaluation mode.

    Args:
        network: The network, on `options.device`.
        data: The samples.
        fold: The samples to train on, and those whose score is reported after each epoch.
        config: The hyperparameters.
        options: The device, seed, checkpoint, time limit and callbacks.
        augmentation: The random transform. It is not applied to cached activations.
        first_trainable_stage: The backbone stages before this index are frozen. With None, every
            parameter keeps its `requires_grad`.
        is_fine_tuning: Whether the layers are pretrained, and keep their batch norm statistics,
            which small batches would distort.

    Returns:
        The trainer's final state.

    Raises:
        DivergenceError: If the loss is not finite.
    """
    trainable = nn.ModuleList([*network.backbone.stages, network.head])
    if first_trainable_stage is not None:
        network.requires_grad_(False)
        trainable = trainable[first_trainable_stage:].requires_grad_()
    trainable.train(not is_fine_tuning)
    objective = SupervisedObjective(
        network,
        trainable,
        data.task.create_criterion(config.label_smoothing),
        options.device,
        start_stage=data.inputs.start_stage,
        uses_fast_gradients=is_fine_tuning,
    )

    train_indices, monitored_indices = _select_monitored_samples(data, fold, config, options.seed)
    sampler = BatchSampler(train_indices, config, options.seed)
    strata = data.task.get_strata(data.targets)
    shuffler = select_shuffler(sampler, data.inputs.store, data.sources, strata)
    sample_weights = np.zeros(len(data.targets), np.float32)
    sample_weights[train_indices] = data.task.compute_sample_weights(data.targets[train_indices])
    is_augmented = config.transforms_inputs and not data.inputs.start_stage
    loader = SupervisedLoader(
        replace(sampler, shuffler=shuffler),
        InputReader(data.inputs.store, options.device, config.crop_length),
        data.targets,
        sample_weights,
        augmentation=augmentation if is_augmented else None,
        adversary=Adversary(objective, config),
        teacher_probabilities=data.teacher_probabilities,
    )

    validator = _Validator(objective, loader, data, monitored_indices)
    trainer = Trainer(config, options, _create_callbacks(config))
    state = trainer.fit_model(objective, loader, validator if len(monitored_indices) else None)
    network.eval()
    return state


def _create_callbacks(config: TrainerConfig) -> list[Callback]:
    patience = config.early_stopping_patience or math.inf
    if config.adversarial_epsilon:
        # A network can learn to resist only the one-step attack, and then loses its robustness
        # within an epoch. The error weights classes equally, so a constant prediction cannot win.
        stopping = EarlyStopping("validation_error", patience, CATASTROPHIC_ERROR_INCREASE)
        return [BatchNormWarmup(), stopping]
    if config.early_stopping_patience:
        return [BatchNormWarmup(), EarlyStopping("validation_loss", patience)]
    return [BatchNormWarmup()]


def _select_monitored_samples(
    data: SupervisedData, fold: Fold, config: TrainerConfig, seed: int
) -> tuple[IndexArray, IndexArray]:
    """Return the samples to train on, and those to score after each epoch."""
    indices = fold.train_indices
    if not (config.early_stopping_patience or config.adversarial_epsilon):
        count = len(indices) // TRAINING_SAMPLES_PER_MONITORED
        count = min(max(count, MIN_MONITORED_COUNT), MAX_MONITORED_COUNT)
        return indices, np.array(sample_evenly(fold.validation_indices.tolist(), count), np.intp)
    # Stopping on the validation split would bias its score, so a part of `indices` is held out.
    max_count = MAX_ATTACKED_COUNT if config.adversarial_epsilon else MAX_MONITORED_COUNT
    folds = create_folds(
        data.task.get_strata(data.targets[indices]),
        np.unique(data.group_ids[indices], return_inverse=True)[1],
        [data.digests[index] for index in indices],
        min(0.1, max_count / len(indices)),
        seed + 1,
    )
    if not folds:
        raise DataError(
            f"{len(indices)} training samples are too few for early stopping. "
            "Remove `patience` and `adversarial` from the recipe."
        )
    return indices[folds[0].train_indices], indices[folds[0].validation_indices]


@dataclass(frozen=True)
class _Validator:
    """Scores the current weights on `indices`, under attack if training is adversarial."""

    objective: SupervisedObjective
    loader: SupervisedLoader
    data: SupervisedData
    indices: IndexArray

    @torch.no_grad()
    def __call__(self) -> dict[str, float]:
        trainable, head, task = (
            self.objective.trainable,
            self.objective.network.head,
            self.data.task,
        )
        was_training = trainable.training
        trainable.eval()
        batch_count = len(self.indices) // self.loader.sampler.config.batch_size + 1
        batches = np.array_split(self.indices, batch_count)
        features = torch.cat([self._compute_features(batch) for batch in batches])
        targets = self.data.targets[self.indices]
        device_targets = self.loader.device.transfer(targets)
        loss = head.compute_losses(features, device_targets, self.objective.criterion).mean().item()
        check_finite_loss(loss, "validation")
        predictions = task.activate_logits(head(features).cpu().numpy())
        trainable.train(was_training)
        metrics: Mapping[str, Any] = task.compute_metrics(predictions, targets)
        main_key = next(iter(task.headline_metrics))
        return {
            "validation_count": len(targets),
            "validation_loss": loss,
            "validation_error": task.compute_error(predictions, targets),
            f"validation_{main_key}": metrics[main_key],
        }

    def _compute_features(self, indices: IndexArray) -> torch.Tensor:
        reader, device = self.loader.reader, self.loader.device
        centered_crops = reader.read_inputs(indices, np.full(len(indices), 0.5))
        inputs = self.loader.adversary.perturb_images(
            reader.create_input(centered_crops, device.transfer(indices)),
            device.transfer(self.data.targets[indices]),
            flip_signs=torch.ones(len(indices), device=device.device),
            local_slice=slice(None),
            is_evaluation=True,
        )
        return self.objective.compute_features(inputs)
