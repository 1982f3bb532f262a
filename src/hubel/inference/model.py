"""`Model`, the object that `hubel.train` and `hubel.load` return."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hubel.config.recipe import Recipe
from hubel.core.anomaly import AnomalyScoringTask
from hubel.core.capabilities import Capability
from hubel.core.categorical import CategoricalTask
from hubel.core.dataset import Dataset, ReadOptions
from hubel.core.decision_rule import HeldOutPredictions
from hubel.core.preprocessor import FINGERPRINT_BYTES
from hubel.core.types import FloatArray
from hubel.data.array_store import ArrayStore
from hubel.data.duplicates import find_duplicates
from hubel.data.fingerprints import FingerprintMatcher
from hubel.data.inputs import Inputs, expand_inputs
from hubel.data.loading import DataSource, load_held_out_dataset, log_skipped
from hubel.data.readers.layout import AmbiguousLayoutError
from hubel.data.tabular.headers import MissingColumnError
from hubel.errors import DataError, ModelError, NoLabelsError, UnreadableError, UsageError
from hubel.inference.baseline import compare_evaluations
from hubel.inference.engines.base import InferenceEngine
from hubel.inference.evaluation import Evaluation
from hubel.inference.pixel_metrics import add_pixel_auroc
from hubel.inference.predictor import Prediction, PredictOptions, Predictor, SourceOrError
from hubel.storage.card import ModelCard
from hubel.storage.directory import check_writable, save_model
from hubel.storage.overlap import find_overlap
from hubel.storage.split_manifest import read_split_manifest
from hubel.utils.logging import format_count, format_list, logger
from hubel.utils.progress import track_progress

__all__ = ["Model", "Prediction"]


class Model:
    """A trained model. Create one with `hubel.train` or `hubel.load`.

    Attributes:
        card: The task, the preprocessing, the architecture and the training record.
        engine: The runtime that executes the network.
        path: The directory or file that holds the model, if there is one.
        held_out: The predictions that the decision rule was fitted to. A loaded model has None,
            and `hubel.calibrate` reads them from `path`.
    """

    def __init__(
        self,
        card: ModelCard,
        engine: InferenceEngine,
        path: Path | None = None,
        held_out: HeldOutPredictions | None = None,
    ) -> None:
        self.card = card
        self.engine = engine
        self.path = path
        self.held_out = held_out

    def __repr__(self) -> str:
        class_names = f": {format_list(self.classes)}" if self.classes else ""
        return f"<hubel.Model of {self.output_description}{class_names}>"

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of `Prediction.probabilities`."""
        return self.card.task.output_names

    @property
    def scores(self) -> dict[str, Any]:
        """The validation scores that were measured during training, or by `hubel.calibrate`."""
        return self.card.scores

    @property
    def network(self) -> Any:
        """A `torch.nn.Module` that returns calibrated logits. Images go in as RGB in 0..1."""
        return self.engine.network

    @property
    def output_description(self) -> str:
        """The model's outputs in a few words, such as '10 classes'."""
        task = self.card.task
        if isinstance(task, CategoricalTask):
            return format_count(len(task.class_names), task.class_noun)
        if isinstance(task, AnomalyScoringTask):
            return "an anomaly score"
        return format_count(task.output_count, "output")

    @property
    def predictor(self) -> Predictor:
        """The batching and decoding behind `predict`, for callers that schedule batches."""
        network = self.card.network
        view_count = len(network.test_time_transforms) if network else 1
        return Predictor(self.card.preprocessing, self.engine, self.card.task, view_count)

    def predict(
        self,
        inputs: Inputs,
        top: int = 5,
        min_confidence: float = 0,
        every: float = 1,
        *,
        encoding: str | None = None,
        sheet: str | None = None,
    ) -> list[Prediction]:
        """Predict each input.

        Args:
            inputs: One or several paths, directories, globs, PIL images, RGB arrays or texts.
            top: The number of alternatives in `Prediction.top`.
            min_confidence: Below this confidence the model abstains, and `label` is None.
            every: The seconds between the frames that an image model takes from a video.
            encoding: The character encoding of a table of texts. By default it is detected.
            sheet: The worksheet to read from a workbook of texts.

        Returns:
            One prediction per input, in order. That of an unreadable input has an `error`.

        Raises:
            UsageError: If `top`, `min_confidence` or `every` is out of range.
        """
        return list(self.stream(inputs, top, min_confidence, every, encoding=encoding, sheet=sheet))

    def stream(
        self,
        inputs: Inputs,
        top: int = 5,
        min_confidence: float = 0,
        every: float = 1,
        *,
        encoding: str | None = None,
        sheet: str | None = None,
    ) -> Iterator[Prediction]:
        """Like `predict`, one prediction at a time and in bounded memory.

        Args:
            inputs: One or several paths, directories, globs, PIL images, RGB arrays or texts.
            top: The number of alternatives in `Prediction.top`.
            min_confidence: Below this confidence the model abstains, and `label` is None.
            every: The seconds between the frames that an image model takes from a video.
            encoding: The character encoding of a table of texts. By default it is detected.
            sheet: The worksheet to read from a workbook of texts.

        Yields:
            One prediction per input, in order. That of an unreadable input has an `error`.

        Raises:
            UsageError: If `top`, `min_confidence` or `every` is out of range.
        """
        options = PredictOptions(top, min_confidence)
        predictor = self.predictor
        sources = self.expand_inputs(inputs, every, encoding=encoding, sheet=sheet)
        for result in predictor.infer_all(sources):
            yield predictor.decode(result, options)

    def embed(self, inputs: Inputs) -> FloatArray:
        """Compute the pooled backbone features of each input.

        Args:
            inputs: Anything that `predict` takes.

        Returns:
            A float32 array with one row per input.

        Raises:
            UnreadableError: If an input cannot be read.
        """
        embeddings = []
        for result in self.predictor.infer_all(self.expand_inputs(inputs)):
            if isinstance(result, UnreadableError):
                raise result
            embeddings.append(result.embedding)
        return np.array(embeddings, np.float32)

    def evaluate(
        self, data: DataSource, *, baseline: "Model | None" = None, **columns: str | None
    ) -> Evaluation:
        """Score the model on labeled data. Classes are matched by name.

        Args:
            data: Anything that `hubel.train` takes. If it has splits, the test split is used, or
                else the validation split.
            baseline: Another model of the same task, for a paired test in `scores["baseline"]`.
            **columns: A table's `path_column`, `text_column`, `label_column`, `group_column`,
                `encoding` or `sheet`, or a directory's `layout`.

        Returns:
            The scores, and the prediction for each sample.

        Raises:
            DataError: If `data` has no readable labeled sample.
            UsageError: If the model was trained without labels, or `baseline` has another task.
        """
        self.card.require_capability(Capability.EVALUATION)
        if baseline is not None:
            self._check_baseline(baseline)
        dataset = self.load_labeled_dataset(data, **columns)
        evaluation = self.evaluate_dataset(dataset)
        if baseline is not None:
            name = str(baseline.path or "the baseline")
            logger.info(f"Evaluating {name}.")
            baseline_evaluation = baseline.evaluate_dataset(replace(dataset, skipped=[]))
            evaluation.scores["baseline"] = compare_evaluations(
                evaluation, baseline_evaluation, name
            )
        return evaluation

    def _check_baseline(self, baseline: object) -> None:
        if not isinstance(baseline, Model):
            raise UsageError(f"baseline={baseline!r} is invalid. Expected a model from hubel.load.")
        expected, actual = (
            f"task={card.task.name} and medium={card.modality.name}"
            for card in (self.card, baseline.card)
        )
        if actual != expected:
            raise UsageError(f"The baseline has {actual}. Expected the model's {expected}.")

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write `model.json` and `model.safetensors`, which are all that `hubel.load` needs.

        An existing `split.csv` and `report.html` are kept if they describe this same model.

        Args:
            path: The directory to write.
            overwrite: Whether to replace a model in `path`. Other files are kept.

        Raises:
            ModelError: If `path` is in use, or the model is an unmodified timm classifier.
            UsageError: If the model was loaded from an `.onnx` file.
        """
        if self.card.network is None:
            raise ModelError("A pretrained timm classifier cannot be saved. Load it by its name.")
        weights = self.engine.get_weights()
        directory = Path(path).expanduser()
        check_writable(directory, overwrite)
        save_model(directory, self.card, weights, keep_history=True)

    def expand_inputs(
        self,
        inputs: Inputs,
        every: float = 1,
        *,
        encoding: str | None = None,
        sheet: str | None = None,
    ) -> Iterator[SourceOrError]:
        """Yield the individual inputs in `inputs`, taking a video frame `every` few seconds."""
        if not 0.001 <= every < math.inf:
            raise UsageError(f"every={every} is invalid. Expected at least 0.001 seconds.")
        options = ReadOptions(
            text_column=self.card.recipe.text_column, encoding=encoding, sheet=sheet
        )
        return expand_inputs(inputs, self.card.preprocessing, every, options)

    def load_labeled_dataset(self, data: DataSource, **columns: str | None) -> Dataset:
        """Return the test or validation split of `data`, or all of it if it has no splits."""
        recipe, training_recipe = self.card.create_recipe(**columns), self.card.recipe
        # A table like the one that the model was trained on has the same columns.
        training_columns = {
            name: getattr(training_recipe, name)
            for name in ("label_column", "text_column")
            if getattr(recipe, name) is None
        }
        try:
            options = ReadOptions.from_recipe(Recipe.create(recipe, **training_columns))
            return load_held_out_dataset(data, options, ("test", "valid"))
        except MissingColumnError:
            pass
        except (AmbiguousLayoutError, NoLabelsError):
            if recipe.layout or not training_recipe.layout:
                raise
            recipe = Recipe.create(recipe, layout=training_recipe.layout)
        return load_held_out_dataset(data, ReadOptions.from_recipe(recipe), ("test", "valid"))

    def evaluate_dataset(self, dataset: Dataset) -> Evaluation:
        """Score the model on `dataset`, and append unreadable samples to `dataset.skipped`."""
        noun = self.card.modality.noun
        samples, predictions, ood_flags = [], [], []
        digests: list[bytes] = []
        fingerprints = ArrayStore(len(dataset.samples), (FINGERPRINT_BYTES,), np.uint8)
        predictor = replace(self.predictor, computes_fingerprints=True)
        results = predictor.infer_all(sample.source for sample in dataset.samples)
        with track_progress("Evaluating", len(dataset.samples)) as advance:
            for sample, result in zip(dataset.samples, results, strict=True):
                advance(1)
                if isinstance(result, UnreadableError):
                    dataset.skipped.append(result)
                    continue
                samples.append(sample)
                predictions.append(result.prediction)
                ood_flags.append(result.is_out_of_distribution)
                fingerprints.write_row([len(digests)], result.fingerprint)
                digests.append(result.digest)
        log_skipped(dataset.skipped, noun)
        if not samples:
            raise DataError(f"None of the {noun}s in {dataset.name} could be read.")
        fingerprints = fingerprints.select_rows(range(len(digests)))
        overlap_count = self.check_train_overlap(digests, fingerprints)
        labels = [sample.labels for sample in samples]
        duplicate_ids = find_duplicates(digests, [FingerprintMatcher(fingerprints)], labels)
        task = self.card.task
        evaluation = Evaluation.from_predictions(
            task, samples, np.array(predictions), noun, duplicate_ids
        )
        if isinstance(task, AnomalyScoringTask):
            add_pixel_auroc(evaluation, task, dataset.masks, self.card.preprocessing)
        evaluation.scores["unfamiliar"] = float(np.mean(ood_flags))
        evaluation.scores["left_out"] = len(dataset.skipped)
        evaluation.scores["learnt"] = overlap_count
        return evaluation

    def check_train_overlap(self, digests: Sequence[bytes], fingerprints: ArrayStore) -> int:
        """Return how many samples are training samples or copies of them, and warn of any."""
        records = (record for record in read_split_manifest(self.path) if record.is_trained_on)
        overlap_count = int(find_overlap(records, digests, fingerprints).sum())
        if overlap_count:
            logger.warning(
                f"The model was trained on {overlap_count:,} of these {self.card.modality.noun}s, "
                "so its score is too optimistic. Evaluate it on held-out data."
            )
        return overlap_count
