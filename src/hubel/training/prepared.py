"""The inputs of every training strategy: the decoded data and the model to start from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from hubel.config.recipe import Recipe
from hubel.core.plan import TrainingPlan
from hubel.core.task import Task
from hubel.core.types import BoolArray, FloatArray, IndexArray, Targets
from hubel.data.array_store import ArrayStore
from hubel.data.decoding import DecodedData
from hubel.data.splitting import Fold
from hubel.errors import UnreadableError
from hubel.inference.features import POOLED_FEATURES, NetworkInputs, extract_frozen_features
from hubel.nn.network import Network
from hubel.runtime.device import DeviceContext


class SampleGroups(NamedTuple):
    """Three partitions of the samples, as one group ID per sample. Each coarsens the previous.

    Attributes:
        duplicate_ids: Exact, re-encoded, resized, mirrored, rotated or shifted copies share an ID.
        related_ids: So do near-duplicates, and the samples of one of the user's groups. Such
            samples on both sides of a split are data leakage.
        similar_ids: So do samples with very similar features. Hubel's own splits use these IDs.
    """

    duplicate_ids: IndexArray
    related_ids: IndexArray
    similar_ids: IndexArray


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """The readable samples of the training and validation splits.

    Attributes:
        name: The dataset's name in messages.
        decoded: The samples, with an array and a digest for each.
        task: The task, fitted to the labels.
        targets: The ground truth of each sample.
        groups: The samples that a split must keep together.
        skipped: The inputs that could not be read.
        unlabeled: Additional inputs for self-supervised pretraining.
        teacher_probabilities: The teacher's predictions for each sample, in distillation.
    """

    name: str
    decoded: DecodedData
    task: Task
    targets: Targets
    groups: SampleGroups
    skipped: list[UnreadableError]
    unlabeled: DecodedData | None = None
    teacher_probabilities: FloatArray | None = None

    @property
    def sample_count(self) -> int:
        """The number of labeled samples."""
        return len(self.targets)

    @property
    def noun(self) -> str:
        """What messages call one sample."""
        return self.decoded.preprocessor.modality.noun

    @cached_property
    def has_predefined_split(self) -> bool:
        """Whether the user has supplied a validation split."""
        return any(sample.split == "valid" for sample in self.decoded.samples)

    @cached_property
    def is_suggestion(self) -> BoolArray:
        """Whether each sample's label was suggested by a model, so that it must not be scored."""
        return np.array([sample.is_suggestion for sample in self.decoded.samples], bool)


@dataclass(frozen=True, kw_only=True)
class InitialModel:
    """The network that training starts from.

    Attributes:
        plan: How the network is to be trained.
        device_context: The device and the precision.
        network: The network. Gradient descent trains a copy of it.
        inputs: What gradient descent reads for each sample: the decoded array, the cached
            activation of the last frozen stage, or the pooled features.
        features: The frozen backbone's features, or None if it is trained from the first step.
    """

    plan: TrainingPlan
    device_context: DeviceContext
    network: Network
    inputs: NetworkInputs
    features: ArrayStore | None = None

    def convert_to_float32(self, decoded: DecodedData) -> Self:
        """Return a copy that computes in float32, with any features of `decoded` recomputed."""
        device_context = replace(self.device_context, uses_bfloat16=False)
        if self.features is None:
            return replace(self, device_context=device_context)
        has_activations = self.inputs.start_stage > 0
        fraction = self.plan.get_trainer_config().trainable_fraction if has_activations else None
        features, inputs = extract_frozen_features(
            self.network, decoded, device_context, trainable_fraction=fraction
        )
        if self.inputs.start_stage == POOLED_FEATURES:
            inputs = NetworkInputs(features, POOLED_FEATURES)
        return replace(self, device_context=device_context, features=features, inputs=inputs)


@dataclass(frozen=True, kw_only=True)
class PreparedRun:
    """The user's settings, the data and the model to start from."""

    recipe: Recipe
    data: TrainingData
    model: InitialModel

    @property
    def refits_on_validation(self) -> bool:
        """Whether the model is refit with the validation samples once it has been scored.

        By default a predefined validation split is never trained on, because users score on it
        again.
        """
        if self.recipe.learn_from_valid is not None:
            return self.recipe.learn_from_valid
        plan = self.model.plan
        is_cheap = plan.is_cheap_to_refit or not plan.mode.trains_head
        return is_cheap and not self.data.has_predefined_split

    def select_final_indices(self, folds: Sequence[Fold]) -> IndexArray:
        """Return the samples that the saved model is fitted to, after validation on `folds`."""
        if self.refits_on_validation:
            return np.arange(self.data.sample_count)
        return np.unique(np.concatenate([fold.train_indices for fold in folds]))

    def convert_to_float32(self) -> Self:
        """Return a copy whose model computes in float32."""
        return replace(self, model=self.model.convert_to_float32(self.data.decoded))
