"""`ModelCard`: everything about a model except its weights. `format_v1` stores it."""

from typing import Any, Self

from pydantic import Field

from hubel import __version__
from hubel.config.network import NetworkConfig
from hubel.config.recipe import Recipe
from hubel.config.trainer import TrainerConfig
from hubel.config.validation import FrozenConfig
from hubel.core.capabilities import Capability, has_capability, require_capability
from hubel.core.modality import Modality
from hubel.core.preprocessor import AnyPreprocessor
from hubel.core.task import AnyTask

# The format that this release writes, and the newest that it reads.
FORMAT_VERSION = 1
# These hold the gradients or the activations of many whole inputs, or train a network on them.
_UNTILED_CAPABILITIES = {
    *(Capability.ATTACK, Capability.FOOLING, Capability.QUANTIZATION, Capability.DISTILLATION)
}


class _Tiling:
    model_description = "a tiled model"
    capabilities = frozenset(Capability) - _UNTILED_CAPABILITIES


class RidgeSummary(FrozenConfig):
    """The selected ridge penalty, and how many blocks of features the linear probe uses."""

    penalty: float
    block_count: int


class TrainerSummary(TrainerConfig):
    """The hyperparameters of gradient descent, and the number of steps that it took."""

    # False if the head was solved in closed form before and after.
    trains_head: bool
    step_count: int

    @classmethod
    def from_config(cls, config: TrainerConfig, *, trains_head: bool, step_count: int) -> Self:
        """Return the summary of a run of `step_count` steps with `config`."""
        return cls(**dict(config), trains_head=trains_head, step_count=step_count)


class TrainingSummary(FrozenConfig):
    """How a model was trained. It does not affect predictions, and only set fields are stored.

    Attributes:
        method: The name of the selected candidate.
        validation_errors: The validation error of each candidate, by name.
        sample_count: The number of labeled samples that the final model was trained on.
        unlabeled_count: The number of samples for self-supervised pretraining.
        skipped_count: The number of inputs that could not be read.
        refit_on_validation: Whether the final model was also trained on the validation samples.
        precision: `float32` or `bfloat16`.
        ridge: The settings of a head that was solved in closed form.
        trainer: The settings of gradient descent, if it was used.
        data_checksums: What `--resume` compares with the current data.
        unsupported_fields: Entries from a newer release, which are saved again unchanged.
    """

    method: str = ""
    validation_errors: dict[str, float | None] = Field(default_factory=dict)
    sample_count: int = 0
    unlabeled_count: int = 0
    skipped_count: int = 0
    refit_on_validation: bool = False
    precision: str = ""
    ridge: RidgeSummary | None = None
    trainer: TrainerSummary | None = None
    data_checksums: dict[str, Any] | None = None
    unsupported_fields: dict[str, Any] = Field(default_factory=dict)

    @property
    def uses_gradient_descent(self) -> bool:
        """Whether any weights were trained by gradient descent."""
        return bool(self.trainer or self.unsupported_fields.get("trainer"))


class ModelCard(FrozenConfig):
    """The description of a model. It holds no sample, path or date, so it can be shared.

    Attributes:
        format_version: The version of the storage format.
        hubel_version: The release that trained the model.
        weights_digest: Ties this card to one weights file.
        task: What the model predicts.
        preprocessing: The preprocessor that turns an input into the network's array.
        network: The architecture, or None for an unmodified timm classifier.
        recipe: The settings of the training run.
        training: How the model was trained.
        calibration: The slope and offset of each logit. The weights already include them.
        scores: The validation scores.
    """

    format_version: int = FORMAT_VERSION
    hubel_version: str = __version__
    weights_digest: str = ""
    task: AnyTask
    preprocessing: AnyPreprocessor
    network: NetworkConfig | None = None
    recipe: Recipe = Recipe()
    training: TrainingSummary = TrainingSummary()
    calibration: dict[str, Any] = Field(default_factory=dict)
    scores: dict[str, Any] = Field(default_factory=dict)

    @property
    def modality(self) -> Modality:
        """The modality of the model's inputs."""
        return self.preprocessing.modality

    def has_capability(self, capability: Capability) -> bool:
        """Return whether the task, the modality and any tiling all support `capability`."""
        return has_capability(capability, self.task, self.modality, *self._tiling)

    def require_capability(self, capability: Capability) -> None:
        """Raise `UsageError` unless `has_capability` holds."""
        require_capability(capability, self.task, self.modality, *self._tiling)

    @property
    def _tiling(self) -> list[_Tiling]:
        return [_Tiling()] if self.network and self.network.tile_grid else []

    def create_recipe(self, **columns: str | None) -> Recipe:
        """Return a recipe that reads data of this model's task and modality from `columns`."""
        task_name = self.task.name if self.task.has_labels else None
        return Recipe.create(task=task_name, medium=self.preprocessing.medium, **columns)

    def with_data_checksums(self, checksums: dict[str, Any] | None) -> Self:
        """Return a copy whose training summary holds `checksums`."""
        training = self.training.model_copy(update={"data_checksums": checksums})
        return self.model_copy(update={"training": training})
