"""Adversarial training: images that are optimized against the network's current weights."""

import math
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from hubel.config.trainer import TrainerConfig
from hubel.nn.perturbations import (
    create_adversarial_examples,
    create_fooling_images,
    sample_uniform_noise,
)
from hubel.training.loop.objectives import SupervisedObjective
from hubel.training.loop.step import synchronize_batchnorm


@dataclass(frozen=True)
class Adversary:
    """Each method returns its input unchanged unless `config` enables it."""

    objective: SupervisedObjective
    config: TrainerConfig

    def perturb_images(
        self,
        images: Tensor,
        targets: Tensor,
        flip_signs: Tensor,
        local_slice: slice,
        *,
        is_evaluation: bool = False,
    ) -> Tensor:
        """Attack `images` with one FGSM step, or with PGD if `is_evaluation`.

        `flip_signs` covers the global batch, and `images` and `targets` are its `local_slice`.
        """
        epsilon = self.config.adversarial_epsilon
        if not epsilon:
            return images
        is_grayscale = self.objective.network.config.is_grayscale
        noise = sample_uniform_noise(images, len(flip_signs), is_grayscale)[local_slice]
        classify = partial(self.objective.compute_logits, flip_signs=flip_signs[local_slice, None])
        with synchronize_batchnorm(self.config):
            return create_adversarial_examples(
                classify, images, targets, epsilon, noise, is_evaluation=is_evaluation
            )

    def append_fooling_images(self, images: Tensor, flip_signs: Tensor) -> tuple[Tensor, Tensor]:
        """Extend a batch with noise that the network classifies with high confidence."""
        count = math.ceil(self.config.fooling_fraction * len(images))
        if not count:
            return images, flip_signs
        objective = self.objective
        # In training mode, a batch of noise would corrupt the statistics of batch norm.
        objective.trainable.eval()
        class_count = objective.network.head.linear.out_features
        fooling_images = create_fooling_images(objective.compute_logits, images, count, class_count)
        objective.trainable.train()
        return torch.cat([images, fooling_images]), functional.pad(flip_signs, [0, count], value=1)
