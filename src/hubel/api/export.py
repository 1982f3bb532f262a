"""`hubel.export`."""

from pathlib import Path
from typing import TYPE_CHECKING

from hubel.api.arguments import load_training_dataset
from hubel.api.load import resolve_model
from hubel.config.recipe import Recipe
from hubel.core.capabilities import Capability
from hubel.core.dataset import Sample
from hubel.core.input_source import compute_digest
from hubel.data.loading import DataSource
from hubel.data.readers.layout import AmbiguousLayoutError
from hubel.errors import NoLabelsError, UnreadableError, UsageError
from hubel.inference.engines.base import NO_NETWORK_MESSAGE
from hubel.inference.model import Model
from hubel.storage.split_manifest import locate_samples, read_split_manifest
from hubel.utils.extras import require_extra
from hubel.utils.outputs import OutputWriter
from hubel.utils.paths import PathArgument, derive_sibling_path
from hubel.utils.process import isolate_call

if TYPE_CHECKING:
    from hubel.deploy.onnx.export import ExportResult

_VERIFICATION_SAMPLE_COUNT = 32


@isolate_call
def export(
    model: Model | PathArgument,
    out: PathArgument | None = None,
    *,
    int8: bool = False,
    shrink: bool | str = False,
    data: DataSource | None = None,
    overwrite: bool = False,
) -> "ExportResult":
    """Export a model to one ONNX file, and verify that it gives the same predictions.

    Args:
        model: A model, or anything that `hubel.load` accepts except an `.onnx` file.
        out: The `.onnx` path. By default it is beside the model directory, and named after it.
        int8: Whether to quantize the layers that tolerate it to 8-bit integers.
        shrink: Whether to distill the model into a smaller backbone, or that backbone's name.
        data: The training images for `int8` and `shrink`. By default, those in `split.csv`.
        overwrite: Whether to replace a modified or unrelated file at `out`.

    Returns:
        The file's path and size, the verification result, and the measured speed.

    Raises:
        UsageError: If the model does not support the export, or the training images are missing.
        HubelError: If the `export` extra is missing, or the exported graph predicts differently.
    """
    require_extra("export", "onnx", "onnxruntime", "onnxscript")
    path = Path(out).expanduser() if out else _derive_output_path(model, int8, bool(shrink))
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"The output path {path} must end in .onnx.")
    writer = OutputWriter("export", overwrite=overwrite)
    writer.check_paths(path)
    model = resolve_model(model)
    if not model.engine.has_network:
        raise UsageError(NO_NETWORK_MESSAGE)
    model.card.require_capability(Capability.EXPORT)
    if int8:
        model.card.require_capability(Capability.QUANTIZATION)
    if shrink:
        model.card.require_capability(Capability.DISTILLATION)
    needs_training_data = int8 or shrink
    if data is None:
        samples = _locate_samples(
            model, None if needs_training_data else _VERIFICATION_SAMPLE_COUNT
        )
    else:
        samples = _load_samples(model, data)
    if needs_training_data and not samples:
        raise UsageError(
            "--int8 and --shrink require the training images, which are no longer at the paths in "
            "split.csv. Pass their location with --data."
        )

    from hubel.deploy.onnx.export import export_model

    with writer:
        return export_model(model, path, samples, int8=int8, shrink=shrink, writer=writer)


def _derive_output_path(model: Model | PathArgument, int8: bool, shrink: bool) -> Path:
    directory = (model.path if isinstance(model, Model) else Path(model)) or Path("model")
    suffix = ("-small" if shrink else "") + ("-int8" if int8 else "")
    return derive_sibling_path(directory, f"{suffix}.onnx")


def _locate_samples(model: Model, max_count: int | None) -> list[Sample]:
    return [
        sample._replace(split="valid" if record.split == "valid" else "train")
        for sample, record in locate_samples(model.path, model.card, max_count)
    ]


def _load_samples(model: Model, data: DataSource) -> list[Sample]:
    """Load `data`, and keep the model's validation samples held out even if they have moved."""
    recipe = model.card.create_recipe(
        label_column=model.card.recipe.label_column, text_column=model.card.recipe.text_column
    )
    try:
        dataset = load_training_dataset(data, None, recipe)
    except (AmbiguousLayoutError, NoLabelsError):
        if not (layout := model.card.recipe.layout):
            raise
        dataset = load_training_dataset(data, None, Recipe.create(recipe, layout=layout))
    digests = {row.digest for row in read_split_manifest(model.path) if row.split == "valid"}
    return [
        sample._replace(split="valid") if digests and _has_digest(sample, digests) else sample
        for sample in dataset.samples
    ]


def _has_digest(sample: Sample, digests: set[bytes]) -> bool:
    try:
        return compute_digest(sample.source.load_content()) in digests
    except UnreadableError:
        return False
