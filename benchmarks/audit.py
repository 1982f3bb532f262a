"""Corrupt 5% of the labels of each dataset, and compare `hubel audit` with cleanlab on them.

Precision is the fraction of corrupted labels among as many top suspects as there are corruptions.
"""

import random
import shutil
from pathlib import Path

from common import (
    HUBEL,
    Measurement,
    create_parser,
    create_temporary_directory,
    measure_commands,
    measure_peer,
    print_header,
    print_row,
)


def copy_with_label_noise(dataset: Path, output_directory: Path) -> set[int]:
    """Copy each file to `CLASS/INDEX.SUFFIX`, and return the indices that got a wrong class."""
    rng = random.Random(0)
    paths = sorted(dataset.glob("*/*"))
    class_names = sorted({path.parent.name for path in paths})
    corrupted_indices = set(rng.sample(range(len(paths)), len(paths) // 20))
    for index, path in enumerate(paths):
        label = path.parent.name
        if index in corrupted_indices:
            label = rng.choice([name for name in class_names if name != label])
        (output_directory / label).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, output_directory / label / f"{index}{path.suffix}")
    return corrupted_indices


def print_audit(dataset: Path, tool: str, run: Measurement, corrupted_indices: set[int]) -> None:
    top_suspects = run.result["suspect_labels"][: len(corrupted_indices)]
    suspect_indices = {int(Path(suspect["path"]).stem) for suspect in top_suspects}
    precision = len(suspect_indices & corrupted_indices) / len(corrupted_indices)
    print_row(dataset, tool, f"{precision:.1%}", f"{run.seconds:.0f}")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("datasets", type=Path, nargs="+", help="each has class directories")
    arguments = parser.parse_args()
    print_header("Dataset", "Tool", "Precision", "Seconds")
    for dataset in arguments.datasets:
        with create_temporary_directory() as directory:
            copy = directory / "data"
            corrupted_indices = copy_with_label_noise(dataset, copy)
            command = [*HUBEL, "audit", copy, "--json", "--out", directory / "audit.csv"]
            run = measure_commands(command, cache_directory=directory / "cache")
            print_audit(dataset, "Hubel", run, corrupted_indices)
            run = measure_peer("cleanlab_audit", copy)
            print_audit(dataset, "cleanlab", run, corrupted_indices)


if __name__ == "__main__":
    main()
