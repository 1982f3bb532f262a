"""Non-neural classifiers: hand-crafted features with a ridge regression head."""

from collections.abc import Sequence
from itertools import batched
from typing import ClassVar, override

import numpy as np
import torch
from torch import Tensor, nn

from hubel.config.hyperparameters import compute_input_size
from hubel.core.dataset import Dataset, Sample
from hubel.core.modality import require_spatial
from hubel.core.task import Calibration, Task
from hubel.core.types import Array, FloatArray, IndexArray, PixelArray
from hubel.data.array_store import ArrayStore, require_disk_space
from hubel.data.decoding import DecodedData, decode_samples
from hubel.inference.engines.base import EMBEDDINGS, LOGITS, OOD_SCORES, InferenceEngine, Outputs
from hubel.inference.model import Model
from hubel.nn.heads import Head
from hubel.runtime.device import DeviceContext
from hubel.storage.card import ModelCard
from hubel.storage.format_v1 import Weights, encode_weights
from hubel.training.context import Deadline
from hubel.training.strategies.ridge import RidgeProblem
from hubel.utils.progress import track_progress
from hubel.utils.threads import map_parallel

# The best ridge penalty varies much more for hand-crafted features than for a backbone's.
PENALTY_FACTORS = (0.003, 0.02, 0.1, 0.4, 1.5, 6)
FIT_IMAGE_COUNT = 400
# A more elongated image would be too thin for a patch.
MAX_ASPECT_RATIO = 3
_BATCH_SIZE = 16


class FeatureExtractor(nn.Module):
    """Maps 8-bit images, as batch x height x width x 3, to feature vectors.

    This base class returns the raw pixels. A subclass stores what it learns in buffers.
    """

    # The input size is the dataset's typical size times `upscale_factor`, within these limits.
    upscale_factor: ClassVar[float] = 1
    min_image_size: ClassVar[int] = 8
    max_image_size: ClassVar[int] = 32

    def fit(self, images: PixelArray, rng: np.random.Generator) -> None:
        """Learn any parameters from `images`, without labels."""

    @override
    def forward(self, images: PixelArray) -> Tensor:
        return torch.from_numpy(images).flatten(1) / 255

    def render_visualizations(self) -> dict[str, FloatArray]:
        """Return what `fit` learned, by title, as tiles x height x width x channels in 0..1."""
        return {}

    def decode_images(self, dataset: Dataset, samples: Sequence[Sample]) -> DecodedData:
        """Decode `samples` of `dataset` at the size that this extractor works on."""
        modality = require_spatial(dataset.modality, "Hand-crafted feature extraction")
        size, aspect_ratio = modality.estimate_image_size(samples)
        height, width = compute_input_size(
            min(max(size * self.upscale_factor, self.min_image_size), self.max_image_size),
            min(max(aspect_ratio, 1 / MAX_ASPECT_RATIO), MAX_ASPECT_RATIO),
            stride=1,
        )
        return decode_samples(samples, modality.create_preprocessor(height, width))


class BaselineEngine(InferenceEngine):
    """Runs an extractor and its head, so that `Model` evaluates them like a network."""

    def __init__(self, extractor: FeatureExtractor, head: Head, context: DeviceContext) -> None:
        self._extractor = extractor
        self._head = head
        self._context = context

    @property
    @override
    def cache_key(self) -> str:
        return type(self._extractor).__name__

    @property
    @override
    def worker_count(self) -> int:
        return self._context.worker_count

    @override
    def configure_threads(self, exclusive: bool) -> None:
        self._context.configure_threads(exclusive)

    @override
    def get_batch_size(self, input_cost: int) -> int:
        return _BATCH_SIZE

    @override
    def run_batch(self, batch: Array) -> Outputs:
        with torch.no_grad():
            features = self._extractor(batch)
            logits = self._head(features)
        return {
            LOGITS: logits.numpy(),
            OOD_SCORES: np.zeros(len(batch)),
            EMBEDDINGS: features.numpy(),
        }

    @override
    def get_weights(self) -> Weights:
        return encode_weights(nn.ModuleList([self._extractor, self._head]))


def fit_baseline(
    extractor: FeatureExtractor, decoded: DecodedData, task: Task, seed: int, deadline: Deadline
) -> Model:
    """Fit `extractor` without labels, and solve a ridge head on its features.

    Args:
        extractor: The extractor, which is fitted in place.
        decoded: The training images, from `FeatureExtractor.decode_images`.
        task: A single-label task with the classes of `decoded`.
        seed: The seed of the sample order and of the extractor.
        deadline: The head is trained on the images whose features are extracted in time.

    Returns:
        An uncalibrated model that runs on the CPU.
    """
    rng = np.random.default_rng(seed)
    context = DeviceContext.select("cpu")
    targets = task.encode_targets([sample.labels for sample in decoded.samples])
    order = rng.permutation(len(targets))
    extractor.fit(decoded.arrays[order[:FIT_IMAGE_COUNT]], rng)

    # Begin with one image of each class, so that the deadline cannot exclude a class.
    _, first_positions = np.unique(targets[order], return_index=True)
    order = np.concatenate([order[first_positions], np.delete(order, first_positions)])
    min_count = 2 * len(first_positions)
    features, count = _extract_features(
        extractor, decoded.arrays, order, min_count, context, deadline
    )

    _, group_ids = np.unique([sample.group_id for sample in decoded.samples], return_inverse=True)
    problem = RidgeProblem(
        features=features,
        block_ends=features.shape,
        task=task,
        targets=targets,
        group_ids=group_ids,
        penalty_factors=PENALTY_FACTORS,
    )
    head = Head(features.shape, 0, task.output_count)
    slope = np.ones(task.output_count, np.float32)
    identity = Calibration(slope, np.zeros_like(slope))
    problem.fit_head(np.sort(order[:count])).copy_weights(head, identity)
    card = ModelCard(task=task, preprocessing=decoded.preprocessor)
    return Model(card, BaselineEngine(extractor, head, context))


def _extract_features(
    extractor: FeatureExtractor,
    images: ArrayStore,
    order: IndexArray,
    min_count: int,
    context: DeviceContext,
    deadline: Deadline,
) -> tuple[ArrayStore, int]:
    """Return the features, and the length of the prefix of `order` that they are filled for."""
    features = ArrayStore(len(images), extractor(images[[0]]).shape[1:], np.float32)
    require_disk_space(features)

    def process_batch(indices: tuple[int, ...]) -> int:
        for index, row in zip(indices, extractor(images[list(indices)]).numpy(), strict=True):
            features.write_row([index], row.tobytes())
        return len(indices)

    count = 0
    head_seconds = deadline.get_remaining_seconds() / 4
    with track_progress("Extracting features", len(order)) as advance:
        for batch_size in map_parallel(
            context, process_batch, batched(order.tolist(), _BATCH_SIZE)
        ):
            count += batch_size
            advance(batch_size)
            if count >= min_count and deadline.get_remaining_seconds() < head_seconds:
                break
    return features, count
