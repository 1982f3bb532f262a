"""Measure how much one CPU-bound process slows Hubel down.

With fair scheduling on two cores, work that uses both cannot slow down by less than 1.5x.
"""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from common import (
    HUBEL,
    create_parser,
    create_temporary_directory,
    measure_commands,
    print_header,
    print_row,
)

TRAIN_FLAGS = {
    "linear-probe": ["--effort", "fast"],
    "fine-tuning": ["--size", "96", "--epochs", "1"],
    "scratch": ["--scratch", "--effort", "fast"],
}


def measure_modes(dataset: Path, modes: Sequence[str]) -> dict[str, float]:
    """Return the seconds of each training mode, and of `predict` with the fine-tuned model."""
    seconds = {}
    with create_temporary_directory() as directory:
        model = directory / "model"
        for index, mode in enumerate(modes):
            flags = [*TRAIN_FLAGS[mode], "--out", model, "--overwrite", "--json"]
            run = measure_commands(
                [*HUBEL, "train", dataset, *flags], cache_directory=directory / f"cache-{index}"
            )
            seconds[f"train, {mode}"] = run.seconds
            if mode == "fine-tuning":
                command = [*HUBEL, "predict", model, dataset, "--out", directory / "labels.csv"]
                seconds["predict"] = measure_commands(command).seconds
    return seconds


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("dataset", type=Path, help="has class directories")
    parser.add_argument("--only", nargs="+", choices=TRAIN_FLAGS, default=list(TRAIN_FLAGS))
    arguments = parser.parse_args()
    idle_seconds = measure_modes(arguments.dataset, arguments.only)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy_process:
        try:
            busy_seconds = measure_modes(arguments.dataset, arguments.only)
        finally:
            busy_process.kill()
    print_header("Command", "Idle machine", "With one busy process", "Slowdown")
    for name, seconds in idle_seconds.items():
        slowdown = busy_seconds[name] / seconds
        print_row(name, f"{seconds:.0f} s", f"{busy_seconds[name]:.0f} s", f"{slowdown:.2f}x")


if __name__ == "__main__":
    main()
