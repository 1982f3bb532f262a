"""`TrainingPlan`: the choices that the recipe leaves open, made from the data and the device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Self

from pydantic import model_validator

from hubel.config.network import NetworkConfig, TestTimeTransform
from hubel.config.recipe import Recipe
from hubel.config.trainer import TrainerConfig
from hubel.config.validation import FrozenConfig
from hubel.core.dataset import Sample
from hubel.core.preprocessor import AnyPreprocessor

if TYPE_CHECKING:
    from torch import nn


class TrainingMode(StrEnum):
    """How a network is fitted. `training/strategies` has one strategy for each mode."""

    # A frozen backbone, and a linear head that is solved in closed form.
    LINEAR_PROBE = "linear_probe"
    # A linear probe first. If it promises a gain, the last stages are trained and solved again.
    FINE_TUNING = "fine_tuning"
    # A frozen backbone, and a head that is trained by gradient descent.
    HEAD_TRAINING = "head_training"
    # Backbone and head are trained together by gradient descent.
    END_TO_END = "end_to_end"
    # A linear probe and an end-to-end `ensemble_member`, whose logits are added.
    ENSEMBLE = "ensemble"
    # A frozen backbone, and cluster centers of the normal samples' patch features.
    MEMORY_BANK = "memory_bank"

    @property
    def trains_head(self) -> bool:
        """Whether the head is trained by gradient descent rather than solved."""
        return self in (TrainingMode.HEAD_TRAINING, TrainingMode.END_TO_END)

    @property
    def extracts_features(self) -> bool:
        """Whether the run begins with a pass of the frozen backbone over all samples."""
        return self is not TrainingMode.END_TO_END


class TrainingPlan(FrozenConfig):
    """The plan is saved with an unfinished run, so that a resumed run follows it.

    Attributes:
        mode: How the network is fitted.
        architecture: An architecture name, a weights file or a model directory.
        preprocessor: The network's input.
        trainer: The hyperparameters, for the modes that use gradient descent.
        is_pretrained: Whether any weights come from outside this run.
        source_model_directory: The saved model whose weights the run starts from.
        test_time_transforms: The views that are averaged at inference.
        network: The network's configuration, if the modality determines it without the data.
        ensemble_member: The plan of the second network, for `TrainingMode.ENSEMBLE`.
        max_output_length: The maximum number of tokens that a sequence head emits.
        has_self_supervised_phase: Whether the backbone is first trained without labels.
        is_cheap_to_refit: Whether a trained head is refit with the validation samples by default.
        max_sample_count: How many labeled samples fit into the time limit.
        max_unlabeled_count: How many unlabeled samples fit into the time limit.
    """

    mode: TrainingMode
    architecture: str
    preprocessor: AnyPreprocessor
    trainer: TrainerConfig | None = None
    is_pretrained: bool
    source_model_directory: Path | None = None
    test_time_transforms: tuple[TestTimeTransform, ...] = (TestTimeTransform(),)
    network: NetworkConfig | None = None
    ensemble_member: "TrainingPlan | None" = None
    max_output_length: int = 1
    has_self_supervised_phase: bool = False
    is_cheap_to_refit: bool = False
    max_sample_count: int | None = None
    max_unlabeled_count: int | None = None

    @model_validator(mode="after")
    def _check_mode(self) -> Self:
        is_ensemble = self.mode is TrainingMode.ENSEMBLE
        needs_trainer = self.mode.trains_head or self.mode is TrainingMode.FINE_TUNING
        if (needs_trainer, is_ensemble) != (bool(self.trainer), bool(self.ensemble_member)):
            raise ValueError(f"`trainer` and `ensemble_member` do not match mode={self.mode}")
        return self

    @property
    def is_scratch(self) -> bool:
        """Whether the whole network starts from random weights."""
        return self.mode.trains_head and not self.is_pretrained

    def get_trainer_config(self) -> TrainerConfig:
        """Return `trainer`, for a mode that uses gradient descent."""
        assert self.trainer, f"mode={self.mode} has no trainer"
        return self.trainer


@dataclass(frozen=True, kw_only=True)
class PlanRequest:
    """What a plan is made from.

    Attributes:
        recipe: The user's settings.
        samples: The training and validation samples.
        is_cpu: Whether the run is on a CPU rather than an accelerator.
        max_image_size: An additional limit on the resolution, for runs that only need features.
        assumed_sample_count: The dataset size to plan for if `samples` is empty.
    """

    recipe: Recipe
    samples: Sequence[Sample]
    is_cpu: bool
    max_image_size: float = math.inf
    assumed_sample_count: int = 0

    @property
    def sample_count(self) -> int:
        """The size of the dataset."""
        return len(self.samples) or self.assumed_sample_count


@dataclass(frozen=True, kw_only=True)
class NetworkRequest:
    """What the initial network is built from.

    The network is first built before decoding, with the defaults below, so that an invalid
    architecture is reported at once.

    Attributes:
        plan: The plan.
        recipe: The user's settings.
        output_count: The task's `output_count`.
        sample_count: The number of decoded samples, or 0 before decoding.
        is_grayscale: Whether all decoded inputs have equal color channels.
        module: The user's own network.
    """

    plan: TrainingPlan
    recipe: Recipe
    output_count: int = 1
    sample_count: int = 0
    is_grayscale: bool = False
    module: "nn.Module | None" = None
