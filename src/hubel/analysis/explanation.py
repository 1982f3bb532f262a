"""`hubel explain`: a prediction's saliency map, activations and nearest training samples."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hubel.analysis.saliency import InputSaliency
from hubel.core.capabilities import Capability
from hubel.core.categorical import CategoricalTask
from hubel.core.input_source import InputLike, InputSource
from hubel.core.modality import SpatialModality
from hubel.core.preprocessor import Preprocessor
from hubel.core.rendering import SaliencySummary
from hubel.core.task import TokenSaliency
from hubel.core.types import Array, FloatArray, PixelArray
from hubel.data.decoding import decode_samples
from hubel.errors import UnreadableError, UsageError
from hubel.inference.engines.base import EMBEDDINGS
from hubel.inference.engines.pytorch import require_torch_engine
from hubel.inference.features import extract_frozen_features
from hubel.inference.model import Model, Prediction
from hubel.nn.backbones.timm_vit import crop_to_patch_grid, find_patch_grid
from hubel.nn.hooks import trace_stages
from hubel.nn.network import Network
from hubel.storage.split_manifest import locate_samples
from hubel.utils.images import find_salient_box, find_salient_tile
from hubel.utils.logging import logger

MAX_CHANNEL_COUNT = 8
NEIGHBOR_COUNT = 6
# Neighbors are searched among this many training samples, taken from the most probable classes.
# Each tile counts as a sample.
MAX_CANDIDATE_COUNT = 300


class LayerActivation(NamedTuple):
    """A stage's output `shape`, and the `feature_maps` of its highest-variance channels."""

    name: str
    shape: tuple[int, ...]
    feature_maps: FloatArray


class Neighbor(NamedTuple):
    """A training sample, and the cosine `similarity` of its embedding to the input's."""

    path: str
    label: str
    similarity: float
    array: Array


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """The result of `hubel.explain`.

    Attributes:
        prediction: The model's prediction.
        label: The label that is explained.
        confidence: The probability of `label`.
        summary: The most salient part of the input.
        source: The input.
        preprocessor: The model's preprocessor.
        array: The network's input, without any crop.
        saliency: The saliency of the first two axes of `array`, in 0..1. For an anomaly detector it
            has one value per patch.
        image: The upright image at its own resolution, or None for other modalities.
        token_saliency: A map for each predicted character or word, if the task emits tokens.
        layers: For an image classifier, the last activation at each resolution.
        nearest: The most similar training samples, if their files are still available.
    """

    prediction: Prediction
    label: str
    confidence: float
    summary: SaliencySummary
    source: InputSource = field(repr=False)
    preprocessor: Preprocessor = field(repr=False)
    array: Array = field(repr=False)
    saliency: FloatArray = field(repr=False)
    image: PixelArray | None = field(repr=False)
    token_saliency: list[TokenSaliency] = field(repr=False)
    layers: list[LayerActivation] = field(repr=False)
    nearest: list[Neighbor] = field(repr=False)

    @property
    def box(self) -> tuple[int, ...] | None:
        """The left, top, right and bottom of an image's most salient region, in its own pixels."""
        return tuple(self.summary.json_fields.get("box", ())) or None

    def to_json(self) -> dict[str, Any]:
        """Return the object that `hubel explain --json` prints."""
        fields = self.prediction.to_json()
        fields["explained"] = {"label": self.label, "confidence": self.confidence}
        fields |= self.summary.json_fields
        if self.token_saliency and self.image is not None:
            height, width, _ = self.image.shape
            fields["parts"] = [
                {"text": token, "box": tuple(find_salient_box(saliency, width, height))}
                for token, saliency in self.token_saliency
            ]
        fields["layers"] = [
            {"name": layer.name, "shape": list(layer.shape)} for layer in self.layers
        ]
        fields["nearest"] = [
            {"path": neighbor.path, "label": neighbor.label, "similarity": neighbor.similarity}
            for neighbor in self.nearest
        ]
        return fields


def explain_prediction(model: Model, value: InputLike, label: str | None = None) -> Explanation:
    """Explain why `model` gives a label to one input.

    Args:
        model: A model with a PyTorch network.
        value: One input of the kind that `Model.predict` takes.
        label: The class to explain. The default is the predicted one.

    Returns:
        The explanation.

    Raises:
        UsageError: If `value` holds several inputs, or the model cannot explain `label`.
        UnreadableError: If `value` cannot be read.
    """
    card = model.card
    card.require_capability(Capability.EXPLANATION)
    require_torch_engine(model.engine)
    if label:
        card.require_capability(Capability.CLASS_EXPLANATION)
    source = _get_single_source(model, value)
    [prediction] = model.predictor.predict_batch([source])
    if prediction.error:
        raise UnreadableError(source.name, prediction.error)

    preprocessor, modality = card.preprocessing, card.modality
    array = np.array(preprocessor.read_uncropped_array(source))
    computer = InputSaliency(model, array)
    token_saliency = card.task.compute_token_saliency(prediction.probabilities, computer)
    if prediction.heat_map is not None:
        label, confidence = prediction.labels[0], prediction.confidence
        saliency = prediction.heat_map
    elif token_saliency is None:
        output_index, label, confidence = _select_output(model, prediction, label)
        [saliency] = computer.compute_output_saliency([output_index])
    else:
        label, confidence = prediction.top[0]
        blank = np.zeros(array.shape[:2], np.float32)
        saliency = np.max([blank, *(token.saliency for token in token_saliency)], axis=0)
    image = None
    if isinstance(modality, SpatialModality):
        image = modality.read_original_image(source, preprocessor)
    has_layers = image is not None and not token_saliency and prediction.heat_map is None
    return Explanation(
        prediction=prediction,
        label=label,
        confidence=confidence,
        summary=modality.create_renderer(preprocessor).summarize_saliency(source, array, saliency),
        source=source,
        preprocessor=preprocessor,
        array=array,
        saliency=saliency,
        image=image,
        token_saliency=token_saliency or [],
        layers=_compute_activations(model, array, saliency) if has_layers else [],
        nearest=_find_neighbors(model, array, prediction),
    )


def _get_single_source(model: Model, value: InputLike) -> InputSource:
    sources = model.expand_inputs(value if isinstance(value, str) else [value])
    source = next(sources)
    if isinstance(source, UnreadableError):
        raise source
    if next(sources, None):
        noun = model.card.modality.noun
        raise UsageError(f"Expected one {noun}, but {source.name} holds several.")
    return source


def _select_output(
    model: Model, prediction: Prediction, label: str | None
) -> tuple[int, str, float]:
    """Return the index, the name and the confidence of the output to explain."""
    task = model.card.task
    if not isinstance(task, CategoricalTask):
        return int(prediction.probabilities.argmax()), prediction.label or "", prediction.confidence
    [[index]] = task.get_class_indices([[label or prediction.top[0].label]])
    return index, task.class_names[index], float(prediction.probabilities[index])


def _compute_activations(
    model: Model, pixels: PixelArray, saliency: FloatArray
) -> list[LayerActivation]:
    """Return the activations for `pixels`, or for their most salient tile."""
    if model.card.network and (grid := model.card.network.tile_grid):
        height, width, _ = pixels.shape
        *_, tile = find_salient_tile(saliency, grid, width, height)
        pixels = pixels[tile.top : tile.bottom, tile.left : tile.right]
    engine = require_torch_engine(model.engine)
    network, context = engine.source_network, engine.device_context
    body = network.body
    assert isinstance(body, nn.Module)
    x = network.normalization(context.create_input(pixels[None].copy()))
    patch_grid = find_patch_grid(body, x)
    # A later stage replaces an earlier one of the same resolution.
    outputs_by_size: dict[torch.Size, tuple[str, Tensor]] = {}
    with torch.no_grad(), context.enforce_precision():
        for number, stage in enumerate(trace_stages(body, x), 1):
            x = body.get_submodule(stage.name)(x)
            output = crop_to_patch_grid(x[0], patch_grid).clone()
            outputs_by_size[output.shape[1:]] = f"step {number}", output
    activations = []
    for name, output in outputs_by_size.values():
        variances = output.flatten(1).var(1, correction=0)
        channels = variances.argsort(descending=True)[:MAX_CHANNEL_COUNT]
        activations.append(
            LayerActivation(name, tuple(output.shape), output[channels].cpu().numpy())
        )
    return activations


def _find_neighbors(model: Model, array: Array, prediction: Prediction) -> list[Neighbor]:
    engine = require_torch_engine(model.engine)
    network, card = engine.source_network, model.card
    if not isinstance(network, Network):
        return []
    [output] = card.task.decode_predictions(prediction.probabilities[None], card.task.output_count)
    probabilities = dict(output.top)
    samples = [
        sample for sample, record in locate_samples(model.path, card) if record.is_trained_on
    ]
    samples.sort(
        key=lambda sample: -max((probabilities.get(label, 0) for label in sample.labels), default=0)
    )
    tile_count = math.prod(network.config.tile_grid or ())
    candidate_count = max(MAX_CANDIDATE_COUNT // tile_count, NEIGHBOR_COUNT)
    decoded = decode_samples(samples[:candidate_count], card.preprocessing)
    if not decoded.samples:
        logger.info("The training samples are not available, so no nearest neighbors are shown.")
        return []

    features, _ = extract_frozen_features(network, decoded, engine.device_context)
    columns = network.head.embedding_slice
    center, scale = network.head.center[columns].cpu(), network.head.scale[columns].cpu()
    query = torch.from_numpy(engine.run_batch(array[None])[EMBEDDINGS][:, columns])
    candidates = torch.from_numpy(features.copy_columns(columns)[range(len(features))])
    similarities = functional.cosine_similarity(
        (query - center) * scale, (candidates - center) * scale
    )
    return [
        Neighbor(
            path=decoded.samples[index].source.name,
            label="; ".join(decoded.samples[index].labels),
            similarity=float(similarities[index]),
            array=decoded.arrays[[index]][0],
        )
        for index in similarities.argsort(descending=True)[:NEIGHBOR_COUNT].tolist()
    ]
