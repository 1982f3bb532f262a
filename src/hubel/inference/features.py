"""Feature extraction: a frozen backbone processes each distinct input once, through the cache."""

import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from hubel import ranks
from hubel.core.preprocessor import Preprocessor, batch_by_length
from hubel.core.types import FloatArray, IndexArray
from hubel.data.array_store import ArrayStore, has_disk_space, require_disk_space
from hubel.data.cache import CacheNamespace, ContentCache
from hubel.data.decoding import DecodedData
from hubel.errors import TrainingError
from hubel.inference.engines.base import ACTIVATIONS, FEATURES, InferenceEngine
from hubel.inference.engines.pytorch import FeatureEngine
from hubel.nn.heads import EMBEDDING_MAP_COUNT
from hubel.nn.network import Network
from hubel.runtime.device import DeviceContext
from hubel.storage.format_v1 import compute_weights_digest, encode_weights
from hubel.utils.progress import track_progress
from hubel.utils.threads import map_parallel

# Larger activations of one sample are recomputed in each epoch rather than stored.
MAX_ACTIVATION_BYTES = 2**19
# As `NetworkInputs.start_stage`: the inputs are pooled features, which go straight to the head.
POOLED_FEATURES = -1
# Increment this when the same weights and inputs give different features.
_FEATURES_VERSION = 4

# For each output name, the bytes of one row by the digest of its input.
_BatchRows = dict[str, dict[bytes, bytes]]


@dataclass(frozen=True)
class NetworkInputs:
    """Decoded arrays, or the activations that enter backbone stage `start_stage`."""

    store: ArrayStore
    start_stage: int = 0


class StageInput(NamedTuple):
    """A backbone stage's index, and the channels-last shape of its input for one sample."""

    stage: int
    shape: tuple[int, ...]


def find_first_trainable_stage(
    network: Network,
    trainable_fraction: float,
    input_shape: tuple[int, ...],
    device_context: DeviceContext,
    *,
    is_start_stage: bool = False,
) -> StageInput:
    """Return the stage from which `trainable_fraction` of the computation remains.

    With `is_start_stage`, the stage may be an earlier one, because all feature maps of the head
    must be computable from its input.
    """
    if trainable_fraction >= 1:
        return StageInput(0, input_shape)
    inputs = network.normalization(
        device_context.create_input(np.zeros((1, *input_shape), np.uint8))
    )
    backbone = network.backbone
    if not is_start_stage:
        backbone = backbone.with_out_indices(backbone.out_indices[:EMBEDDING_MAP_COUNT])
    stage, (channels, *size) = backbone.find_first_trainable_stage(inputs, trainable_fraction)
    return StageInput(stage, (*size, channels))


def extract_frozen_features(
    network: Network,
    decoded: DecodedData,
    device_context: DeviceContext,
    *,
    trainable_fraction: float | None = None,
    read_cache: bool = True,
) -> tuple[ArrayStore, NetworkInputs]:
    """Compute or look up the pooled features of every sample. This is a collective.

    Args:
        network: A network in evaluation mode, on the device.
        decoded: The samples.
        device_context: The device and the precision.
        trainable_fraction: If fine-tuning may follow, the part of the backbone that it trains.
        read_cache: Whether to use cached features. New ones are cached in either case.

    Returns:
        The features, and the inputs for fine-tuning: the activations of the last frozen stage if
        they are worth storing, and otherwise the decoded arrays.

    Raises:
        TrainingError: If a feature is NaN or infinite.
    """
    arrays, cache = decoded.arrays, ContentCache(read_cache)
    stores = {FEATURES: _create_feature_store(network, len(arrays))}
    require_disk_space(stores[FEATURES])
    stage, shape = find_first_trainable_stage(
        network, trainable_fraction or 1, arrays.shape, device_context, is_start_stage=True
    )
    activations = ArrayStore(len(arrays), shape, np.float16)
    has_one_view = len(network.config.test_time_transforms) == 1
    is_worth_storing = stage > 0 and has_one_view and activations.row_bytes <= MAX_ACTIVATION_BYTES
    # The color histogram is computed from the pixels, which the activations do not hold.
    is_worth_storing &= not network.config.pools_colors
    training_inputs = NetworkInputs(arrays)
    required_bytes = len(arrays) * stores[FEATURES].row_bytes
    if is_worth_storing and has_disk_space(activations, cache):
        training_inputs = NetworkInputs(activations, stage)
        stores[ACTIVATIONS] = activations
        required_bytes += len(arrays) * (arrays.row_bytes + activations.row_bytes)

    engine = FeatureEngine(network, device_context, activation_stage=training_inputs.start_stage)
    layers = network.normalization, network.backbone, *network.head.get_pooling_layers()
    weights = encode_weights(nn.Sequential(*layers))
    settings = (
        f"{_FEATURES_VERSION}{compute_weights_digest(weights)}{engine.cache_key}"
        f"{network.config.model_dump_json()}{decoded.preprocessor.model_dump_json()}"
    )
    titles = {FEATURES: "features", ACTIVATIONS: f"activations at stage {stage}"}
    namespaces = {
        name: cache.create_namespace(
            f"{titles[name]}, {network.config.architecture}", settings, required_bytes
        )
        for name in stores
    }
    with closing(cache):
        extractor = _FeatureExtractor(engine, arrays, stores, namespaces)
        extractor.fill_stores(decoded, np.arange(len(arrays)), network)
    return stores[FEATURES], training_inputs


def extract_features(
    network: Network,
    inputs: NetworkInputs,
    decoded: DecodedData,
    device_context: DeviceContext,
    indices: IndexArray,
) -> ArrayStore:
    """Compute pooled features with a network that was just trained. This is a collective.

    Args:
        network: A network in evaluation mode, on the device.
        inputs: What the network was trained from, with one row per sample of `decoded`.
        decoded: The samples.
        device_context: The device and the precision.
        indices: The samples to process.

    Returns:
        A store with one row per sample, in which only the rows at `indices` are filled.

    Raises:
        TrainingError: If a feature is NaN or infinite.
    """
    features = _create_feature_store(network, len(inputs.store))
    require_disk_space(features.select_rows(indices))
    engine = FeatureEngine(network, device_context, start_stage=inputs.start_stage)
    extractor = _FeatureExtractor(engine, inputs.store, {FEATURES: features}, {})
    extractor.fill_stores(decoded, indices, network)
    return features


def compute_logits_from_cache(
    network: Network, decoded: DecodedData, device_context: DeviceContext
) -> FloatArray:
    """Return every sample's logits. If the backbone was frozen, its features are cached already."""
    features, _ = extract_frozen_features(network, decoded, device_context)
    with torch.no_grad():
        logits = [
            network.head(device_context.transfer(chunk)).cpu()
            for chunk in features.iterate_chunks()
        ]
    return torch.cat(logits).numpy()


def measure_seconds_per_input(
    network: Network, preprocessor: Preprocessor, device_context: DeviceContext
) -> float:
    """Time the feature extraction of one small batch, and return the seconds per input."""
    engine = FeatureEngine(network, device_context)
    max_count = 4 if device_context.is_cpu else 64
    count = min(engine.get_batch_size(preprocessor.input_cost), max_count)
    batch = np.ones((count, *preprocessor.shape), preprocessor.dtype)
    engine.run_batch(batch)  # The first call optimizes the network and selects the kernels.
    start_time = time.monotonic()
    engine.run_batch(batch)
    return (time.monotonic() - start_time) / count


def _create_feature_store(network: Network, row_count: int) -> ArrayStore:
    return ArrayStore(row_count, (network.head.block_ends[-1],), np.float32)


@dataclass(frozen=True)
class _FeatureExtractor:
    """Writes an engine's outputs into `stores`, computing only the rows that the cache lacks.

    Rounding depends on the other inputs in a batch. Batches are therefore fixed and cached whole,
    so that a resumed run computes the same ones.
    """

    engine: InferenceEngine
    inputs: ArrayStore
    stores: Mapping[str, ArrayStore]
    namespaces: Mapping[str, CacheNamespace]

    def fill_stores(self, decoded: DecodedData, indices: IndexArray, network: Network) -> None:
        indices_by_digest: dict[bytes, list[int]] = {}
        for index in indices.tolist():
            indices_by_digest.setdefault(decoded.digests[index], []).append(index)
        digests = list(indices_by_digest)
        lengths = decoded.arrays.lengths[[first for first, *_ in indices_by_digest.values()]]
        input_cost = decoded.preprocessor.input_cost * len(network.config.test_time_transforms)
        batch_size = ranks.broadcast_value(self.engine.get_batch_size(input_cost))
        typical_length = decoded.preprocessor.shape[0]
        batches = [
            [digests[position] for position in batch]
            for batch in batch_by_length(lengths.tolist(), batch_size, typical_length)
        ]

        process_batch = partial(self._process_batch, indices_by_digest)
        row_bytes = sum(store.row_bytes for store in self.stores.values())
        results = ranks.map_distributed(
            partial(map_parallel, self.engine, process_batch, deterministic=True),
            batches,
            max(map(len, batches), default=1) * row_bytes,
        )
        with track_progress("Extracting features", len(digests)) as advance:
            for batch_rows in results:
                for name, store in self.stores.items():
                    for digest, row in batch_rows[name].items():
                        store.write_row(indices_by_digest[digest], row)
                advance(len(batch_rows[FEATURES]))

    def _process_batch(
        self, indices_by_digest: Mapping[bytes, list[int]], digests: Sequence[bytes]
    ) -> _BatchRows:
        batch_rows: _BatchRows = {name: {} for name in self.stores}
        for name, namespace in self.namespaces.items():
            batch_rows[name] = {digest: row for digest in digests if (row := namespace.get(digest))}
        missing_digests = [
            digest for digest in digests if any(digest not in rows for rows in batch_rows.values())
        ]
        if not missing_digests:
            return batch_rows
        indices = [indices_by_digest[digest][0] for digest in missing_digests]
        outputs = self.engine.run_batch(self.inputs[indices])
        if not np.isfinite(outputs[FEATURES]).all():
            raise TrainingError(
                "The network's features are not finite, so its weights may be corrupt or may "
                "overflow. Pass another --arch, or --precision float32."
            )
        for name, rows in batch_rows.items():
            new_rows = dict(
                zip(missing_digests, map(np.ndarray.tobytes, outputs[name]), strict=True)
            )
            if name in self.namespaces:
                self.namespaces[name].put(new_rows.items())
            rows.update(new_rows)
        return batch_rows
