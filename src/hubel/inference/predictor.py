"""`Predictor`: decoding, batching and postprocessing, in NumPy and over any engine."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from hubel import ranks
from hubel.core.anomaly import AnomalyScoringTask
from hubel.core.input_source import InputSource, compute_digest
from hubel.core.modality import require_spatial
from hubel.core.preprocessor import Preprocessor, batch_by_length, pad_and_stack
from hubel.core.task import ScoredLabel, Task
from hubel.core.types import Array, BoolArray, FloatArray
from hubel.errors import UnreadableError, UsageError
from hubel.inference.engines.base import EMBEDDINGS, LOGITS, OOD_SCORES, InferenceEngine
from hubel.utils.images import Box, find_salient_box
from hubel.utils.threads import map_parallel

# An input, or the error that occurred while it was listed.
SourceOrError = InputSource | UnreadableError

_NON_FINITE_OUTPUT = "the model's output is NaN or infinite, so its weights may be corrupt"
# An estimate of the size of one `InferenceResult`, which bounds each exchange between ranks.
_RESULT_BYTES = 2**15


@dataclass(frozen=True)
class Prediction:
    """The prediction for one input. If `error` is set, only `path` is set beside it.

    Attributes:
        path: The input's name, or `#index` for an input in memory.
        label: The `labels` as one string, or None if the model abstains.
        labels: The predicted labels. It is empty if the model abstains.
        confidence: The calibrated probability that the whole prediction is correct.
        unfamiliar: Whether the input is out of distribution.
        top: The most probable alternatives, as `(label, confidence)`, best first.
        probabilities: For a classifier, the probability of each of `Model.classes`.
        error: Why the input could not be read.
        text: The input, if it is a string.
        time: For a frame of a video, its time in seconds.
        json_fields: The task's own additions to `to_json`.
        heat_map: For an anomaly detector, a value in 0..1 for each patch of the image.
    """

    path: str
    label: str | None = None
    labels: list[str] = field(default_factory=list)
    confidence: float = 0.0
    unfamiliar: bool = False
    top: list[ScoredLabel] = field(default_factory=list)
    probabilities: FloatArray = field(
        default_factory=lambda: np.empty(0), repr=False, compare=False
    )
    error: str | None = None
    text: str | None = None
    time: float | None = None
    json_fields: Mapping[str, Any] = field(default_factory=dict, repr=False)
    heat_map: FloatArray | None = field(default=None, repr=False, compare=False)

    @property
    def score(self) -> float | None:
        """For an anomaly detector, the score. That of a typical normal image is 1."""
        return self.json_fields.get("score")

    @property
    def box(self) -> Box | None:
        """For an anomaly detector, the most anomalous region, in pixels of the original image."""
        return Box(*self.json_fields["box"]) if "box" in self.json_fields else None

    @property
    def value(self) -> float | None:
        """The number that a regression model predicts, or None for any other model."""
        return self.json_fields.get("value")

    @property
    def interval(self) -> list[float] | None:
        """The bounds that contain the true value of 90% of new inputs, for a regression model."""
        return self.json_fields.get("interval")

    def to_json(self) -> dict[str, Any]:
        """Return the object that `hubel predict --json` prints."""
        if self.error:
            return {"path": self.path, "error": self.error}
        optional_fields = {"time": self.time, "text": self.text}
        return {
            "path": self.path,
            **{key: value for key, value in optional_fields.items() if value is not None},
            "label": self.label,
            "labels": self.labels,
            "confidence": self.confidence,
            "unfamiliar": self.unfamiliar,
            "top": [{"label": label, "confidence": confidence} for label, confidence in self.top],
            **self.json_fields,
        }


@dataclass(frozen=True)
class PredictOptions:
    """The number of alternatives to list, and the confidence below which the model abstains."""

    top_k: int = 5
    min_confidence: float = 0

    def __post_init__(self) -> None:
        if self.top_k < 1:
            raise UsageError(f"top={self.top_k} is invalid. Expected at least 1.")
        if not 0 <= self.min_confidence <= 1:
            raise UsageError(f"min_confidence={self.min_confidence} is invalid. Expected 0..1.")


class InferenceResult(NamedTuple):
    """The network's outputs for one input, before the task decodes them."""

    name: str
    digest: bytes
    # Empty unless `Predictor.computes_fingerprints` is set.
    fingerprint: bytes
    # The result of `Task.activate_logits`.
    prediction: FloatArray
    is_out_of_distribution: bool
    embedding: FloatArray
    text: str | None
    timestamp: float | None
    # The width and height of the original image, if the task locates regions in it.
    image_size: tuple[int, int] | None = None


class _DecodedInput(NamedTuple):
    position: int
    source: InputSource
    array: Array
    digest: bytes
    image_size: tuple[int, int] | None


@dataclass(frozen=True)
class Predictor:
    """Turns inputs into predictions. An unreadable input gives an error in its position.

    Attributes:
        preprocessor: Decodes an input to an array.
        engine: Turns a batch of arrays into logits.
        task: Turns logits into labels.
        view_count: The number of test-time transforms, each of which costs a forward pass.
        computes_fingerprints: Whether each result gets the fingerprint of its input.
    """

    preprocessor: Preprocessor
    engine: InferenceEngine
    task: Task
    view_count: int = 1
    computes_fingerprints: bool = False

    @property
    def batch_size(self) -> int:
        """The number of inputs of typical size that should run together."""
        return self.engine.get_batch_size(self.preprocessor.input_cost * self.view_count)

    def predict_batch(
        self, sources: Sequence[SourceOrError], options: PredictOptions | None = None
    ) -> list[Prediction]:
        """Predict `sources` as one batch in the calling thread."""
        options = options or PredictOptions()
        return [self.decode(result, options) for result in self.infer_batch(sources)]

    def infer_all(
        self, sources: Iterable[SourceOrError]
    ) -> Iterator[InferenceResult | UnreadableError]:
        """Yield results in order, using all workers. This is a collective across ranks."""
        batch_size = ranks.broadcast_value(self.batch_size)
        for results in ranks.map_distributed(
            partial(map_parallel, self.engine, self.infer_batch),
            batched(sources, batch_size),
            batch_size * _RESULT_BYTES,
            lambda batch: [os.path.split(source.name)[1] for source in batch],
        ):
            yield from results

    def infer_batch(
        self, sources: Sequence[SourceOrError]
    ) -> list[InferenceResult | UnreadableError]:
        """Decode and run `sources` in the calling thread, grouping inputs of similar length."""
        results: dict[int, InferenceResult | UnreadableError] = {}
        inputs = []
        for position, source in enumerate(sources):
            try:
                inputs.append(self._decode_input(position, source))
            except UnreadableError as error:
                # A new error has no traceback, whose frames would keep the content in memory.
                results[position] = UnreadableError(error.name, error.reason)
        lengths = [len(decoded.array) for decoded in inputs]
        for indices in batch_by_length(lengths, len(sources), self.preprocessor.shape[0]):
            results |= self._run_inputs([inputs[index] for index in indices])
        return [results[position] for position in range(len(sources))]

    def decode(
        self, result: InferenceResult | UnreadableError, options: PredictOptions
    ) -> Prediction:
        """Apply the task's decision rule to `result`."""
        if isinstance(result, UnreadableError):
            return Prediction(result.name, error=result.reason)
        [decoded] = self.task.decode_predictions(result.prediction[None], options.top_k)
        is_confident = decoded.confidence >= options.min_confidence and not decoded.abstains
        json_fields, heat_map = dict(decoded.json_fields), None
        if isinstance(self.task, AnomalyScoringTask) and result.image_size:
            heat_map = self.task.compute_heat_map(result.prediction)
            json_fields["box"] = list(find_salient_box(heat_map, *result.image_size))
        return Prediction(
            path=result.name,
            label="; ".join(decoded.labels) if is_confident else None,
            labels=decoded.labels if is_confident else [],
            confidence=decoded.confidence,
            unfamiliar=result.is_out_of_distribution,
            top=decoded.top,
            probabilities=result.prediction,
            text=result.text,
            time=result.timestamp,
            json_fields=json_fields,
            heat_map=heat_map,
        )

    def _decode_input(self, position: int, source: SourceOrError) -> _DecodedInput:
        if isinstance(source, UnreadableError):
            raise source
        content = source.load_content(self.preprocessor.streams_files)
        array = self.preprocessor(source.name, content)
        image_size = None
        if isinstance(self.task, AnomalyScoringTask):
            modality = require_spatial(self.preprocessor.modality, self.task.name)
            image_size = modality.read_image_size(source.name, content)
        return _DecodedInput(position, source, array, compute_digest(content), image_size)

    def _run_inputs(
        self, inputs: Sequence[_DecodedInput]
    ) -> dict[int, InferenceResult | UnreadableError]:
        outputs = self.engine.run_batch(pad_and_stack([decoded.array for decoded in inputs]))
        with np.errstate(invalid="ignore"):  # Reported below, for each input.
            predictions = self.task.activate_logits(outputs[LOGITS])
        is_finite = _find_finite_rows(outputs[LOGITS], predictions, outputs[EMBEDDINGS])
        results: dict[int, InferenceResult | UnreadableError] = {}
        for row, (position, source, array, digest, image_size) in enumerate(inputs):
            if not is_finite[row]:
                results[position] = UnreadableError(source.name, _NON_FINITE_OUTPUT)
                continue
            results[position] = InferenceResult(
                name=source.name,
                digest=digest,
                fingerprint=(
                    self.preprocessor.compute_fingerprint(array)
                    if self.computes_fingerprints
                    else b""
                ),
                prediction=predictions[row],
                # Negated, so that a NaN score counts as out of distribution.
                is_out_of_distribution=not outputs[OOD_SCORES][row] <= 0,
                embedding=outputs[EMBEDDINGS][row],
                text=source.text,
                timestamp=source.timestamp,
                image_size=image_size,
            )
        return results


def _find_finite_rows(logits: Array, predictions: Array, embeddings: Array) -> BoolArray:
    # Sequence outputs (ndim > 2) use -inf for impossible candidates, so only their probabilities
    # are checked. A sigmoid would hide an infinite logit of a linear head.
    arrays = [predictions, embeddings, logits] if logits.ndim == 2 else [predictions, embeddings]
    masks = [np.isfinite(array).reshape(len(array), -1).all(1) for array in arrays]
    return np.asarray(np.all(masks, axis=0))
