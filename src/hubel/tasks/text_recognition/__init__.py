"""Text recognition: reads a string, such as a license plate, without segmenting its characters."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Self, override

import numpy as np

from hubel.config.network import NetworkConfig
from hubel.config.recipe import Recipe, RecognitionDecoder
from hubel.config.trainer import AugmentationConfig
from hubel.core.capabilities import Capability
from hubel.core.class_names import normalize_label
from hubel.core.dataset import Sample
from hubel.core.decision_rule import Guarantees, HeldOutPredictions
from hubel.core.metrics import Metrics
from hubel.core.modality import Modality, require_spatial
from hubel.core.plan import NetworkRequest, PlanRequest, TrainingPlan
from hubel.core.task import (
    Calibration,
    DecodedOutput,
    LabelFormat,
    LabelLists,
    SaliencyComputer,
    ScoredLabel,
    TokenSaliency,
)
from hubel.core.types import Array, BoolArray, FloatArray, Targets
from hubel.tasks.guarantees import fit_abstention
from hubel.tasks.metrics import compute_accuracy_metrics, compute_class_metrics, compute_softmax
from hubel.tasks.text_recognition.decoders import DECODERS, DEFAULT_DECODER
from hubel.tasks.text_recognition.labels import (
    are_short_codes,
    compute_edit_distance,
    extract_strings,
)
from hubel.tasks.text_recognition.planning import RecognitionHeadConfig, create_recognition_plan
from hubel.tasks.token_sequences import TokenSequenceTask, match_sequences, pad_sequences

if TYPE_CHECKING:
    from hubel.nn.heads import Head
    from hubel.nn.losses import Criterion
    from hubel.nn.network import Network
    from hubel.nn.transforms import Augmentation


class TextRecognitionTask(TokenSequenceTask):
    """Predicts one string per image. `class_names` is the alphabet, and a target is a row of IDs.

    Attributes:
        decoder: How the predictions, which are positions x symbols, encode a string.
    """

    capabilities: ClassVar = frozenset(
        {
            *(Capability.EVALUATION, Capability.MISTAKE_EXPORT, Capability.SORTING),
            *(Capability.EXPLANATION, Capability.INSPECTION, Capability.EXPORT),
            *(Capability.CALIBRATION, Capability.ACCURACY_THRESHOLD),
        }
    )
    model_description: ClassVar = "a text recognition model"
    headline_metrics: ClassVar = {
        "accuracy": "sequence accuracy",
        "character_accuracy": "character accuracy",
    }
    label_format: ClassVar = LabelFormat.STRING
    label_noun: ClassVar = "distinct sequence"
    class_noun: ClassVar = "character"
    head_config_type: ClassVar = RecognitionHeadConfig

    name: str = "sequence"
    decoder: RecognitionDecoder = DEFAULT_DECODER

    # Labels.

    @classmethod
    @override
    def resembles_labels(cls, labels: Sequence[str]) -> bool:
        return are_short_codes(labels)

    @classmethod
    @override
    def find_classes(cls, samples: Sequence[Sample]) -> list[str]:
        return sorted(_collect_characters([sample.labels for sample in samples]))

    @classmethod
    @override
    def from_samples(cls, samples: Sequence[Sample], recipe: Recipe, dataset_name: str) -> Self:
        task = super().from_samples(samples, recipe, dataset_name)
        return task.model_copy(update={"decoder": recipe.reader or DEFAULT_DECODER})

    @override
    def find_unknown_classes(self, labels: LabelLists) -> list[str]:
        return sorted(_collect_characters(labels).difference(self.class_names))

    @override
    def encode_targets(self, labels: LabelLists) -> Targets:
        token_ids = {character: index for index, character in enumerate(self.class_names, 1)}
        strings = extract_strings(labels)
        return pad_sequences([[token_ids[character] for character in text] for text in strings])

    @override
    def decode_target(self, target: Targets) -> list[str]:
        return ["".join(self.decode_tokens(target))]

    @override
    def get_strata(self, targets: Targets) -> Array:
        return self.to_multi_hot(targets)

    # Network.

    @classmethod
    @override
    def get_recipe_fields(cls, modality: Modality) -> frozenset[str]:
        # Flips and resized crops would change or cut the text.
        return frozenset(
            {"size", "bands", "reader", "rotation", "scale", "crop", "light", "colour"}
        )

    @classmethod
    @override
    def create_plan(cls, modality: Modality, request: PlanRequest) -> TrainingPlan:
        return create_recognition_plan(require_spatial(modality, "--task sequence"), request)

    @classmethod
    @override
    def build_network(cls, modality: Modality, request: NetworkRequest) -> "Network":
        from hubel.tasks.text_recognition.network import build_recognition_network

        return build_recognition_network(request)

    @classmethod
    @override
    def create_augmentation(cls, modality: Modality, config: AugmentationConfig) -> "Augmentation":
        from hubel.tasks.text_recognition.augmentation import RecognitionAugmentation

        return RecognitionAugmentation(config)

    @classmethod
    @override
    def create_head(cls, config: NetworkConfig, output_count: int) -> "Head":
        from hubel.tasks.text_recognition.network import RecognitionHead

        assert isinstance(config.head, RecognitionHeadConfig)
        return RecognitionHead(config.head, config.feature_widths[0], output_count)

    @override
    def create_criterion(self, label_smoothing: float = 0.0) -> "Criterion":
        from hubel.tasks.text_recognition.network import RecognitionCriterion

        return RecognitionCriterion(self.decoder, label_smoothing)

    # Predictions.

    @override
    def fit_calibration(self, outputs: FloatArray, targets: Targets) -> Calibration:
        """Fit one temperature, at which the confidence in a whole string matches its accuracy."""
        from scipy.optimize import minimize_scalar

        predicted = self.predict_targets(compute_softmax(outputs))
        # Laplace smoothing keeps the confidence below 1 if all predictions are correct.
        smoothing = 1 / (len(targets) + 2)
        soft_targets = np.where(match_sequences(predicted, targets), 1 - smoothing, smoothing)

        def compute_log_loss(log_slope: float) -> float:
            probabilities = compute_softmax(outputs * math.exp(log_slope))
            confidences = self.compute_likelihoods(probabilities, predicted).clip(1e-9, 1 - 1e-9)
            positive_terms = soft_targets * np.log(confidences)
            return float(-np.mean(positive_terms + (1 - soft_targets) * np.log1p(-confidences)))

        log_slope = minimize_scalar(compute_log_loss, bounds=(-2, 2), options={"xatol": 0.01}).x
        return Calibration.from_slope(math.exp(log_slope), outputs.shape[-1])

    @override
    def activate_logits(self, logits: FloatArray) -> FloatArray:
        return compute_softmax(logits)

    @override
    def calibrate_decision_rule(self, held_out: HeldOutPredictions, guarantees: Guarantees) -> Self:
        return fit_abstention(self, held_out, guarantees)

    @override
    def predict_targets(self, probabilities: FloatArray) -> Targets:
        candidates, likelihoods = self._score_candidates(probabilities)
        return np.asarray(candidates[np.arange(len(candidates)), likelihoods.argmax(1)])

    @override
    def compute_likelihoods(self, probabilities: FloatArray, targets: Targets) -> FloatArray:
        return DECODERS[self.decoder].compute_likelihoods(probabilities, targets).clip(max=1)

    @override
    def check_predictions(self, probabilities: FloatArray, targets: Targets) -> BoolArray:
        return match_sequences(self.predict_targets(probabilities), targets)

    @override
    def get_top_labels(self, probabilities: FloatArray, top_k: int) -> list[ScoredLabel]:
        return self.decode_predictions(probabilities[None], top_k)[0].top

    @override
    def decode_predictions(self, predictions: FloatArray, top_k: int) -> list[DecodedOutput]:
        outputs = []
        for candidates, likelihoods in zip(*self._score_candidates(predictions), strict=True):
            # Several paths can decode to the same string, which is listed once.
            likelihood_by_text = {
                self.format_target(candidates[index]): float(likelihoods[index])
                for index in np.argsort(-likelihoods, kind="stable")
            }
            ranked = [ScoredLabel(*item) for item in likelihood_by_text.items()]
            text, confidence = ranked[0]
            abstains = confidence < self.min_confidence
            outputs.append(
                DecodedOutput(
                    labels=[text], confidence=confidence, top=ranked[:top_k], abstains=abstains
                )
            )
        return outputs

    @override
    def compute_token_saliency(
        self, prediction: FloatArray, computer: SaliencyComputer
    ) -> list[TokenSaliency]:
        decoder = DECODERS[self.decoder]
        position_count, symbol_count = prediction.shape
        is_valid = decoder.get_valid_symbols(position_count, symbol_count, len(self.class_names))
        path = np.where(is_valid, prediction, 0).argmax(1)
        positions = np.flatnonzero(decoder.find_emitted_positions(path))
        if not len(positions):
            return []
        output_indices = positions * symbol_count + path[positions]
        saliency_maps = computer.compute_output_saliency(output_indices.tolist())
        return list(map(TokenSaliency, self.decode_tokens(path[positions]), saliency_maps))

    def _score_candidates(self, probabilities: FloatArray) -> tuple[Array, FloatArray]:
        """Return samples x candidates x token IDs, and the probability of each candidate."""
        candidates = DECODERS[self.decoder].find_candidates(probabilities, len(self.class_names))
        likelihoods = [
            self.compute_likelihoods(probabilities, targets)
            for targets in candidates.swapaxes(0, 1)
        ]
        return candidates, np.column_stack(likelihoods)

    # Scores.

    @override
    def compute_error(self, predictions: FloatArray, targets: Targets) -> float:
        return 1 - float(self.check_predictions(predictions, targets).mean())

    @override
    def compute_metrics(self, predictions: FloatArray, targets: Targets) -> Metrics:
        candidates, likelihoods = self._score_candidates(predictions)
        predicted = candidates[np.arange(len(targets)), likelihoods.argmax(1)]
        edit_count = sum(
            compute_edit_distance(self.format_target(prediction), self.format_target(target))
            for prediction, target in zip(predicted, targets, strict=True)
        )
        is_match = match_sequences(candidates, targets[:, None])
        target_likelihoods = np.where(is_match, likelihoods, 0).max(1, keepdims=True)
        is_in_top5 = is_match.any(1) & ((likelihoods > target_likelihoods).sum(1) < 5)
        return {
            **compute_accuracy_metrics(likelihoods.max(1), match_sequences(predicted, targets)),
            "character_accuracy": max(1 - edit_count / int((targets > 0).sum()), 0),
            "top5": float(is_in_top5.mean()),
            "per_class": compute_class_metrics(
                self.class_names, self.to_multi_hot(predicted), self.to_multi_hot(targets)
            ),
        }


def _collect_characters(labels: LabelLists) -> set[str]:
    return {character for row in labels for label in row for character in normalize_label(label)}
