"""The `.unfinished` directory, where a run keeps the state that `--resume` needs.

Only rank 0 has to see the directory, so call everything here through `ranks.run_on_rank_zero`.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import filelock

from hubel.config.recipe import Recipe
from hubel.errors import DataError, HubelError, ModelError, UsageError
from hubel.storage.directory import check_writable, has_model, read_card
from hubel.utils.files import write_atomically

RUN_DIRECTORY_NAME = ".unfinished"
CHECKPOINT_PATTERN = "*.pt"
# Increment this when the name or the content of any file in the directory changes.
RUN_FORMAT_VERSION = "2"
_VERSION_FILE = "version"
_RECIPE_FILE = "recipe.json"
_LOCK_FILE = "lock"
# The recipe fields that may change when a run is resumed.
_MUTABLE_FIELDS = {"time", "device", "report", "tensorboard"}


class DataChangedError(DataError):
    """The data differs from that of the run to resume. The run's state is kept."""


@dataclass(frozen=True)
class RunDirectory:
    """The files of an unfinished run. With `path=None`, it is empty and discards writes."""

    path: Path | None = None

    def get_file_path(self, file_name: str) -> Path | None:
        """Return the path of `file_name`, or None if nothing is saved."""
        return self.path / file_name if self.path else None

    def has_files(self, pattern: str) -> bool:
        """Return whether any file matches the glob `pattern`."""
        return bool(self.path and any(self.path.glob(pattern)))

    def read_text(self, file_name: str) -> str | None:
        """Return the content of `file_name`, or None if it does not exist."""
        path = self.get_file_path(file_name)
        return path.read_text("utf-8") if path and path.is_file() else None

    def write_text(self, file_name: str, text: str) -> None:
        """Atomically replace the content of `file_name`."""
        if self.path:
            with write_atomically(self.path / file_name, "utf-8") as file:
                file.write(text)


def read_unfinished_recipe(output_directory: Path, requested: Recipe) -> Recipe | None:
    """Return the recipe to resume with, or None if `output_directory` has no unfinished run.

    Raises:
        ModelError: If the run was saved in another format.
        UsageError: If `requested` conflicts with the recipe of the run.
    """
    directory = RunDirectory(output_directory / RUN_DIRECTORY_NAME)
    text = directory.read_text(_RECIPE_FILE)
    if text is None:
        return None
    # The first format had no version file.
    version = directory.read_text(_VERSION_FILE) or "1"
    if version != RUN_FORMAT_VERSION:
        raise ModelError(
            f"The unfinished run in {output_directory} was started by another version of Hubel "
            f"(run format {version}, expected {RUN_FORMAT_VERSION}). Resume it with that version, "
            "or start again with --overwrite in place of --resume."
        )
    saved = Recipe.model_validate_json(text)
    if conflicts := _find_conflicts(saved, requested):
        raise UsageError(
            f"The run in {output_directory} began with {', '.join(conflicts)}. Resume it with the "
            "same options, or start again with --overwrite in place of --resume."
        )
    return Recipe.create(saved, **requested.model_dump(include=_MUTABLE_FIELDS, exclude_unset=True))


def has_finished_run(output_directory: Path, requested: Recipe) -> bool:
    """Return whether `output_directory` has a model that was trained as `requested`."""
    if not has_model(output_directory):
        return False
    saved = read_card(output_directory).recipe
    return not all(
        _find_conflicts(saved, recipe) for recipe in (requested, requested.redact_paths())
    )


def _find_conflicts(saved: Recipe, requested: Recipe) -> list[str]:
    return [
        f"{name} = {getattr(saved, name)}"
        for name in sorted(requested.model_fields_set - _MUTABLE_FIELDS)
        if getattr(saved, name) != getattr(requested, name)
    ]


@contextmanager
def lock_run_directory(
    output_directory: Path, recipe: Recipe, *, resume: bool, overwrite: bool
) -> Iterator[RunDirectory]:
    """Reserve `output_directory` for one run.

    The run's state is deleted when it succeeds, or fails with nothing worth resuming.

    Args:
        output_directory: The model directory.
        recipe: The recipe to record.
        resume: Whether to keep the state of an unfinished run.
        overwrite: Whether an existing model or unfinished run may be replaced.

    Raises:
        ModelError: If the directory is in use, or replacing its content requires `overwrite`.
    """
    path = output_directory / RUN_DIRECTORY_NAME
    directory = RunDirectory(path)
    is_new = not output_directory.exists()
    if not resume:
        check_writable(output_directory, overwrite)
        if directory.has_files(CHECKPOINT_PATTERN) and not overwrite:
            raise ModelError(
                f"{output_directory} contains an unfinished run. Use --resume to continue it, or "
                "--overwrite to start again."
            )
    path.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path / _LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise ModelError(
            f"Another run is writing to {output_directory}. Choose another directory with --out."
        ) from error
    should_delete = False
    try:
        stale_files = [] if resume else [file for file in path.iterdir() if file.name != _LOCK_FILE]
        for file in {*stale_files, *output_directory.glob(".*.partial")}:
            file.unlink()
        directory.write_text(_VERSION_FILE, RUN_FORMAT_VERSION)
        directory.write_text(_RECIPE_FILE, recipe.model_dump_json(include=recipe.model_fields_set))
        yield directory
        should_delete = True
    except DataChangedError:
        raise
    except HubelError:
        should_delete = not directory.has_files(CHECKPOINT_PATTERN)
        raise
    finally:
        if should_delete:
            # Deleted under the lock, so that no other process can resume what remains.
            (path / _RECIPE_FILE).unlink()
        lock.release()
        if should_delete:
            shutil.rmtree(path, ignore_errors=True)
            if is_new:
                with suppress(OSError):  # It is not empty if a model was saved.
                    output_directory.rmdir()
