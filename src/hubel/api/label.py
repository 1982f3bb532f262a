"""`hubel.label`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from hubel.api.arguments import check_outside_data
from hubel.api.load import resolve_model
from hubel.config.recipe import Recipe
from hubel.core.dataset import ReadOptions
from hubel.errors import HubelError, UsageError
from hubel.inference.model import Model
from hubel.labeling.source import MULTILABEL_TASK, SINGLE_LABEL_TASK, load_images
from hubel.labeling.store import LabelStore
from hubel.utils.extras import require_extra
from hubel.utils.logging import format_count, logger
from hubel.utils.paths import PathArgument
from hubel.utils.process import isolate_call

if TYPE_CHECKING:
    from hubel.labeling.session import LabelingSession


@isolate_call
def label(
    data: PathArgument,
    out: PathArgument,
    *,
    classes: Sequence[str] = (),
    model: Model | PathArgument | None = None,
    ignore_labels: bool = False,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    open_browser: bool = True,
    recipe: Recipe | str | Path | None = None,
    **fields: Any,
) -> Path:
    """Serve a page for labeling images with active learning, until the process is interrupted.

    Args:
        data: The path of the images, which may be labeled in part or in full. It is never changed.
        out: The CSV file for the labels. An earlier session's file is continued.
        classes: Classes to create. The page can add more.
        model: An image classifier whose predictions are the first suggestions.
        ignore_labels: Whether to ignore the directory names or the labels in `data`.
        host: The address to listen on. Any address other than loopback requires a token.
        port: The TCP port, or 0 for any free one.
        token: The token that the page asks for. By default, `$HUBEL_TOKEN`.
        open_browser: Whether to open the page, if the process has a terminal and a display.
        recipe: A `Recipe`, or the path of a TOML file, for reading `data` and for training.
        **fields: Recipe fields, which take precedence over `recipe`.

    Returns:
        The path of the CSV file, which exists once there has been an edit.

    Raises:
        DataError: If `data` has no images, or `out` is not a table of this command.
        UsageError: If an argument is invalid.
        HubelError: If the `serve` extra is missing, or the port or `out` is in use.
    """
    require_extra("serve", "fastapi", "fastapi_offline", "prometheus_client", "uvicorn")

    from hubel.deploy.server import open_listener, run_app

    if not isinstance(data, str | os.PathLike):
        raise UsageError(f"data has type {type(data).__name__}. Expected a path.")
    path = Path(out).expanduser()
    token = token or os.environ.get("HUBEL_TOKEN") or None
    recipe = Recipe.create(recipe, **fields)
    with (
        open_listener(host, port, token) as listener,
        open_session(data, path, recipe, classes, model, ignore_labels) as session,
    ):
        from hubel.deploy.labeling_app import create_labeling_app

        count = format_count(session.get_status()["image_count"], "image")
        logger.info(f"Labeling {count} into {path}. Press Ctrl-C to stop.")
        with suppress(KeyboardInterrupt):  # Ctrl-C is the normal way to end a session.
            run_app(create_labeling_app(session, token), listener, open_browser=open_browser)
    return path


@contextmanager
def open_session(
    data: PathArgument,
    path: Path,
    recipe: Recipe,
    classes: Sequence[str] = (),
    model: Model | PathArgument | None = None,
    ignore_labels: bool = False,
) -> Iterator["LabelingSession"]:
    """Yield a running session that saves to `path`. The other arguments are those of `label`."""
    if isinstance(classes, str):
        raise UsageError(f"classes={classes!r} is one string. Expected a list of class names.")
    if path.suffix.lower() != ".csv":
        raise UsageError(f"out={path} is invalid. Expected a file name that ends in .csv.")
    check_outside_data(path, data)
    options = ReadOptions.from_recipe(recipe)
    dataset, source_samples = load_images(os.fspath(data), options, ignore_labels)
    with _lock_table(path):
        loaded_model = None if model is None else _load_classifier(model, recipe)
        if loaded_model and loaded_model.card.task.name == MULTILABEL_TASK:
            dataset.task_name = MULTILABEL_TASK
        store = LabelStore(path, dataset, source_samples)
        # A class that an earlier session has renamed or merged must not come back.
        names = [*classes, *(loaded_model.classes if loaded_model else ())]
        new_names = [name for name in names if not store.annotations.find_class(name)]
        store.annotations = store.annotations.add_classes(new_names)

        # These import torch, so they follow every check that does not need it.
        from hubel.labeling.extractors import BackboneExtractor, ModelExtractor
        from hubel.labeling.session import LabelingSession

        extractor = (
            ModelExtractor(loaded_model) if loaded_model else BackboneExtractor(dataset, recipe)
        )
        with LabelingSession(dataset, source_samples, store, extractor, recipe) as session:
            yield session


@contextmanager
def _lock_table(path: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(path.with_name(f".{path.name}.lock"), blocking=False))
        except Timeout as error:
            raise HubelError(
                f"Another `hubel label` is writing to {path}. Use its page, or stop it first."
            ) from error
        yield


def _load_classifier(model: Model | PathArgument, recipe: Recipe) -> Model:
    model = resolve_model(model, recipe.device, recipe.precision)
    task_name, modality_name = model.card.task.name, model.card.modality.name
    if task_name not in (SINGLE_LABEL_TASK, MULTILABEL_TASK) or modality_name != "image":
        raise UsageError(
            f"The model has task={task_name} and medium={modality_name}. "
            "Expected an image classifier."
        )
    return model
