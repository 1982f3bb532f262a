"""Measure tiling on mosaics of magnetic tiles, of which at most one cell is defective.

SOURCE is the magnetic tile dataset in the MVTec layout. All exposures of one physical tile are in
either the training mosaics or the test mosaics, as in prepare_magnetic_tile.py.

  accuracy   Train on mosaics of 6 x 4 cells and 3000 x 1800 pixels, and score the test mosaics.
  scaling    Train with --tile on mosaics of growing size and number, for time and peak memory.
  photos     Enlarge the class directories in SOURCE to 12 megapixels, and train with and without
             --tile 0, for the cost of the automatic test on ordinary photos.

Any other flags are passed to `hubel train`.
"""

import json
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from common import (
    HUBEL,
    Measurement,
    create_parser,
    create_temporary_directory,
    measure_commands,
    print_header,
    print_row,
)
from PIL import Image
from prepare_magnetic_tile import NORMAL_CLASS, select_split
from sklearn.metrics import roc_auc_score

DEFECTIVE_CLASS = "defective"
CELL_SIZE = 500, 450
GRID = 6, 4
TILE_SIZE = 475
# The columns and rows of cells, and the number of mosaics.
SCALING_RUNS = [((3, 2), 16), ((6, 4), 16), ((12, 8), 16), ((6, 4), 64)]
PHOTO_SIZE = 4000, 3000


def write_mosaics(
    directory: Path, arguments: Namespace, split: str, count: int, grid: tuple[int, int] = GRID
) -> Path:
    """Write `count` mosaics from the images of `split` to `directory`, half of them defective."""
    paths = [
        path for path in sorted(arguments.source.glob("t*/*/*.jpg")) if select_split(path) == split
    ]
    normal_paths = [path for path in paths if path.parent.name == NORMAL_CLASS]
    defect_paths = [
        path
        for path in paths
        if path not in normal_paths
        and path.parent.name in (arguments.defects or [path.parent.name])
    ]
    rng = np.random.default_rng([arguments.mosaic_seed, split == "test"])
    defect_order = rng.permutation(len(defect_paths))
    (columns, rows), (cell_width, cell_height) = grid, CELL_SIZE
    for index in range(count):
        cells = [normal_paths[i] for i in rng.choice(len(normal_paths), columns * rows, False)]
        name = f"{NORMAL_CLASS}/{index}.jpg"
        if index % 2:
            defect_path = defect_paths[defect_order[index // 2 % len(defect_paths)]]
            cells[rng.integers(len(cells))] = defect_path
            name = f"{DEFECTIVE_CLASS}/{index}-{defect_path.parent.name}.jpg"
        mosaic = Image.new("L", (columns * cell_width, rows * cell_height))
        for cell_index, path in enumerate(cells):
            row, column = divmod(cell_index, columns)
            with Image.open(path) as cell:
                mosaic.paste(cell.resize(CELL_SIZE), (column * cell_width, row * cell_height))
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        mosaic.save(directory / name, quality=92)
    return directory


def measure_training(data: Path, model: Path, flags: Sequence[object]) -> Measurement:
    """Run `hubel train` with an empty cache."""
    with create_temporary_directory() as cache_directory:
        command = [*HUBEL, "train", data, "--out", model, "--overwrite", "--json", *flags]
        return measure_commands(command, cache_directory=cache_directory)


def measure_accuracy(root: Path, arguments: Namespace, flags: list[str]) -> None:
    """Print the test AUROC, overall and for each kind of defect against all good mosaics."""
    train_data = write_mosaics(root / "train", arguments, "train", arguments.count)
    test_data = write_mosaics(root / "test", arguments, "test", arguments.test_count)
    training = measure_training(train_data, root / "model", flags)
    prediction = measure_commands([*HUBEL, "predict", root / "model", test_data, "--json"])
    records = list(map(json.loads, prediction.stdout.splitlines()))
    kinds = np.array([Path(record["path"]).stem.partition("-")[2] for record in records])
    scores = np.array(
        [
            next(top["confidence"] for top in record["top"] if top["label"] == DEFECTIVE_CLASS)
            for record in records
        ]
    )
    print_header("Selected", "Train, s", "Train, GB", "Predict, s", "Predict, GB")
    print_row(
        training.result["training"]["method"],
        *(f"{training.seconds:.0f}", f"{training.peak_gigabytes:.2f}"),
        *(f"{prediction.seconds:.0f}", f"{prediction.peak_gigabytes:.2f}"),
    )
    print()
    print_header("Defect", "Defective mosaics", "AUROC")
    for selection in [set(kinds) - {""}, *({kind} for kind in sorted(set(kinds) - {""}))]:
        is_scored = np.isin(kinds, ["", *selection])
        is_defective = kinds[is_scored] != ""
        auroc = roc_auc_score(is_defective, scores[is_scored])
        print_row(", ".join(sorted(selection)), is_defective.sum(), f"{auroc:.3f}")


def measure_scaling(root: Path, arguments: Namespace, flags: list[str]) -> None:
    """Print the time and the peak memory of training, by the pixels in the dataset."""
    print_header("Mosaics", "Pixels", "Megapixels in all", "Train, s", "Train, GB")
    for index, ((columns, rows), count) in enumerate(SCALING_RUNS):
        data = write_mosaics(root / str(index), arguments, "train", count, (columns, rows))
        training = measure_training(data, root / "model", ["--tile", TILE_SIZE, *flags])
        width, height = columns * CELL_SIZE[0], rows * CELL_SIZE[1]
        print_row(
            *(count, f"{width} x {height}", f"{count * width * height / 1e6:.0f}"),
            *(f"{training.seconds:.0f}", f"{training.peak_gigabytes:.2f}"),
        )


def measure_photos(root: Path, arguments: Namespace, flags: list[str]) -> None:
    """Print the training time on large photos, with the automatic test and without it."""
    paths = sorted(arguments.source.glob("*/*.jpg"))
    for path in paths[:: max(len(paths) // arguments.count, 1)]:
        output_path = root / "photos" / path.relative_to(arguments.source)
        output_path.parent.mkdir(parents=True, exist_ok=True)
        with Image.open(path) as image:
            image.resize(PHOTO_SIZE, Image.Resampling.BILINEAR).save(output_path, quality=90)
    print_header("Flags", "Candidates", "Train, s")
    for tile_flags in [["--tile", "0"], []] * 2:
        training = measure_training(root / "photos", root / "model", [*tile_flags, *flags])
        candidates = ", ".join(training.result["training"]["validation_errors"])
        print_row(" ".join(tile_flags) or "default", candidates, f"{training.seconds:.1f}")


def main() -> None:
    benchmarks = {
        "accuracy": measure_accuracy,
        "scaling": measure_scaling,
        "photos": measure_photos,
    }
    parser = create_parser(__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("source", type=Path, metavar="SOURCE")
    parser.add_argument("--count", type=int, default=128, help="the number of training images")
    parser.add_argument("--test-count", type=int, default=80, help="the number of test mosaics")
    parser.add_argument("--defects", nargs="+", help="the kinds of defect; by default all five")
    parser.add_argument("--mosaic-seed", type=int, default=0)
    arguments, flags = parser.parse_known_args()
    with create_temporary_directory() as root:
        benchmarks[arguments.benchmark](root, arguments, flags)


if __name__ == "__main__":
    main()
