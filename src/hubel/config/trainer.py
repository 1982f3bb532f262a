"""The resolved settings of one run of the training loop."""

from typing import NamedTuple, Self

from hubel.config.recipe import OptimizerName, ScheduleName
from hubel.config.validation import FrozenConfig


class AugmentationConfig(FrozenConfig):
    """The maximum magnitude of each random transform. It is falsy if all are disabled."""

    rotation_degrees: float = 0.0
    scale: float = 0.0
    # As a fraction of the side.
    translation: float = 0.0
    # The minimum area fraction of a random resized crop. 0 disables the crop.
    min_crop_area: float = 0.0
    # Applies to contrast too.
    brightness: float = 0.0
    # Applies to the gain of each channel too.
    saturation: float = 0.0
    horizontal_flip: bool = False
    vertical_flip: bool = False
    # Fractions of a spectrogram's frames and bands.
    time_mask: float = 0.0
    frequency_mask: float = 0.0
    token_dropout: float = 0.0

    def __bool__(self) -> bool:
        return any(value for _, value in self)

    def scale_magnitudes(self, factor: float) -> Self:
        """Return a copy with every magnitude multiplied by `factor`. Flips are unchanged."""
        scaled = {name: value * factor for name, value in self if isinstance(value, float)}
        return self.model_copy(update=scaled)


class _ResizingPhase(NamedTuple):
    start: float
    end: float
    resize_factor: float


# Coarse shapes are learned first, and at 0.75 of the size a step costs about half as much.
_PROGRESSIVE_PHASES = (
    _ResizingPhase(0, 0.45, 0.75),
    _ResizingPhase(0.45, 0.65, 0.875),
    _ResizingPhase(0.65, 1, 1),
)


class TrainerConfig(FrozenConfig):
    """The hyperparameters of `Trainer`. `Recipe` documents those that a user can set."""

    epochs: int
    batch_size: int
    optimizer: OptimizerName
    learning_rate: float
    momentum: float
    weight_decay: float
    schedule: ScheduleName = "linear"
    warmup_fraction: float = 0.15
    label_smoothing: float = 0.1
    early_stopping_patience: int | None = None
    # The fraction of the backbone's computation, counted from the output, that is trained.
    trainable_fraction: float = 1
    augmentation: AugmentationConfig = AugmentationConfig()
    progressive_resizing: bool = False
    sync_batchnorm: bool = True
    # With Muon, divide the output layer's learning rate by its fan-in. Max-pooled features are all
    # large and positive, so their updates move a logit in the same direction.
    scale_head_rate_by_fan_in: bool = False
    # For variable-length inputs: the length of the random crop that a step takes from axis 0.
    crop_length: int | None = None
    adversarial_epsilon: float = 0.0
    fooling_fraction: float = 0.0

    @property
    def transforms_inputs(self) -> bool:
        """Whether inputs differ between epochs, so that activations cannot be cached."""
        return bool(
            self.augmentation
            or self.progressive_resizing
            or self.adversarial_epsilon
            or self.fooling_fraction
        )

    def get_resize_factor(self, progress: float) -> float:
        """Return the factor on the input size at `progress`, a fraction of the schedule."""
        return next(phase.resize_factor for phase in self._phases if progress < phase.end)

    def estimate_cost(self, start: float, end: float) -> float:
        """Return the cost of a part of the schedule, where all of it at full size costs 1."""
        return sum(
            max(min(phase.end, end) - max(phase.start, start), 0) * phase.resize_factor**2
            for phase in self._phases
        )

    @property
    def _phases(self) -> tuple[_ResizingPhase, ...]:
        return _PROGRESSIVE_PHASES if self.progressive_resizing else (_ResizingPhase(0, 1, 1),)
