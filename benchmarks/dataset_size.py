"""Measure the time and memory of `hubel train` on COUNT images, and on ten times as many.

The images are random crops of DATASET. Unrecognized flags are passed to `hubel train`.
"""

import random
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from common import (
    HUBEL,
    create_parser,
    create_temporary_directory,
    measure_commands,
    print_header,
    print_row,
)
from PIL import Image


@cache
def load_image(path: Path) -> Image.Image:
    with Image.open(path) as image:
        return image.copy()


def write_random_crops(
    source_paths: Sequence[Path], output_directory: Path, count: int, rng: random.Random
) -> None:
    """Write `count` square crops, each into the class directory of its source image."""
    for index in range(count):
        source_path = rng.choice(source_paths)
        image = load_image(source_path)
        side = min(image.size) // 2
        left, top = (rng.randrange(length - side) for length in image.size)
        class_directory = output_directory / source_path.parent.name
        class_directory.mkdir(parents=True, exist_ok=True)
        image.crop((left, top, left + side, top + side)).save(class_directory / f"{index}.jpg")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("dataset", type=Path, metavar="DATASET", help="has class directories")
    parser.add_argument("count", type=int, metavar="COUNT")
    arguments, train_flags = parser.parse_known_args()
    source_paths = sorted(arguments.dataset.glob("*/*"))
    rng = random.Random(0)
    print_header("Images", "Seconds", "Peak GB")
    for count in (arguments.count, 10 * arguments.count):
        with create_temporary_directory() as directory:
            write_random_crops(source_paths, directory / "data", count, rng)
            flags = ["--out", directory / "model", "--json", *train_flags]
            run = measure_commands(
                [*HUBEL, "train", directory / "data", *flags], cache_directory=directory / "cache"
            )
        print_row(f"{count:,}", f"{run.seconds:.0f}", f"{run.peak_gigabytes:.1f}")


if __name__ == "__main__":
    main()
