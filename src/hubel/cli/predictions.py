"""The outputs of `hubel predict`: stdout, a CSV or JSON Lines file, and class directories."""

import filecmp
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO

from hubel.cli.output import print_json, print_lines
from hubel.core.categorical import CategoricalTask
from hubel.core.task import Task
from hubel.data.discovery import ABSTAINED_DIRECTORY
from hubel.data.tabular.label_sources import LABEL_SOURCE_COLUMN, SUGGESTION_SOURCE
from hubel.errors import UsageError
from hubel.inference.predictor import Prediction
from hubel.utils.files import format_json, write_atomically, write_csv_rows
from hubel.utils.logging import format_count, logger
from hubel.utils.outputs import OutputWriter
from hubel.utils.paths import find_unused_path, sanitize_file_name
from hubel.utils.progress import track_progress

_CSV_COLUMNS = ("path", "label", "confidence", "unfamiliar", "error")


class _AllInputsFailedError(Exception):
    """Aborts the write, so that the existing output file is kept."""


@dataclass(kw_only=True)
class PredictionWriter:
    """Streams predictions to their outputs. The constructor checks `output_path`.

    Attributes:
        output_path: A `.csv` or `.jsonl` file, or None to print the predictions.
        sort_directory: Where to copy each input file, into a directory per predicted label.
        top_k: The number of alternatives in text and CSV output.
        as_json: Whether to print JSON Lines, even with an `output_path`.
        writer: Protects an existing file at `output_path`.
        prediction_count: The number of predictions so far.
        failure_count: How many of those are errors.
    """

    output_path: Path | None
    sort_directory: Path | None
    top_k: int
    as_json: bool
    writer: OutputWriter
    prediction_count: int = 0
    failure_count: int = 0

    def __post_init__(self) -> None:
        if self.output_path and self.output_path.suffix.lower() not in (".csv", ".jsonl"):
            raise UsageError(
                f"--out {self.output_path} has the wrong suffix. "
                "Expected a name that ends in .csv or .jsonl."
            )
        self.writer.check_paths(self.output_path)

    def write_predictions(
        self, predictions: Iterable[Prediction], task: Task, input_columns: Sequence[str]
    ) -> None:
        """Consume the `predictions` of `task`. A CSV also gets `input_columns`, such as `time`."""
        stream = self._print_and_sort(predictions, task)
        path = self.output_path
        if path is None:
            for _ in stream:
                pass
            return
        with self.writer, suppress(_AllInputsFailedError):
            with self.writer.open_file(path, "utf-8") as file:
                if path.suffix.lower() == ".csv":
                    self._write_csv(file, stream, input_columns, path.parent)
                else:
                    file.writelines(
                        f"{format_json(prediction.to_json())}\n" for prediction in stream
                    )
                has_earlier_result = path.is_file() and path.stat().st_size > 0
                if has_earlier_result and 0 < self.failure_count == self.prediction_count:
                    logger.error(f"Every input failed, so {path} was not replaced.")
                    raise _AllInputsFailedError
            count = format_count(self.prediction_count, "prediction")
            logger.info(f"Wrote {count} to {self.writer.get_destination(path)}.")

    def _print_and_sort(
        self, predictions: Iterable[Prediction], task: Task
    ) -> Iterator[Prediction]:
        uses_stdout = self.as_json or not self.output_path
        with track_progress("Predicting", None, enabled=not uses_stdout) as advance:
            for prediction in predictions:
                self.prediction_count += 1
                advance(1)
                if prediction.error:
                    self.failure_count += 1
                    logger.error(f"{prediction.path}: {prediction.error}")
                elif self.sort_directory:
                    _sort_file(prediction, self.sort_directory)
                if self.as_json:
                    print_json(prediction.to_json())
                elif uses_stdout and not prediction.error:
                    print_lines(self._format_line(prediction, task))
                yield prediction

    def _format_line(self, prediction: Prediction, task: Task) -> str:
        label = "(abstained)" if prediction.label is None else prediction.label or "(none)"
        name = (
            prediction.path if prediction.text is None else " ".join(prediction.text[:200].split())
        )
        cells = [f"{prediction.confidence:6.1%}"] if isinstance(task, CategoricalTask) else []
        cells += [f"{label:<16}", name]
        if prediction.time is not None:
            cells.append(f"at {prediction.time:g} s")
        if uncertainty := task.describe_uncertainty(prediction.json_fields):
            cells.append(f"({uncertainty})")
        if prediction.unfamiliar:
            cells.append("(out of distribution)")
        if self.top_k > 1 and prediction.top:
            alternatives = (f"{top.label} {top.confidence:.1%}" for top in prediction.top)
            cells.append(f"[{', '.join(alternatives)}]")
        return "  ".join(cells)

    def _write_csv(
        self,
        file: IO[str],
        predictions: Iterator[Prediction],
        input_columns: Sequence[str],
        directory: Path,
    ) -> None:
        # The task's own columns are only known from the first prediction that is not an error.
        buffered = []
        task_columns: Iterable[str] = ()
        for prediction in predictions:
            buffered.append(prediction)
            if not prediction.error:
                task_columns = prediction.json_fields
                break
        header = list(_CSV_COLUMNS)
        for rank in range(1, self.top_k + 1):
            header += [f"label_{rank}", f"confidence_{rank}"]
        header += [*input_columns, *task_columns, LABEL_SOURCE_COLUMN]
        # A table's paths start at its own directory, and those of the inputs at the working one.
        needs_absolute_paths = directory.resolve() != Path.cwd().resolve()
        rows = (
            _create_csv_row(prediction, header, needs_absolute_paths)
            for prediction in chain(buffered, predictions)
        )
        write_csv_rows(file, header, rows)


def _create_csv_row(
    prediction: Prediction, header: Sequence[str], needs_absolute_path: bool
) -> list[object]:
    cells = prediction.to_json()
    if needs_absolute_path and prediction.text is None and os.path.lexists(prediction.path):
        cells["path"] = str(Path(prediction.path).absolute())
    if prediction.label is not None:
        cells[LABEL_SOURCE_COLUMN] = SUGGESTION_SOURCE
    if not prediction.error:
        cells["confidence"] = round(prediction.confidence, 6)
    for rank, (label, confidence) in enumerate(prediction.top, 1):
        cells |= {f"label_{rank}": label, f"confidence_{rank}": round(confidence, 6)}
    values = map(cells.get, header)
    return [
        format_json(value) if isinstance(value, list | tuple | dict) else value for value in values
    ]


def _sort_file(prediction: Prediction, directory: Path) -> None:
    """Copy the input to each label's directory, once, and never over a different file."""
    if prediction.text is not None or prediction.time is not None:
        raise UsageError("--sort-into copies whole files, so it cannot sort texts or video frames.")
    source_path = Path(prediction.path)
    for label in prediction.labels or [ABSTAINED_DIRECTORY]:
        destination = find_unused_path(
            directory / sanitize_file_name(label) / source_path.name,
            is_reusable=lambda path: filecmp.cmp(source_path, path, shallow=False),
        )
        if not destination.exists():
            with source_path.open("rb") as source, write_atomically(destination) as copy:
                shutil.copyfileobj(source, copy)
