"""The settings of `hubel attack`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from hubel.config.validation import (
    FrozenConfig,
    OptionalFraction,
    format_validation_error,
    parse_name_list,
)
from hubel.errors import UsageError

AttackMethod = Literal["fgsm", "pgd", "szegedy"]
Norm = Literal["linf", "l2"]

# As `target`: a different wrong class for each image.
RANDOM_TARGET = "random"
DEFAULT_LINF_EPSILON = 4 / 255
DEFAULT_SAMPLE_COUNT = 200
DEFAULT_SZEGEDY_SAMPLE_COUNT = 50


class AttackConfig(FrozenConfig):
    """The threat model and the effort of an attack. `hubel.attack` documents the fields."""

    model_config = ConfigDict(allow_inf_nan=False)

    methods: Annotated[tuple[AttackMethod, ...], BeforeValidator(parse_name_list)] = ("fgsm", "pgd")
    norm: Norm = "linf"
    epsilon: OptionalFraction = Field(default=None, gt=0)
    steps: int = Field(default=10, ge=1, le=10_000)
    restarts: int = Field(default=1, ge=1, le=1000)
    target: str | None = None
    count: int | None = Field(default=None, ge=1, le=10_000)
    seed: int = Field(default=0, ge=0, lt=2**32)
    damage: bool = True
    curves: bool = False

    @model_validator(mode="after")
    def _check_epsilon(self) -> Self:
        if self.epsilon and self.epsilon < 0.9999 / 255:
            raise ValueError(
                f"epsilon={self.epsilon:g} is below 1/255, so it cannot change an 8-bit image"
            )
        if self.epsilon and self.epsilon >= 1 and self.norm == "linf":
            raise ValueError(
                f"epsilon={self.epsilon:g} exceeds the pixel range 0..1. "
                f"For 8-bit levels, write {self.epsilon:g}/255"
            )
        return self

    @classmethod
    def create(cls, **fields: Any) -> Self:
        """Validate `fields`, and raise `UsageError` if one is unknown or invalid."""
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise UsageError(f"Invalid attack: {format_validation_error(error)}") from error

    @property
    def sample_count(self) -> int:
        """The number of images to attack."""
        is_slow = "szegedy" in self.methods
        return self.count or (DEFAULT_SZEGEDY_SAMPLE_COUNT if is_slow else DEFAULT_SAMPLE_COUNT)

    def get_epsilon(self, value_count: int) -> float:
        """Return `epsilon`. The L2 default changes each of `value_count` values by 1/255."""
        default = DEFAULT_LINF_EPSILON if self.norm == "linf" else float(value_count**0.5 / 255)
        return self.epsilon or default
