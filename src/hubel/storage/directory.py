"""Reading and writing a model directory."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors.numpy

from hubel.data.discovery import is_ignored_file
from hubel.errors import ModelError
from hubel.storage.card import ModelCard
from hubel.storage.format_v1 import (
    CARD_MARKER,
    Weights,
    compute_weights_digest,
    format_card,
    parse_card,
)
from hubel.utils.files import write_atomically
from hubel.utils.logging import format_list, logger

CARD_FILE = "model.json"
WEIGHTS_FILE = "model.safetensors"
SPLIT_FILE = "split.csv"
REPORT_FILE = "report.html"
HELD_OUT_FILE = "held_out.safetensors"
# The records of the training run, which are not needed to predict.
HISTORY_FILES = (SPLIT_FILE, REPORT_FILE, HELD_OUT_FILE)


def has_model(directory: Path) -> bool:
    """Return whether `directory` contains both a model card and weights."""
    return (directory / CARD_FILE).is_file() and (directory / WEIGHTS_FILE).is_file()


def require_model(directory: Path) -> None:
    """Raise `ModelError` unless `directory` contains a model."""
    if not has_model(directory):
        raise ModelError(
            f"{directory} contains no model. Expected the directory that `hubel train` wrote, with "
            f"{CARD_FILE} and {WEIGHTS_FILE}. If that run was interrupted, finish it with --resume."
        )


def check_writable(directory: Path, overwrite: bool) -> None:
    """Raise `ModelError` if `directory` is not empty, or if `overwrite` would hit other files."""
    if directory.exists() and not directory.is_dir():
        raise ModelError(f"{directory} is a file. Pass a directory as --out.")
    names = sorted(path.name for path in directory.glob("*") if not is_ignored_file(path.name))
    if names and not overwrite:
        content = "a model" if has_model(directory) else format_list(names, 3)
        raise ModelError(
            f"{directory} already contains {content}. Pass another directory as --out, or pass "
            "--overwrite, which replaces a model and keeps other files."
        )
    conflicts = {CARD_FILE, WEIGHTS_FILE, *HISTORY_FILES}.intersection(names)
    if conflicts and not _was_written_by_hubel(directory):
        raise ModelError(
            f"{directory} contains {format_list(sorted(conflicts))} but no Hubel model, and "
            "--overwrite replaces only a model. Pass another directory as --out."
        )


def save_model(
    directory: Path, card: ModelCard, weights: Weights, *, keep_history: bool = False
) -> None:
    """Replace the model in `directory` atomically, and remove the old `HISTORY_FILES`.

    Two files cannot be replaced at once, so the weights file embeds a copy of the card. The new
    model is committed when that file is renamed.

    Args:
        directory: The model directory.
        card: The model card. Its `weights_digest` is set here.
        weights: The tensors by their stored names.
        keep_history: Keep the `HISTORY_FILES` if `directory` contains this same model. A new
            training run has its own split even if its weights are equal.
    """
    card = card.model_copy(update={"weights_digest": compute_weights_digest(weights)})
    is_history_valid = keep_history and _contains_same_model(directory, card)
    _write_model_files(directory, card, weights)
    if is_history_valid:
        return
    stale_names = [name for name in HISTORY_FILES if (directory / name).exists()]
    for name in stale_names:
        (directory / name).unlink(missing_ok=True)
    if keep_history and stale_names:
        logger.warning(
            f"Removed {format_list(stale_names)} of the model that was replaced in {directory}."
        )


def save_derived_model(
    directory: Path, card: ModelCard, weights: Weights, source_directory: Path | None
) -> None:
    """Save a model that shares the training run, and so the history, of `source_directory`."""
    if source_directory and directory.resolve() == source_directory.resolve():
        digest = compute_weights_digest(weights)
        _write_model_files(directory, card.model_copy(update={"weights_digest": digest}), weights)
        return
    save_model(directory, card, weights)
    for name in HISTORY_FILES:
        if source_directory and (source_directory / name).is_file():
            with (
                (source_directory / name).open("rb") as source,
                write_atomically(directory / name) as destination,
            ):
                shutil.copyfileobj(source, destination)


def read_card(directory: Path) -> ModelCard:
    """Read the card of the weights in `directory`: `model.json`, unless it is stale."""
    require_model(directory)
    card = _read_card_file(directory)
    with _open_weights(directory) as file:
        embedded_card = _parse_embedded_card(file, directory)
    return card if card.weights_digest == embedded_card.weights_digest else embedded_card


def read_weights(directory: Path) -> Weights:
    """Read the tensors, and verify them against the digest in the same file's header."""
    with _open_weights(directory) as file:
        expected_digest = _parse_embedded_card(file, directory).weights_digest
        weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    if compute_weights_digest(weights) != expected_digest:
        raise ModelError(
            f"{directory / WEIGHTS_FILE} is corrupt: its tensors do not match weights_digest. "
            "Copy the model again, or retrain it."
        )
    return weights


def _write_model_files(directory: Path, card: ModelCard, weights: Weights) -> None:
    text = format_card(card)
    with write_atomically(directory / CARD_FILE, "utf-8") as card_file:
        card_file.write(text)
        card_file.flush()
        with write_atomically(directory / WEIGHTS_FILE) as weights_file:
            weights_file.write(safetensors.numpy.save(dict(weights), {CARD_FILE: text}))


def _contains_same_model(directory: Path, card: ModelCard) -> bool:
    """Compare `card` with each readable copy of the stored card, so a repair keeps the history."""
    stored_cards = []
    with suppress(ModelError, OSError):
        stored_cards.append(_read_card_file(directory))
    with suppress(ModelError), _open_weights(directory) as file:
        stored_cards.append(_parse_embedded_card(file, directory))
    digests = {stored.weights_digest for stored in stored_cards}
    # Class names can be edited in `model.json`, which takes precedence over the embedded copy.
    return digests == {card.weights_digest} and (
        stored_cards[0].task.output_names == card.task.output_names
    )


def _read_card_file(directory: Path) -> ModelCard:
    return parse_card((directory / CARD_FILE).read_bytes(), directory / CARD_FILE)


def _parse_embedded_card(file: Any, directory: Path) -> ModelCard:
    return parse_card((file.metadata() or {}).get(CARD_FILE, ""), directory / WEIGHTS_FILE)


@contextmanager
def _open_weights(directory: Path) -> Iterator[Any]:
    path = directory / WEIGHTS_FILE
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except safetensors.SafetensorError as error:
        raise ModelError(
            f"{path} is corrupt: {error}. Copy the model again, or retrain it."
        ) from error
    except (TypeError, OSError) as error:
        raise ModelError(f"Cannot read {path}: {error}") from error


def _was_written_by_hubel(directory: Path) -> bool:
    """One recognizable file is enough, so that a corrupt model can be replaced too."""
    card_path = directory / CARD_FILE
    if card_path.is_file() and CARD_MARKER in card_path.read_bytes():
        return True
    with suppress(ModelError), _open_weights(directory) as file:
        return CARD_FILE in (file.metadata() or {})
    return False
