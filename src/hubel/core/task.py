"""`Task`: everything that depends on what a model predicts.

A head produces `outputs`. `Calibration` turns those into logits, `Task.activate_logits` turns
logits into `predictions` (probabilities, for a classifier), and `Task.decode_predictions` turns
those into what the user sees.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from pydantic import BeforeValidator, SerializeAsAny

from hubel.config.network import HeadConfig, NetworkConfig
from hubel.config.recipe import Recipe
from hubel.config.registry import TASKS
from hubel.config.trainer import AugmentationConfig
from hubel.config.validation import FrozenConfig
from hubel.core.capabilities import Capability
from hubel.core.dataset import Sample
from hubel.core.decision_rule import Guarantees, HeldOutPredictions
from hubel.core.metrics import Metrics
from hubel.core.modality import Modality
from hubel.core.plan import NetworkRequest, PlanRequest, TrainingPlan
from hubel.core.types import Array, FloatArray, Targets
from hubel.utils.files import format_json

if TYPE_CHECKING:
    from hubel.nn.heads import Head
    from hubel.nn.losses import Criterion
    from hubel.nn.network import Network
    from hubel.nn.transforms import Augmentation

# The labels of each sample, as text.
LabelLists = Sequence[Sequence[str]]


class LabelFormat(Enum):
    """How a reader turns directory names and table cells into `Sample.labels`."""

    # One class name.
    CLASS = auto()
    # Any number of class names, from a separated list or from 0/1 columns.
    CLASS_LIST = auto()
    # One number, with a decimal point and any unit.
    NUMBER = auto()
    # One table cell, verbatim.
    STRING = auto()
    # Several alternative cells, verbatim, from a list or from repeated rows.
    STRING_LIST = auto()


class Calibration(NamedTuple):
    """An affine map from a head's outputs to logits, with one slope and offset per output."""

    slope: FloatArray
    offset: FloatArray

    @classmethod
    def from_slope(cls, slope: float, output_count: int) -> "Calibration":
        """Return the map that multiplies all outputs by `slope`, an inverse temperature."""
        return cls(np.full(output_count, slope, np.float32), np.zeros(output_count, np.float32))

    def __call__(self, outputs: FloatArray) -> FloatArray:
        """Return the logits for `outputs`."""
        return outputs * self.slope + self.offset


class ScoredLabel(NamedTuple):
    """One of the top-k predictions."""

    label: str
    confidence: float


@dataclass(frozen=True, kw_only=True)
class DecodedOutput:
    """The prediction for one input.

    Attributes:
        labels: The predicted labels, as text.
        confidence: The probability that all of `labels` is correct.
        top: The most probable alternatives, best first.
        abstains: Whether the task's decision rule withholds `labels`.
        json_fields: Keys that this task adds to `predict --json` and to the server's response.
    """

    labels: list[str]
    confidence: float = 1.0
    top: list[ScoredLabel] = field(default_factory=list)
    abstains: bool = False
    json_fields: Mapping[str, Any] = field(default_factory=dict)


class TokenSaliency(NamedTuple):
    """A predicted character or word, and the saliency map for it."""

    token: str
    saliency: FloatArray


class SaliencyComputer(Protocol):
    """Computes saliency maps in 0..1 for one input."""

    def compute_output_saliency(self, output_indices: Sequence[int]) -> FloatArray:
        """Return a HiResCAM map for each index into the flattened logits."""

    def compute_attention(self, token_ids: Array) -> FloatArray:
        """Return the decoder's attention map for each token that it emitted."""


class Task(FrozenConfig):
    """A prediction task. Register a subclass in `config.registry.TASKS`.

    An instance holds what was fitted to the labels, and is stored in the model card. A subclass
    that only implements the abstract methods gets a linear head on any modality's backbone. Its
    module must not import torch at the top level, because predicting with an ONNX export loads it.

    Attributes:
        name: The key in `TASKS`, and the value of `--task`. A subclass sets it as the default.
    """

    capabilities: ClassVar[frozenset[Capability]] = frozenset(
        {Capability.EVALUATION, Capability.EXPORT, Capability.SORTING}
    )
    # What messages call a model of this task.
    model_description: ClassVar[str]
    # The metrics that summarize a model, most important first: their keys and display names.
    headline_metrics: ClassVar[dict[str, str]]
    label_format: ClassVar[LabelFormat] = LabelFormat.STRING
    # What messages call one distinct label.
    label_noun: ClassVar[str] = "distinct label"
    has_labels: ClassVar[bool] = True
    # Whether labels are free text, so that a table's `text` column holds labels rather than inputs.
    has_text_labels: ClassVar[bool] = False
    # The precision if the user sets none. With None, it depends on the device.
    default_precision: ClassVar[str | None] = None
    head_config_type: ClassVar[type[HeadConfig]] = HeadConfig

    name: str

    # Labels.

    @classmethod
    def resembles_labels(cls, labels: Sequence[str]) -> bool:
        """Return whether class names look like this task's labels, which makes them ambiguous."""
        return False

    @classmethod
    @abstractmethod
    def from_samples(cls, samples: Sequence[Sample], recipe: Recipe, dataset_name: str) -> Self:
        """Fit the task to the labels of the readable `samples`, or raise `DataError`."""

    def remove_private_labels(self, labels: LabelLists, group_ids: Sequence[int]) -> Self:
        """Return a copy without the parts of `labels` that a shared model must not reveal.

        This is separate from `from_samples`, because finding near-duplicates takes a network.

        Args:
            labels: The labels of the samples that the task was fitted to.
            group_ids: Equal for samples that are near-duplicates or in one of the user's groups.

        Raises:
            DataError: If nothing would remain to predict.
        """
        return self

    def list_variants(self, targets: Targets) -> list[Self]:
        """Return tasks that fit the head to the same training `targets` in different ways.

        If the backbone is frozen at first, the run continues with the one whose probe is best.
        """
        return [self]

    @property
    @abstractmethod
    def output_count(self) -> int:
        """The number of outputs of a linear head, or the vocabulary size of a sequence head."""

    @property
    def output_names(self) -> list[str]:
        """The value of `Model.classes`. It is empty for a task without classes."""
        return []

    @abstractmethod
    def encode_targets(self, labels: LabelLists) -> Targets:
        """Return one row of ground truth per sample, or raise `DataError`."""

    @abstractmethod
    def decode_target(self, target: Targets) -> list[str]:
        """Return the labels in one row of targets."""

    def format_target(self, target: Targets) -> str:
        """Return one row of targets as the text of a CSV cell."""
        return "; ".join(self.decode_target(target))

    @classmethod
    def parse_label_text(cls, text: str) -> tuple[str, ...]:
        """Return the labels in the result of `format_target`."""
        if cls.label_format in (LabelFormat.CLASS, LabelFormat.NUMBER, LabelFormat.STRING):
            return (text,)
        return tuple(filter(None, text.split("; ")))

    def get_strata(self, targets: Targets) -> Array:
        """Return what a split is stratified by: an integer or a multi-hot row per sample."""
        return np.zeros(len(targets), np.intp)

    def get_class_counts(self, targets: Targets) -> dict[str, int]:
        """Return the sample count of each class that every split should contain."""
        return {}

    def compute_sample_weights(self, targets: Targets) -> FloatArray:
        """Return each sample's weight in the loss, with a mean of 1."""
        return np.ones(len(targets), np.float32)

    def get_dense_targets(self, targets: Targets) -> Array:
        """Return the samples x `output_count` matrix that a linear probe is regressed on."""
        return targets.reshape(len(targets), self.output_count)

    # Network. The defaults leave the choices to the modality.

    @classmethod
    def get_recipe_fields(cls, modality: Modality) -> frozenset[str]:
        """Return the modality- and task-specific recipe keys that apply."""
        return modality.recipe_fields

    @classmethod
    def create_plan(cls, modality: Modality, request: PlanRequest) -> TrainingPlan:
        """Choose the architecture, the preprocessing and the hyperparameters."""
        return modality.create_plan(request)

    @classmethod
    def build_network(cls, modality: Modality, request: NetworkRequest) -> "Network":
        """Return the network that training starts from."""
        return modality.build_network(request)

    @classmethod
    def create_augmentation(cls, modality: Modality, config: AugmentationConfig) -> "Augmentation":
        """Return the random transform that is applied to each training batch."""
        return modality.create_augmentation(config)

    @classmethod
    def create_head(cls, config: NetworkConfig, output_count: int) -> "Head":
        """Return the head for a `config.head` that is an instance of `head_config_type`."""
        raise NotImplementedError

    def adapt_to_network(self, config: NetworkConfig) -> Self:
        """Return a copy that knows what it needs to decode the outputs of a task's own head."""
        return self

    @abstractmethod
    def create_criterion(self, label_smoothing: float = 0.0) -> "Criterion":
        """Return the training loss, which also supplies the export's final activation."""

    # Predictions.

    def fit_calibration(self, outputs: FloatArray, targets: Targets) -> Calibration:
        """Fit the map from a head's `outputs` to logits on held-out samples."""
        return Calibration.from_slope(1, outputs.shape[-1])

    def activate_logits(self, logits: FloatArray) -> FloatArray:
        """Apply the final activation. It must equal `Criterion.activate_logits`."""
        return logits

    def calibrate_outputs(self, outputs: FloatArray, targets: Targets) -> FloatArray:
        """Return predictions from `outputs`, calibrated on these same samples."""
        return self.activate_logits(self.fit_calibration(outputs, targets)(outputs))

    def refit_temperature(
        self, predictions: FloatArray, targets: Targets
    ) -> tuple[float, FloatArray]:
        """Return the factor on the logits that calibrates new data, and its `predictions` after it.

        A task whose network does not end in a linear head must return 1.
        """
        return 1, predictions

    def fit_decision_rule(self, predictions: FloatArray, targets: Targets) -> Self:
        """Return a copy with any decision thresholds tuned on held-out `predictions`."""
        return self

    def fit_default_rule(self, held_out: HeldOutPredictions) -> Self:
        """Like `fit_decision_rule`, for the saved model. It may also use the samples' groups."""
        return self.fit_decision_rule(held_out.predictions, held_out.targets)

    def calibrate_decision_rule(self, held_out: HeldOutPredictions, guarantees: Guarantees) -> Self:
        """Return a copy whose decision rule meets `guarantees` on new data, for `hubel calibrate`.

        A task declares `Capability.CALIBRATION`, and the capability of each field of `Guarantees`
        that it reads. The rule replaces any earlier one. `core.bounds` has the statistics.

        Args:
            held_out: The predictions that `fit_decision_rule` got in training, or new ones.
            guarantees: The rates to reach. With none, the default rule is fitted again.

        Raises:
            DataError: If `held_out` cannot support `guarantees`.
        """
        return self.fit_decision_rule(held_out.predictions, held_out.targets)

    @abstractmethod
    def decode_predictions(self, predictions: FloatArray, top_k: int) -> list[DecodedOutput]:
        """Return what the user sees for each row, with up to `top_k` alternatives."""

    def describe_uncertainty(self, json_fields: Mapping[str, Any]) -> str:
        """Return the text that follows a prediction with these `DecodedOutput.json_fields`."""
        return ""

    def get_decision_rule(self) -> dict[str, Any]:
        """Return the parameters of the decision rule, by their public names."""
        return {}

    def get_onnx_metadata(self) -> dict[str, str]:
        """Return what a program without Hubel needs to apply the decision rule to an export."""
        return {name: format_json(value) for name, value in self.get_decision_rule().items()}

    def compute_token_saliency(
        self, prediction: FloatArray, computer: SaliencyComputer
    ) -> list[TokenSaliency] | None:
        """Return a map for each predicted token, or None if the task emits no tokens."""
        return None

    # Scores.

    @abstractmethod
    def compute_error(self, predictions: FloatArray, targets: Targets) -> float:
        """Return the validation error in 0..1 by which candidate models are ranked."""

    def compute_loss(self, predictions: FloatArray, targets: Targets) -> float:
        """Return a smooth loss that selects the ridge penalty, and breaks ties in the error."""
        return self.compute_error(predictions, targets)

    @abstractmethod
    def compute_metrics(self, predictions: FloatArray, targets: Targets) -> Metrics:
        """Return the scores, including `count` and every key of `headline_metrics`."""

    def compute_validation_metrics(self, predictions: FloatArray, targets: Targets) -> Metrics:
        """Like `compute_metrics`, for the samples that `fit_decision_rule` was given."""
        return self.compute_metrics(predictions, targets)

    def format_headline_metrics(self, metrics: Metrics) -> dict[str, str]:
        """Return the formatted value of each headline metric, by its display name."""
        values: Mapping[str, Any] = metrics
        return {name: f"{values[key]:.4g}" for key, name in self.headline_metrics.items()}

    def extend_to_labels(
        self, labels: LabelLists, predictions: FloatArray
    ) -> tuple[Self, FloatArray]:
        """Return a task that can encode unseen `labels`, and `predictions` padded to match."""
        return self, predictions


def _parse_task(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return TASKS.load_class(TASKS.check_name(str(value.get("name")))).model_validate(value)


# A Pydantic field that holds any registered task.
AnyTask = Annotated[SerializeAsAny[Task], BeforeValidator(_parse_task)]


def find_task_name(label_format: LabelFormat) -> str:
    """Return the first registered task with `label_format`, for a reader that has inferred it."""
    return next(name for name in TASKS if TASKS.load_class(name).label_format is label_format)


def find_unlabeled_task_name() -> str:
    """Return the first registered task that needs no labels."""
    return next(name for name in TASKS if not TASKS.load_class(name).has_labels)
