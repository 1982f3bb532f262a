"""`TargetTransform`: the map between a regression's values and the output of its head."""

from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import ConfigDict, Field, PositiveFloat

from hubel.config.validation import FrozenConfig
from hubel.core.types import FloatArray

if TYPE_CHECKING:
    from torch import Tensor

# The roots to choose from. A higher one suits values whose error grows with their size.
EXPONENTS = (1.0, 1.5, 2.0, 3.0)


class TargetTransform(FrozenConfig):
    """A root followed by standardization: `logit = (value ** (1 / exponent) - center) / scale`.

    The methods take NumPy arrays and tensors alike, so prediction, training and the export share
    one definition.

    Attributes:
        exponent: Above 1 only if `is_nonnegative`.
        center: The mean of the roots of the training values.
        scale: Their standard deviation.
        is_nonnegative: Whether no training value is negative, so that no prediction is.
    """

    model_config = ConfigDict(allow_inf_nan=False)

    exponent: float = Field(ge=1, le=max(EXPONENTS))
    center: float
    scale: PositiveFloat
    is_nonnegative: bool

    @classmethod
    def fit_alternatives(cls, values: FloatArray) -> list[Self]:
        """Return a transform for each exponent that `values` allow, least skewed result first."""
        values = values.astype(np.float64)
        is_nonnegative = bool(values.min() >= 0)
        transforms = []
        for exponent in EXPONENTS if is_nonnegative else EXPONENTS[:1]:
            roots = values ** (1 / exponent)
            center, scale = float(roots.mean()), float(roots.std())
            transforms.append(
                cls(exponent=exponent, center=center, scale=scale, is_nonnegative=is_nonnegative)
            )
        return sorted(transforms, key=lambda transform: transform.measure_skewness(values))

    def measure_skewness(self, values: FloatArray) -> float:
        """Return the magnitude of the skewness of the transformed training `values`."""
        return abs(float((self.encode_values(values) ** 3).mean()))

    def encode_values[T: (FloatArray, Tensor)](self, values: T) -> T:
        """Return the logits that stand for `values`."""
        roots = values if self.exponent == 1 else values.clip(min=0.0) ** (1 / self.exponent)
        return (roots - self.center) / self.scale

    def decode_logits[T: (FloatArray, Tensor)](self, logits: T) -> T:
        """Return the values that `logits` stand for."""
        roots = logits * self.scale + self.center
        return roots.clip(min=0.0) ** self.exponent if self.is_nonnegative else roots
