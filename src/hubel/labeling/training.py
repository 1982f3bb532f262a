"""`TrainingJob`: runs `hubel train` in a subprocess, so that labeling can continue meanwhile."""

import json
import re
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any, Literal, TypedDict

from hubel.config.recipe import Recipe
from hubel.storage.directory import REPORT_FILE

# These describe the source, and do not apply to the label table.
_READ_FIELDS = {
    *("path_column", "text_column", "label_column", "group_column"),
    *("encoding", "sheet", "layout"),
}
_PERCENTAGE = re.compile(r"^[^:]+: (\d+)%, .* left$")


class TrainingStatus(TypedDict):
    """The progress of a run. `message` is its last log line, or its scores once it is done."""

    state: Literal["running", "finished", "failed"]
    message: str
    fraction: float | None
    directory: str


class TrainingJob:
    """Starts to train on `table_path` with `recipe`, and saves to `output_directory`.

    Attributes:
        status: The current progress.
        report_path: Where a finished run has its report.
    """

    def __init__(self, table_path: Path, output_directory: Path, recipe: Recipe) -> None:
        self.report_path = output_directory / REPORT_FILE
        self.status = TrainingStatus(
            state="running", message="Starting", fraction=None, directory=str(output_directory)
        )
        self._temporary_directory = tempfile.TemporaryDirectory()
        recipe_path = Path(self._temporary_directory.name, "recipe.toml")
        fields = recipe.model_dump(mode="json", exclude_unset=True, exclude=_READ_FIELDS)
        recipe_path.write_text("\n".join(_format_toml_pairs(fields)), "utf-8")
        # With -P, no module in the working directory can shadow a library.
        command = [sys.executable, "-P", "-X", "utf8", "-m", "hubel", "train", str(table_path)]
        self._process = subprocess.Popen(
            [*command, "--out", str(output_directory), "--recipe", str(recipe_path)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )
        self._thread = threading.Thread(target=self._follow_process)
        self._thread.start()

    def stop(self) -> None:
        """Interrupt the run if it is still going, and wait for its process."""
        self._process.terminate()
        self._thread.join()

    def _follow_process(self) -> None:
        with self._temporary_directory, self._process as process:
            assert process.stderr
            assert process.stdout
            for line in filter(None, map(str.strip, process.stderr)):
                match = _PERCENTAGE.match(line)
                fraction = int(match[1]) / 100 if match else None
                self.status = {**self.status, "message": line, "fraction": fraction}
            # The summary is too short to fill the pipe. Its first paragraph has the scores.
            scores = process.stdout.read().partition("\n\n")[0]
        if process.returncode:
            self.status = {**self.status, "state": "failed"}
        else:
            self.status = {**self.status, "state": "finished", "message": scores}


def _format_toml_pairs(fields: dict[str, Any]) -> list[str]:
    """Return `key = value` for each field. Except for a table, a TOML value is also JSON."""
    return [
        f"{json.dumps(key, ensure_ascii=False)} = "
        + (
            f"{{{', '.join(_format_toml_pairs(value))}}}"
            if isinstance(value, dict)
            else json.dumps(value, ensure_ascii=False)
        )
        for key, value in fields.items()
        if value is not None
    ]
