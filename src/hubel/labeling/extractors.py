"""Computes the features of a batch of images, with a frozen backbone or with the user's model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, override

import numpy as np

from hubel.analysis.audit import MAX_IMAGE_SIZE
from hubel.config.recipe import Recipe
from hubel.core.dataset import Dataset, Sample
from hubel.core.plan import NetworkRequest
from hubel.core.preprocessor import Preprocessor
from hubel.core.types import FloatArray, IndexArray
from hubel.data.decoding import decode_samples
from hubel.data.duplicates import find_duplicates
from hubel.data.fingerprints import FingerprintMatcher
from hubel.errors import UnreadableError, UsageError
from hubel.inference.features import extract_frozen_features
from hubel.inference.model import Model
from hubel.inference.predictor import PredictOptions
from hubel.labeling.annotations import Labels
from hubel.runtime.device import DeviceContext
from hubel.training.planning import build_network, create_plan


class ExtractedBatch(NamedTuple):
    """The results for a batch. All but `errors` have one entry per readable image, in order.

    Attributes:
        errors: The images that could not be read.
        features: One row of features per image.
        block_ends: The end column of each block of `features`.
        digests: The content hash of each image.
        model_labels: What the user's model predicts, or None where it abstains or there is none.
    """

    errors: list[UnreadableError]
    features: FloatArray
    block_ends: Sequence[int]
    digests: list[bytes]
    model_labels: Sequence[Labels | None]


class FeatureExtractor(ABC):
    """A source of features.

    Attributes:
        preprocessor: Decodes the images, for their thumbnails too.
    """

    preprocessor: Preprocessor

    @abstractmethod
    def extract_batch(self, samples: Sequence[Sample]) -> ExtractedBatch:
        """Return the features of `samples`."""

    def find_duplicates(self, samples: Sequence[Sample]) -> IndexArray:
        """Return a group ID for each readable sample, which its copies share."""
        decoded = decode_samples(samples, self.preprocessor)
        if len(decoded.samples) < 2:
            return np.arange(len(decoded.samples))
        # A mirrored or rotated copy may belong to another class, so those are not matched.
        matchers = [FingerprintMatcher(decoded.fingerprints)]
        return find_duplicates(decoded.digests, matchers, [0] * len(decoded.samples))


class BackboneExtractor(FeatureExtractor):
    """Uses the backbone and the resolution of `hubel audit`, so both share the cached features.

    Raises:
        UsageError: If `recipe` names a network without pretrained weights.
    """

    def __init__(self, dataset: Dataset, recipe: Recipe) -> None:
        recipe = Recipe.create(recipe, epochs=0, scratch=False)
        self._device_context = DeviceContext.select(recipe.device, recipe.precision)
        max_image_size = MAX_IMAGE_SIZE if recipe.effort == "default" else np.inf
        plan = create_plan(dataset, recipe, self._device_context, max_image_size)
        if plan.is_scratch:
            raise UsageError(
                f"`hubel label` needs pretrained weights, which arch='{plan.architecture}' lacks."
            )
        request = NetworkRequest(plan=plan, recipe=recipe)
        self._network = build_network(dataset.task_type, request, self._device_context).eval()
        self.preprocessor = plan.preprocessor

    @override
    def extract_batch(self, samples: Sequence[Sample]) -> ExtractedBatch:
        decoded = decode_samples(samples, self.preprocessor)
        # Later batches must use the value range that the first 16-bit images have determined.
        self.preprocessor = decoded.preprocessor
        count, block_ends = len(decoded.samples), self._network.head.block_ends
        features = np.empty((0, block_ends[-1]), np.float32)
        if count:
            store, _ = extract_frozen_features(self._network, decoded, self._device_context)
            features = store[range(count)]
        return ExtractedBatch(
            decoded.skipped, features, block_ends, decoded.digests, [None] * count
        )


class ModelExtractor(FeatureExtractor):
    """Takes the embeddings and the predictions of `model` from one forward pass."""

    def __init__(self, model: Model) -> None:
        self._predictor = model.predictor
        self.preprocessor = model.card.preprocessing

    @override
    def extract_batch(self, samples: Sequence[Sample]) -> ExtractedBatch:
        outcomes = list(self._predictor.infer_all(sample.source for sample in samples))
        errors = [outcome for outcome in outcomes if isinstance(outcome, UnreadableError)]
        results = [outcome for outcome in outcomes if not isinstance(outcome, UnreadableError)]
        predictions = [self._predictor.decode(result, PredictOptions()) for result in results]
        features = np.array([result.embedding for result in results], np.float32)
        return ExtractedBatch(
            errors,
            features,
            block_ends=features.shape[1:],
            digests=[result.digest for result in results],
            # An image that is out of distribution may well belong to a class that the model lacks.
            model_labels=[
                None if entry.unfamiliar or entry.label is None else tuple(entry.labels)
                for entry in predictions
            ],
        )
