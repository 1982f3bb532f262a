"""Whole-process measurement and output formatting, shared by all benchmarks."""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

type Command = Sequence[object]

HUBEL = (sys.executable, "-m", "hubel")
BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
# Every measured process gets these. A peer with its own switch sets that one itself.
NO_TELEMETRY_ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}
MAX_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024


class BenchmarkError(SystemExit):
    """A measurement could not be taken. Unless caught, it exits with its message."""


@dataclass(frozen=True)
class Measurement:
    """The wall-clock time, peak resident memory and standard output of a process."""

    seconds: float
    peak_gigabytes: float
    stdout: bytes

    @property
    def result(self) -> Any:
        """The last line of `stdout`, parsed as JSON."""
        return json.loads(self.stdout.splitlines()[-1])


def measure_commands(
    *commands: Command,
    cache_directory: Path | None = None,
    environment: Mapping[str, str] | None = None,
) -> Measurement:
    """Run `commands` in sequence.

    Args:
        *commands: Argument lists. Each argument is converted with `str`.
        cache_directory: The value of `HUBEL_CACHE`. A new directory gives a cold cache.
        environment: Additional environment variables.

    Returns:
        The total time, the highest peak memory, and the output of the last command.

    Raises:
        BenchmarkError: If a command exits with a nonzero status.
    """
    variables = {**os.environ, **NO_TELEMETRY_ENVIRONMENT, **(environment or {})}
    if cache_directory:
        variables["HUBEL_CACHE"] = str(cache_directory)
    peak_bytes = 0
    start_time = time.perf_counter()
    for command in commands:
        arguments = [str(argument) for argument in command]
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, env=variables) as process:
            assert process.stdout is not None
            try:
                stdout = process.stdout.read()
                # Unlike `Popen.wait`, `wait4` returns the resource usage of this one child.
                _, status, usage = os.wait4(process.pid, 0)
            except BaseException:
                process.kill()
                raise
        if exit_code := os.waitstatus_to_exitcode(status):
            raise BenchmarkError(f"Exit code {exit_code} from: {shlex.join(arguments)}")
        peak_bytes = max(peak_bytes, usage.ru_maxrss * MAX_RSS_UNIT_BYTES)
    return Measurement(time.perf_counter() - start_time, peak_bytes / 1e9, stdout)


def measure_peer(name: str, *arguments: object) -> Measurement:
    """Run `peers/NAME.py`. Any user data in `arguments` must come from `copy_data`."""
    script = BENCHMARK_DIRECTORY / "peers" / f"{name}.py"
    return measure_commands([sys.executable, script, *arguments])


def measure_training_loop(
    dataset: Path, options: dict[str, object], environment: dict[str, str] | None = None
) -> Measurement:
    """Run `training_loop.py` with an empty cache. `options` are passed to `hubel.train`."""
    script = BENCHMARK_DIRECTORY / "training_loop.py"
    with create_temporary_directory() as cache_directory:
        return measure_commands(
            [sys.executable, script, dataset, json.dumps(options)],
            cache_directory=cache_directory,
            environment=environment,
        )


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield an empty directory, and delete it afterward."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


@contextmanager
def copy_data(directory: Path) -> Iterator[Path]:
    """Yield a temporary copy of `directory`, because a peer may modify the files that it reads."""
    with create_temporary_directory() as parent:
        yield shutil.copytree(directory, parent / "data", copy_function=shutil.copyfile)


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser that keeps the line breaks of `description`.

    Abbreviations are off, so that flags meant for `hubel train` never match a script's own.
    """
    return argparse.ArgumentParser(
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def print_row(*cells: object) -> None:
    """Print one row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*column_names: str) -> None:
    """Print the header of a Markdown table."""
    print_row(*column_names)
    print("|---" * len(column_names) + "|", flush=True)
