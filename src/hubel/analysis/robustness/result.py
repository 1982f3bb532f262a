"""The result of `hubel.attack`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from hubel.config.attack import AttackConfig
from hubel.core.dataset import Sample
from hubel.core.types import IndexArray, PixelArray
from hubel.inference.predictor import Prediction


@dataclass(frozen=True, kw_only=True)
class AttackResult:
    """One attack on all images.

    Attributes:
        scores: `accuracy` and the other keys of an attack in `hubel attack --json`.
        images: The perturbed images. Those that were already misclassified are unchanged.
        predictions: The model's prediction for each of `images`.
        fooled_indices: The images that were classified correctly, and now meet the attack's goal.
    """

    scores: dict[str, Any]
    images: PixelArray = field(repr=False)
    predictions: list[Prediction] = field(repr=False)
    fooled_indices: IndexArray = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class RobustnessResult:
    """A model's accuracy under attacks and corruptions.

    Attributes:
        config: The settings.
        epsilon: The perturbation budget that was used.
        clean_accuracy: The accuracy on the unchanged images.
        attacks: The result of each attack, by name.
        control: The result of random noise with the same budget.
        corruptions: The `accuracy`, `unit` and `curve` of each corruption, by name.
        samples: The samples that were attacked.
        labels: The label that counts as correct for each sample.
        images: The unchanged images, at the network's resolution.
        predictions: The model's prediction for each of `images`.
        transfer_clean_accuracy: The accuracy of the `transfer` model on `images`.
    """

    config: AttackConfig
    epsilon: float
    clean_accuracy: float
    attacks: dict[str, AttackResult]
    control: AttackResult
    corruptions: dict[str, dict[str, Any]]
    samples: Sequence[Sample] = field(repr=False)
    labels: list[str] = field(repr=False)
    images: PixelArray = field(repr=False)
    predictions: list[Prediction] = field(repr=False)
    transfer_clean_accuracy: float | None = None

    def to_json(self) -> dict[str, Any]:
        """Return the scores that `hubel attack --json` prints."""
        fields = {
            "count": len(self.labels),
            "clean": self.clean_accuracy,
            "norm": self.config.norm,
            "epsilon": self.epsilon,
            "attacks": {name: result.scores for name, result in self.attacks.items()},
            "control": self.control.scores,
            "damage": self.corruptions,
        }
        if self.transfer_clean_accuracy is not None:
            fields["transfer_clean"] = self.transfer_clean_accuracy
        return fields
