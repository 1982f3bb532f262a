"""Image captioning, trained on and scored against any number of reference captions."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar, Self, override

import numpy as np

from hubel.config.network import NetworkConfig
from hubel.core.capabilities import Capability
from hubel.core.dataset import Sample
from hubel.core.metrics import Metrics
from hubel.core.modality import Modality, require_spatial
from hubel.core.plan import NetworkRequest, PlanRequest, TrainingPlan
from hubel.core.task import (
    Calibration,
    LabelFormat,
    LabelLists,
    SaliencyComputer,
    ScoredLabel,
    TokenSaliency,
)
from hubel.core.types import Array, BoolArray, FloatArray, Targets
from hubel.errors import DataError
from hubel.tasks.captioning.bleu import compute_bleu
from hubel.tasks.captioning.planning import CaptionHeadConfig, create_caption_plan
from hubel.tasks.captioning.tokenization import (
    END_ID,
    UNKNOWN_ID,
    UNKNOWN_TOKEN,
    join_words,
    select_frequent_words,
    select_public_words,
    split_words,
)
from hubel.tasks.token_sequences import TokenSequenceTask, match_sequences, pad_sequences
from hubel.utils.extras import require_extra

if TYPE_CHECKING:
    from hubel.nn.heads import Head
    from hubel.nn.losses import Criterion
    from hubel.nn.network import Network

MAX_CAPTION_LENGTH = 200
MAX_REFERENCE_COUNT = 100


class CaptioningTask(TokenSequenceTask):
    """Generates a caption. `class_names` is the vocabulary, and a target is references x IDs.

    The head's outputs are the results of beam search, best first. Each is a row of token IDs that
    is preceded by their mean log probability.
    """

    capabilities: ClassVar = frozenset({Capability.EVALUATION, Capability.EXPLANATION})
    model_description: ClassVar = "a captioning model"
    headline_metrics: ClassVar = {f"bleu{order}": f"BLEU-{order}" for order in (4, 3, 2, 1)}
    label_format: ClassVar = LabelFormat.STRING_LIST
    label_noun: ClassVar = "distinct caption"
    class_noun: ClassVar = "word"
    min_class_count: ClassVar = 2
    head_config_type: ClassVar = CaptionHeadConfig

    name: str = "caption"

    # Labels.

    @classmethod
    @override
    def find_classes(cls, samples: Sequence[Sample]) -> list[str]:
        # Report a missing scorer before training rather than after it.
        require_extra("captions", "sacrebleu")
        captions = (caption for sample in samples for caption in sample.labels)
        return [UNKNOWN_TOKEN, *select_frequent_words(captions)]

    @override
    def remove_private_labels(self, labels: LabelLists, group_ids: Sequence[int]) -> Self:
        words = select_public_words(self.class_names[1:], labels, group_ids)
        return self.model_copy(update={"class_names": [UNKNOWN_TOKEN, *words]})

    @override
    def find_unknown_classes(self, labels: LabelLists) -> list[str]:
        # A new word is encoded as `UNKNOWN_TOKEN`. Neither is generated, so BLEU is the same.
        return []

    @override
    def encode_targets(self, labels: LabelLists) -> Targets:
        token_ids = {word: index for index, word in enumerate(self.class_names, 1)}
        references = pad_sequences(
            [
                [token_ids.get(word, UNKNOWN_ID) for word in split_words(caption)]
                for captions in labels
                for caption in captions
            ]
        )
        reference_counts = np.array(list(map(len, labels)))
        max_count, max_length = reference_counts.max(), references.shape[1]
        if max_length > MAX_CAPTION_LENGTH or max_count > MAX_REFERENCE_COUNT:
            raise DataError(
                f"The limits are {MAX_CAPTION_LENGTH} words per caption and {MAX_REFERENCE_COUNT} "
                f"captions per image, but the data has up to {max_length} and {max_count}. "
                "Shorten or remove those captions."
            )
        targets = np.zeros((len(labels), max_count, max_length), np.int16)
        targets[np.arange(max_count) < reference_counts[:, None]] = references
        return targets

    @override
    def decode_target(self, target: Targets) -> list[str]:
        return [join_words(self.decode_tokens(row)) for row in target if row.any()]

    @override
    def get_strata(self, targets: Targets) -> Array:
        return np.zeros(len(targets), np.intp)

    @override
    def get_class_counts(self, targets: Targets) -> dict[str, int]:
        return {}

    # Network.

    @classmethod
    @override
    def get_recipe_fields(cls, modality: Modality) -> frozenset[str]:
        return frozenset({"size", "beams"})

    @classmethod
    @override
    def create_plan(cls, modality: Modality, request: PlanRequest) -> TrainingPlan:
        return create_caption_plan(require_spatial(modality, "--task caption"), request)

    @classmethod
    @override
    def build_network(cls, modality: Modality, request: NetworkRequest) -> "Network":
        from hubel.tasks.captioning.network import build_caption_network

        return build_caption_network(request)

    @classmethod
    @override
    def create_head(cls, config: NetworkConfig, output_count: int) -> "Head":
        from hubel.tasks.captioning.network import CaptionHead

        assert isinstance(config.head, CaptionHeadConfig)
        return CaptionHead(config.head, config.feature_widths[0], output_count)

    @override
    def create_criterion(self, label_smoothing: float = 0.0) -> "Criterion":
        """Return the loss of one token, which `CaptionHead.compute_losses` applies."""
        from hubel.nn.losses import CrossEntropyCriterion

        return CrossEntropyCriterion(label_smoothing)

    # Predictions.

    @override
    def fit_calibration(self, outputs: FloatArray, targets: Targets) -> Calibration:
        # An image has no single correct caption to calibrate the confidence against.
        return Calibration.from_slope(1, 1)

    @override
    def activate_logits(self, logits: FloatArray) -> FloatArray:
        return np.concatenate([np.exp(logits[..., :1]), logits[..., 1:]], -1)

    @override
    def predict_targets(self, probabilities: FloatArray) -> Targets:
        return probabilities[:, :1, 1:].astype(np.int32)

    @override
    def compute_likelihoods(self, probabilities: FloatArray, targets: Targets) -> FloatArray:
        is_reference = match_sequences(probabilities[:, :, None, 1:], targets[:, None]).any(2)
        return np.asarray(np.where(is_reference, probabilities[..., 0], 0).max(1))

    @override
    def check_predictions(self, probabilities: FloatArray, targets: Targets) -> BoolArray:
        return np.asarray(match_sequences(self.predict_targets(probabilities), targets).any(1))

    @override
    def get_top_labels(self, probabilities: FloatArray, top_k: int) -> list[ScoredLabel]:
        beams = probabilities[probabilities[:, 0] > 0][:top_k]
        return [
            ScoredLabel(join_words(self.decode_tokens(beam[1:].astype(int))), float(beam[0]))
            for beam in beams
        ]

    @override
    def compute_token_saliency(
        self, prediction: FloatArray, computer: SaliencyComputer
    ) -> list[TokenSaliency]:
        token_ids = self.predict_targets(prediction[None])[0]
        token_ids = token_ids[token_ids > END_ID]
        attention_maps = computer.compute_attention(token_ids)
        return list(map(TokenSaliency, self.decode_tokens(token_ids), attention_maps))

    # Scores.

    @override
    def compute_error(self, predictions: FloatArray, targets: Targets) -> float:
        return 1 - self.compute_metrics(predictions, targets)["bleu4"]

    @override
    def compute_metrics(self, predictions: FloatArray, targets: Targets) -> Metrics:
        predicted = self.predict_targets(predictions)
        hypotheses = [" ".join(self.decode_tokens(row)) for [row] in predicted]
        references = [[" ".join(self.decode_tokens(row)) for row in target] for target in targets]
        return {"count": len(targets), **compute_bleu(hypotheses, references), "per_class": {}}
