"""Self-supervised pretraining of a deep belief network or an autoencoder."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hubel.config.hyperparameters import create_pretraining_config
from hubel.config.recipe import Recipe
from hubel.core.types import FloatArray, IndexArray
from hubel.data.array_store import ArrayStore
from hubel.nn.network import Network
from hubel.nn.self_supervised import PretrainingModel, create_pretraining_models
from hubel.runtime.random_state import fork_generators
from hubel.training.loop.loaders import UnlabeledLoader
from hubel.training.loop.objectives import PretrainingObjective
from hubel.training.loop.samplers import BatchSampler
from hubel.training.loop.state import TrainerState
from hubel.training.loop.trainer import RunOptions, Trainer
from hubel.training.prepared import TrainingData

VISUALIZED_IMAGE_COUNT = 8
VISUALIZED_FILTER_COUNT = 64


def pretrain_backbone(
    network: Network,
    data: TrainingData,
    train_indices: IndexArray,
    recipe: Recipe,
    options: RunOptions,
) -> tuple[TrainerState, dict[str, FloatArray]]:
    """Train the backbone of `network` in place to reconstruct its inputs.

    Args:
        network: An autoencoder, or a deep belief network, whose layers are trained one at a time.
        data: The labeled and the unlabeled samples.
        train_indices: The labeled samples to use.
        recipe: Supplies the number of epochs.
        options: The settings of the whole phase. Each layer's run derives its own from them.

    Returns:
        The final state of the last run, and the images for the report: `filters`, and rows of
        `reconstructions`. Each image is height x width x channels in 0..1.
    """
    assert network.config.scratch
    device_context = options.device
    labeled = data.decoded.arrays.select_rows(train_indices)
    unlabeled = _select_unlabeled_arrays(data)
    indices = np.arange(len(labeled) + len(unlabeled))
    config = create_pretraining_config(recipe, len(indices), has_labels=data.task.has_labels)
    with fork_generators(options.seed, device_context.device):
        models = create_pretraining_models(
            network.config.architecture, network.single_stage, network.config.scratch.input_shape
        )
    for index, model in enumerate(models):
        device_context.move_module(model.train())
        name = f"{options.name} pretraining {index}"
        model_options = replace(
            options,
            name=name,
            seed=options.seed + index,
            checkpoint_path=options.checkpoint_path and options.checkpoint_path.with_stem(name),
            time_limit_seconds=options.time_limit_seconds / len(models),
        )
        sampler = BatchSampler(indices, config, model_options.seed)
        state = Trainer(config, model_options).fit_model(
            PretrainingObjective(model, network.normalization),
            UnlabeledLoader(sampler, labeled, unlabeled, device_context),
        )

    held_out_indices = np.setdiff1d(np.arange(data.sample_count), train_indices)
    shown_indices = held_out_indices if len(held_out_indices) else train_indices
    shown_indices = np.random.default_rng(0).permutation(shown_indices)[:VISUALIZED_IMAGE_COUNT]
    images = network.normalization(device_context.create_input(data.decoded.arrays[shown_indices]))
    with device_context.enforce_precision():
        return state, _create_visualizations(models, network, images)


def _select_unlabeled_arrays(data: TrainingData) -> ArrayStore:
    """Exclude copies of labeled samples, so that the validation samples stay unseen."""
    if data.unlabeled is None:
        return data.decoded.arrays.select_rows(np.arange(0))
    labeled_digests = set(data.decoded.digests)
    is_new = [digest not in labeled_digests for digest in data.unlabeled.digests]
    return data.unlabeled.arrays.select_rows(np.flatnonzero(is_new))


@torch.no_grad()
def _create_visualizations(
    models: Sequence[PretrainingModel], network: Network, images: Tensor
) -> dict[str, FloatArray]:
    with fork_generators(0, images.device):
        reconstructions = torch.stack([images, *models[-1].eval().reconstruct(images)])
    std = network.normalization.get_buffer("std")
    mean = network.normalization.get_buffer("mean")
    first_weight = next(weight for weight in models[0].parameters() if weight.ndim > 1)
    filters = first_weight[:VISUALIZED_FILTER_COUNT]
    if filters.ndim == 2:
        filters = filters.view(-1, *images.shape[1:])
    filters = filters / (2 * filters.abs().amax((1, 2, 3), keepdim=True) + 1e-12) + 0.5
    tensors = {"filters": filters, "reconstructions": reconstructions * std + mean}
    return {name: tensor.movedim(-3, -1).cpu().numpy() for name, tensor in tensors.items()}
