"""Training one method, and scoring it on the test split."""

import time
from dataclasses import replace
from pathlib import Path

from hubel.analysis.comparison.result import MethodResult
from hubel.analysis.comparison.split import ComparisonSplit
from hubel.classic.baseline import FeatureExtractor, fit_baseline
from hubel.classic.fisher import FisherVectorExtractor
from hubel.classic.sparse import SparseCodingExtractor
from hubel.config.comparison import MethodConfig
from hubel.config.recipe import Recipe
from hubel.core.categorical import require_categorical
from hubel.core.dataset import Dataset
from hubel.core.plan import TrainingPlan
from hubel.errors import DataError, HubelError
from hubel.inference.engines.pytorch import TorchEngine
from hubel.inference.model import Model
from hubel.nn.backbones.timm_cnn import download_timm_weights, is_timm_name
from hubel.nn.backbones.timm_vit import is_vit
from hubel.runtime.device import DeviceContext
from hubel.storage.directory import read_card
from hubel.storage.split_manifest import read_split_manifest
from hubel.training.context import Deadline, RunContext
from hubel.training.pipeline import train_prepared
from hubel.training.planning import create_plan
from hubel.training.preparation import prepare_run
from hubel.training.validation import read_supervised_records
from hubel.utils.extras import require_extra
from hubel.utils.logging import format_duration, logger

# The keys of `config.comparison.METHODS` that use hand-crafted features in place of a network.
EXTRACTORS: dict[str, type[FeatureExtractor]] = {
    "linear": FeatureExtractor,
    "sift-fisher": FisherVectorExtractor,
    "sparse-coding": SparseCodingExtractor,
}


def run_method(method: MethodConfig, split: ComparisonSplit) -> MethodResult:
    """Train and score `method`. A failure is returned as a result with an `error`."""
    logger.info(f"Training {method.name}.")
    run = _run_baseline if method.name in EXTRACTORS else _run_network
    try:
        result = run(method, split)
    except Exception as error:  # No failure of one method may discard the results of the others.
        return report_failure(method.name, error)
    logger.info(
        f"{method.name}: {result.accuracy:.1%} accuracy after {format_duration(result.seconds)}."
    )
    return result


def report_failure(name: str, error: Exception) -> MethodResult:
    """Log that the method `name` raised `error`, and return its result."""
    message = str(error) if isinstance(error, HubelError) else f"{type(error).__name__}: {error}"
    logger.warning(f"{name} failed: {message}")
    return MethodResult(name, error=message)


def score_model(name: str, model: Model, seconds: float, split: ComparisonSplit) -> MethodResult:
    """Score `model`, whose training took `seconds`, on the test samples of `split`."""
    start_time = time.perf_counter()
    evaluation = model.evaluate_dataset(replace(split.test, skipped=[]))
    throughput = len(split.test.samples) / (time.perf_counter() - start_time)
    if evaluation["left_out"]:
        raise DataError("Test images changed during the run. Run it again on unchanging files.")
    engine = model.engine
    # A vision transformer is not a CNN, although it embeds its patches with a convolution.
    has_vit = isinstance(engine, TorchEngine) and any(map(is_vit, engine.source_network.modules()))
    parameters = engine.source_network.parameters() if isinstance(engine, TorchEngine) else ()
    task = require_categorical(evaluation.task, "compare")
    return MethodResult(
        name=name,
        accuracy=evaluation.accuracy,
        top5=evaluation["top5"],
        seconds=seconds,
        pictures_per_second=throughput,
        bytes=sum(array.nbytes for array in engine.get_weights().values()),
        is_convolutional=any(parameter.ndim == 4 for parameter in parameters) and not has_vit,
        is_correct=task.check_predictions(evaluation.predictions, evaluation.targets),
    )


def _run_baseline(method: MethodConfig, split: ComparisonSplit) -> MethodResult:
    extractor, dataset, recipe = EXTRACTORS[method.name](), split.train, method.recipe
    if isinstance(extractor, FisherVectorExtractor):
        require_extra("compare", "cv2")
    decoded = extractor.decode_images(dataset, dataset.get_split("train"), recipe)
    start_time = time.perf_counter()
    task = dataset.task_type.from_samples(decoded.samples, recipe, dataset.name)
    model = fit_baseline(extractor, decoded, task, recipe.seed, Deadline(recipe.time))
    result = score_model(method.name, model, time.perf_counter() - start_time, split)
    return replace(result, visualizations=extractor.render_visualizations())


def _run_network(method: MethodConfig, split: ComparisonSplit) -> MethodResult:
    # `seconds` must not depend on any cache, so it excludes downloading and decoding, and features
    # are always recomputed.
    _download_weights(split.train, method.recipe)
    start_time = time.perf_counter()
    context = RunContext(deadline=Deadline(method.recipe.time))
    prepared = prepare_run(
        split.train, method.recipe, context, module=method.module, read_cache=False
    )
    if leaked := _read_pretraining_digests(prepared.model.plan) & split.test_digests:
        raise DataError(
            f"Its starting model was trained on {len(leaked):,} of the test images. "
            "Pass other images with --test."
        )
    result = train_prepared(prepared, context)
    seconds = time.perf_counter() - start_time - prepared.data.decoded.seconds
    return replace(
        score_model(method.name, result.model, seconds, split),
        recipe=None if method.module else method.recipe,
        validation_accuracy=result.model.scores.get("accuracy", 0.0),
        visualizations=result.visualizations,
    )


def _download_weights(dataset: Dataset, recipe: Recipe) -> None:
    plan = create_plan(dataset, recipe, DeviceContext.select("cpu"))
    is_local = Path(plan.architecture).expanduser().is_file() or plan.source_model_directory
    if plan.is_pretrained and not is_local and is_timm_name(plan.architecture):
        download_timm_weights(plan.architecture)


def _read_pretraining_digests(plan: TrainingPlan) -> set[bytes]:
    """Return the digests of the images that the model which `plan` starts from was trained on."""
    directory = plan.source_model_directory
    if directory and not read_card(directory).task.has_labels:
        return {record.digest for record in read_split_manifest(directory) if record.is_trained_on}
    return {record.digest for record in read_supervised_records(plan)}
