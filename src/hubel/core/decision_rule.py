"""The inputs of `Task.calibrate_decision_rule`: what to guarantee, and the samples to fit it on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

from hubel.core.capabilities import Capability
from hubel.core.types import FloatArray, IndexArray, Targets
from hubel.errors import UsageError

# The probability, over the choice of the held-out samples, that a guarantee holds on new data.
GUARANTEE_CONFIDENCE = 0.9


class HeldOutPredictions(NamedTuple):
    """A model's predictions for labeled samples that it was not trained on.

    Attributes:
        predictions: The result of `Task.activate_logits` for each sample.
        targets: The ground truth of each sample.
        group_ids: Equal for samples that are not independent, such as near-duplicates.
    """

    predictions: FloatArray
    targets: Targets
    group_ids: IndexArray


@dataclass(frozen=True, kw_only=True)
class Guarantees:
    """The rates that a decision rule must reach on new data, each with `GUARANTEE_CONFIDENCE`.

    Attributes:
        recall: The minimum recall, by class name.
        accuracy: The minimum accuracy of the predictions on which the model does not abstain.
        false_positive_rate: The maximum fraction of the normal samples that are flagged.
    """

    recall: Mapping[str, float] = field(default_factory=dict)
    accuracy: float | None = None
    false_positive_rate: float | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.recall, Mapping):
            raise UsageError(
                f"recall={self.recall!r} is invalid. Expected a mapping such as {{'cat': 0.95}}."
            )
        recall = {str(name): _check_rate("recall", rate) for name, rate in self.recall.items()}
        object.__setattr__(self, "recall", recall)
        for name in ("accuracy", "false_positive_rate"):
            if (rate := getattr(self, name)) is not None:
                object.__setattr__(self, name, _check_rate(name, rate))

    def __bool__(self) -> bool:
        return bool(self.required_capabilities)

    @property
    def required_capabilities(self) -> list[Capability]:
        """What a task must support to give these guarantees."""
        capabilities = {
            "recall": Capability.RECALL_THRESHOLD,
            "accuracy": Capability.ACCURACY_THRESHOLD,
            "false_positive_rate": Capability.FALSE_POSITIVE_THRESHOLD,
        }
        return [capabilities[name] for name in self.to_json()]

    def to_json(self) -> dict[str, Any]:
        """Return the fields that are set, as `model.json` stores them."""
        return {name: value for name, value in vars(self).items() if value}


def _check_rate(name: str, rate: object) -> float:
    if not (isinstance(rate, Real) and 0 < float(rate) < 1):
        raise UsageError(
            f"{name}={rate!r} is invalid. Expected a fraction above 0 and below 1, such as 0.95. "
            "No finite sample can guarantee that there are no errors."
        )
    return float(rate)
