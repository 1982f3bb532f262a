"""`hubel.train`."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hubel import ranks
from hubel.api.arguments import check_outside_data, is_torch_module, load_training_dataset
from hubel.api.load import load
from hubel.config.recipe import CUSTOM_MODULE_ARCH, SELF_SUPERVISED_ARCHS, Recipe
from hubel.core.capabilities import Capability, has_capability
from hubel.core.dataset import Dataset
from hubel.data.loading import DataSource
from hubel.errors import UsageError
from hubel.inference.model import Model
from hubel.storage.directory import REPORT_FILE, save_model
from hubel.storage.held_out import write_held_out_predictions
from hubel.storage.split_manifest import write_split_manifest
from hubel.training.context import Deadline, RunContext
from hubel.training.loop.callbacks import Callback, TensorBoardLogger
from hubel.training.manifest import check_finished_run, check_unfinished_run, compute_run_checksums
from hubel.training.run_directory import (
    RunDirectory,
    has_finished_run,
    lock_run_directory,
    read_unfinished_recipe,
)
from hubel.utils.extras import require_extra
from hubel.utils.logging import logger
from hubel.utils.paths import PathArgument
from hubel.utils.process import isolate_call

if TYPE_CHECKING:
    from torch import nn

    from hubel.training.pipeline import TrainingResult

TENSORBOARD_DIRECTORY_NAME = "tensorboard"


@isolate_call
def train(
    data: DataSource,
    out: PathArgument | None = None,
    *,
    valid: DataSource | None = None,
    unlabelled: DataSource | None = None,
    recipe: Recipe | str | Path | None = None,
    resume: bool = False,
    overwrite: bool = False,
    callbacks: Sequence[Callback] = (),
    **fields: Any,
) -> Model:
    """Train a model, and score it on a validation split. Under torchrun, the ranks share the work.

    Args:
        data: A directory, an archive, a table, shards, a DataFrame, a map-style torch dataset,
            a Hugging Face dataset, `(inputs, labels)`, or a list of these.
        out: The directory for the model, its report and its checkpoints. With None, nothing is
            saved.
        valid: The validation data. By default, the validation split of `data` or a part of it.
        unlabelled: Additional images for the pretraining of `arch="autoencoder"` or `"dbn"`.
        recipe: A `Recipe`, the path of a TOML file, or the name of a bundled recipe.
        resume: Whether to continue the unfinished run in `out`, or to load its finished model.
        overwrite: Whether an existing model or unfinished run in `out` may be replaced.
        callbacks: Observers of each run of gradient descent, and of the final scores.
        **fields: Fields of `Recipe`, which take precedence over `recipe`. `arch` may also be a
            `torch.nn.Module`, a copy of which is trained.

    Returns:
        The trained model. `Model.scores` holds its validation scores.

    Raises:
        UsageError: If an argument or a recipe field is invalid.
        DataError: If the data cannot be used, or has changed since the run to resume began.
        ModelError: If `out` cannot be written, or pretrained weights cannot be loaded.
        TrainingError: If the loss diverges, or the connection to another rank is lost.
    """
    module = None
    if is_torch_module(fields.get("arch")):
        module = fields["arch"]
        fields["arch"] = CUSTOM_MODULE_ARCH
    recipe = Recipe.create(recipe, **fields)
    path = None if out is None else Path(out).expanduser()
    if resume and path is None:
        raise UsageError("resume=True requires `out`, the directory of the run to resume.")
    _check_callbacks(callbacks)

    with ranks.together(), ExitStack() as stack:
        resume = resume or (ranks.was_restarted() and path is not None)
        saved_recipe = None
        if resume and path:
            saved_recipe = ranks.run_on_rank_zero(partial(read_unfinished_recipe, path, recipe))
        recipe = saved_recipe or recipe
        deadline = Deadline(recipe.time)
        _check_arguments(recipe, module, path, has_unlabeled_data=unlabelled is not None)

        directory = RunDirectory()
        if path:
            check_outside_data(path, data, valid, unlabelled)
            may_be_finished = resume and not (saved_recipe or overwrite)
            if may_be_finished and ranks.run_on_rank_zero(partial(has_finished_run, path, recipe)):
                dataset = load_training_dataset(data, valid, recipe, unlabelled)
                return _load_finished_model(path, dataset, recipe)
            lock = lock_run_directory(path, recipe, resume=bool(saved_recipe), overwrite=overwrite)
            directory = ranks.run_on_rank_zero(partial(stack.enter_context, lock))
            if recipe.tensorboard:
                callbacks = [*callbacks, TensorBoardLogger(path / TENSORBOARD_DIRECTORY_NAME)]

        dataset = load_training_dataset(data, valid, recipe, unlabelled)
        if module is not None:
            _check_custom_network(dataset)
        ranks.run_on_rank_zero(partial(check_unfinished_run, directory, dataset))

        # This imports torch, so it follows every check that does not need it.
        from hubel.training.pipeline import train_model

        context = RunContext(deadline=deadline, directory=directory, callbacks=callbacks)
        result = train_model(dataset, recipe, context, module=module)
        if path:
            checksums = ranks.run_on_rank_zero(partial(compute_run_checksums, directory))
            result.model.card = result.model.card.with_data_checksums(checksums)
            ranks.run_on_rank_zero(partial(_save_result, path, result))
            result.model.path = path
        return result.model


def _check_callbacks(callbacks: object) -> None:
    if not isinstance(callbacks, Sequence) or not all(
        isinstance(callback, Callback) for callback in callbacks
    ):
        raise UsageError(f"callbacks={callbacks!r} must be a list of `hubel.Callback` instances.")


def _check_arguments(
    recipe: Recipe, module: "nn.Module | None", path: Path | None, *, has_unlabeled_data: bool
) -> None:
    if recipe.arch == CUSTOM_MODULE_ARCH and module is None:
        raise UsageError(
            f"arch='{CUSTOM_MODULE_ARCH}' stands for your own `torch.nn.Module`. "
            "Pass that module as `arch` to `hubel.train`."
        )
    if recipe.tensorboard:
        require_extra("tensorboard", "tensorboard")
        if path is None:
            raise UsageError("tensorboard=True requires `out`, because the logs are saved there.")
    has_pretraining = recipe.arch in SELF_SUPERVISED_ARCHS and recipe.pretraining_epochs != 0
    if has_unlabeled_data and not has_pretraining:
        raise UsageError("--unlabelled is only for the pretraining of --arch autoencoder or dbn.")


def _check_custom_network(dataset: Dataset) -> None:
    if not has_capability(Capability.CUSTOM_NETWORK, dataset.task_type, dataset.modality):
        raise UsageError(
            "A `torch.nn.Module` as `arch` can only be trained to classify images, but the data "
            f"has task={dataset.task_name} and medium={dataset.modality_name}. Remove `arch`."
        )


def _load_finished_model(path: Path, dataset: Dataset, recipe: Recipe) -> Model:
    ranks.run_on_rank_zero(partial(check_finished_run, path, dataset))
    logger.info(f"The run in {path} has already finished.")
    # The model is sent to the other ranks, which must not all use rank 0's GPU.
    device = recipe.device if ranks.get_world_size() == 1 else "cpu"
    return ranks.run_on_rank_zero(partial(load, path, device))


def _save_result(path: Path, result: "TrainingResult") -> None:
    model = result.model
    save_model(path, model.card, model.engine.get_weights())
    write_split_manifest(path, result.split_records)
    if model.held_out:
        write_held_out_predictions(path, model.held_out)
    if model.card.recipe.report:
        from hubel.reporting.pages.training import write_training_report

        write_training_report(path / REPORT_FILE, result)
