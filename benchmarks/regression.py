"""Score regression on a test table, and compare its training time with that of classification.

The dataset has `train.csv` and `test.csv`, with a column of images and a column of values. The
classifier is trained on the same images, with the quartile of the value as the class.
"""

import csv
from pathlib import Path

import numpy as np
from common import (
    HUBEL,
    create_parser,
    create_temporary_directory,
    measure_commands,
    print_header,
    print_row,
)


def write_quartile_table(source: Path, destination: Path) -> None:
    with source.open(newline="") as file:
        _, *rows = csv.reader(file)
    values = [float(value) for _, value in rows]
    quartiles = np.digitize(values, np.quantile(values, [0.25, 0.5, 0.75]))
    with destination.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "label"])
        for (path, _), quartile in zip(rows, quartiles, strict=True):
            writer.writerow([(source.parent / path).absolute(), f"q{quartile}"])


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("dataset", type=Path, help="the directory with both tables")
    parser.add_argument("--effort", default="default", help="passed to `hubel train`")
    arguments = parser.parse_args()
    with create_temporary_directory() as directory:
        tables = {"regression": arguments.dataset / "train.csv", "label": directory / "label.csv"}
        write_quartile_table(tables["regression"], tables["label"])
        print_header("Task", "Training seconds")
        for task_name, table in tables.items():
            flags = "--out", directory / task_name, "--effort", arguments.effort, "--json"
            cache_directory = directory / f"{task_name}-cache"
            run = measure_commands(
                [*HUBEL, "train", table, *flags], cache_directory=cache_directory
            )
            print_row(task_name, f"{run.seconds:.1f}")
        test_table = arguments.dataset / "test.csv"
        command = [*HUBEL, "evaluate", directory / "regression", test_table, "--json"]
        scores = measure_commands(command, cache_directory=directory / "cache").result
    keys = "mae", "baseline_mae", "rmse", "r2", "spearman", "interval_coverage", "interval_width"
    print()
    print_header(*keys)
    print_row(*(f"{scores[key]:.3f}" for key in keys))


if __name__ == "__main__":
    main()
