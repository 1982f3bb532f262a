"""Measure whether copies of a sample can inflate a score, and whether distinct images are merged.

`copies` gives random labels to distinct originals, and stores several copies of each. The true
accuracy is then 50%, and a model can only exceed it by seeing a copy of a validation sample.
`overlap` evaluates a model on its training images after saving them again, and on unseen images.
`groups` reports the groups in unmodified datasets, and the processor time of finding them.
"""

import csv
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path

import numpy as np
from common import create_parser, create_temporary_directory, print_header, print_row
from PIL import Image, ImageOps

import hubel
from hubel.config.recipe import Recipe
from hubel.core.dataset import ReadOptions
from hubel.data.loading import load_dataset
from hubel.storage.split_manifest import read_split_manifest
from hubel.training.preparation import find_groups, prepare_run

FRAME_OFFSETS = (0, 0), (2, 0), (2, 3), (5, 3)
IMAGE_COPIERS: dict[str, Callable[[Image.Image], list[Image.Image]]] = {
    "mirrored and rotated": lambda image: [
        *(image, ImageOps.mirror(image)),
        *(image.rotate(angle, expand=True) for angle in (90, 180)),
    ],
    "tilted": lambda image: [image.rotate(angle) for angle in (0, 15, -15)],
    "shifted": lambda image: [
        image.crop((x, y, image.width - 5 + x, image.height - 3 + y)) for x, y in FRAME_OFFSETS
    ],
}
TEXT_ENDINGS = "", ".", "!", "..."


def list_images(directory: Path) -> list[Path]:
    return sorted(directory.rglob("*.jpg"))


def read_image(path: Path, size: int) -> Image.Image:
    with Image.open(path) as image:
        return ImageOps.contain(image.convert("RGB"), (size, size))


def write_image_copies(
    directory: Path, paths: Sequence[Path], copier_name: str, size: int
) -> Iterator[tuple[str, int]]:
    """Yield the file name of each copy, and the index of its original."""
    for index, path in enumerate(paths):
        for number, copy in enumerate(IMAGE_COPIERS[copier_name](read_image(path, size))):
            copy.save(directory / f"{index}-{number}.jpg")
            yield f"{index}-{number}.jpg", index


def train_on_copies(
    directory: Path, column: str, rows: Sequence[tuple[str, int]], seed: int
) -> tuple[float, bool, float]:
    """Return the accuracy, whether its interval covers 50%, and the fraction of whole groups."""
    table = directory / "labels.csv"
    with table.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([(column, "label"), *((x, "ab"[i % 2]) for x, i in rows)])
    model = hubel.train(table, out=directory / "model", seed=seed, effort="fast", report=False)
    groups = np.array([record.group for record in read_split_manifest(model.path)])
    originals = np.array([index for _, index in rows])
    is_whole = [
        np.array_equal(originals == index, groups == groups[originals == index][0])
        for index in np.unique(originals)
    ]
    low, high = model.scores["interval"]
    return model.scores["accuracy"], low <= 0.5 <= high, float(np.mean(is_whole))


def measure_copies(
    image_directory: Path, text_table: Path, count: int, seeds: int, size: int
) -> None:
    paths = list_images(image_directory)
    with text_table.open(encoding="utf-8", newline="") as stream:
        texts = sorted({row["text"].rstrip(" .?!") for row in csv.DictReader(stream)})
    print_header(
        "Copies", "Originals with exactly one group", "Accuracy", "Intervals that cover 50%"
    )
    for name in [*IMAGE_COPIERS, "punctuation"]:
        results = []
        for seed in range(seeds):
            rng = np.random.default_rng(seed)
            with create_temporary_directory() as directory:
                if name in IMAGE_COPIERS:
                    chosen = [paths[index] for index in rng.permutation(len(paths))[:count]]
                    column, rows = "path", list(write_image_copies(directory, chosen, name, size))
                else:
                    pairs = product(enumerate(rng.choice(texts, count, False)), TEXT_ENDINGS)
                    column, rows = "text", [(text + end, index) for (index, text), end in pairs]
                results.append(train_on_copies(directory, column, rows, seed))
        accuracy, coverage, whole_fraction = np.mean(results, 0)
        print_row(
            name, f"{whole_fraction:.1%}", f"{accuracy:.1%}", f"{coverage * seeds:.0f} of {seeds}"
        )


def measure_overlap(datasets: Sequence[Path], count: int, seeds: int, size: int) -> None:
    print_header("Dataset", "As PNG", "As JPEG", "Resized", "Mirrored", "Unseen")
    savers: dict[str, Callable[[Image.Image], Image.Image]] = {
        "copy.png": lambda image: image,
        "copy.jpg": lambda image: image,
        "resized.png": lambda image: image.reduce(2),
        "mirrored.png": ImageOps.mirror,
    }
    for dataset in datasets:
        counts = []
        for seed in range(seeds):
            rng = np.random.default_rng(seed)
            seen, unseen = (
                rng.permutation(np.array(list_images(dataset / split)))[:count].tolist()
                for split in ("train", "test")
            )
            labels = ["ab"[index % 2] for index in range(count)]
            with create_temporary_directory() as directory:
                model = hubel.train(
                    (seen, labels), out=directory / "model", effort="fast", size=size, report=False
                )
                inputs = []
                for name, transform in savers.items():
                    inputs.append([directory / f"{index}-{name}" for index in range(count)])
                    for path, copy_path in zip(seen, inputs[-1], strict=True):
                        with Image.open(path) as image:
                            transform(image).save(copy_path)
                counts.append([model.evaluate((x, labels))["learnt"] for x in [*inputs, unseen]])
        print_row(dataset.name, *(f"{value:.1%}" for value in np.mean(counts, 0) / count))


def measure_groups(datasets: Sequence[Path], effort: str) -> None:
    print_header("Dataset", "Images", "Groups", "Largest group", "Processor ms per image")
    for dataset in datasets:
        prepared = prepare_run(load_dataset(dataset, ReadOptions()), Recipe.create(effort=effort))
        data = prepared.data
        start_time = time.process_time()
        groups = find_groups(data.decoded, data.task.get_strata(data.targets), prepared.model)
        milliseconds = 1000 * (time.process_time() - start_time) / data.sample_count
        sizes = np.bincount(groups.similar_ids)
        print_row(dataset, data.sample_count, len(sizes), sizes.max(), f"{milliseconds:.2f}")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("measurement", choices=["copies", "overlap", "groups"])
    parser.add_argument(
        "data",
        type=Path,
        nargs="+",
        help="copies: a directory of JPEGs and a table with a `text` column; "
        "overlap: directories with `train` and `test`; groups: any datasets",
    )
    parser.add_argument("--count", type=int, default=50, help="the number of originals")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--size", type=int, default=96, help="the longer side in pixels")
    parser.add_argument("--effort", default="default", help="for `groups`")
    arguments = parser.parse_args()
    sizes = arguments.count, arguments.seeds, arguments.size
    match arguments.measurement:
        case "copies":
            image_directory, text_table = arguments.data
            measure_copies(image_directory, text_table, *sizes)
        case "overlap":
            measure_overlap(arguments.data, *sizes)
        case "groups":
            measure_groups(arguments.data, arguments.effort)


if __name__ == "__main__":
    main()
