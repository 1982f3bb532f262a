"""The operations that a modality or a task can support."""

from collections.abc import Set
from enum import Enum
from typing import Protocol

from hubel.errors import UsageError


class Capability(Enum):
    """An operation beyond `train`, `predict` and `serve`. Its value is its name in messages."""

    EVALUATION = "evaluate"
    CALIBRATION = "calibrate"
    EXPLANATION = "explain"
    INSPECTION = "inspect"
    EXPORT = "export"
    COMPARISON = "compare"
    ATTACK = "attack"
    FOOLING = "fool"
    QUANTIZATION = "--int8"
    DISTILLATION = "--shrink"
    CLASS_EXPLANATION = "--label"
    RECALL_THRESHOLD = "--recall"
    ACCURACY_THRESHOLD = "--accuracy"
    FALSE_POSITIVE_THRESHOLD = "--false-positive-rate"
    MISTAKE_EXPORT = "--mistakes"
    SORTING = "--sort-into"
    ADVERSARIAL_TRAINING = "Adversarial training"
    # Image classifiers from a layer list or a `torch.nn.Module`, and transfer from a saved model.
    CUSTOM_NETWORK = "A custom network"
    # A linear probe on a frozen backbone can estimate each label without training.
    LINEAR_PROBE = "A linear probe"


class _SupportsCapabilities(Protocol):
    @property
    def capabilities(self) -> Set[Capability]: ...
    @property
    def model_description(self) -> str: ...


def has_capability(capability: Capability, *components: _SupportsCapabilities) -> bool:
    """Return whether every one of `components`, a task or a modality, supports `capability`."""
    return all(capability in component.capabilities for component in components)


def require_capability(capability: Capability, *components: _SupportsCapabilities) -> None:
    """Raise `UsageError` for the first of `components` that does not support `capability`."""
    for component in components:
        if capability not in component.capabilities:
            remedy = " Remove that option." if capability.value.startswith("--") else ""
            raise UsageError(
                f"{capability.value} is not supported for {component.model_description}.{remedy}"
            )
