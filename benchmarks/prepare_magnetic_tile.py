"""Build an unbalanced six-class dataset from the magnetic tile images in the MVTec layout.

That layout has defects only in test/. Images of the class `good` keep their split. A defect image
goes to test/ if its tile number is divisible by 4, and to train/ otherwise, so that the exposures
of a defective tile stay on one side.
"""

import re
import shutil
from collections import Counter
from pathlib import Path

from common import create_parser, print_header, print_row

SPLITS = ("train", "test")
NORMAL_CLASS = "good"
TEST_TILE_INTERVAL = 4


def select_split(image_path: Path) -> str:
    """Return the new split of `image_path`, which is `SPLIT/CLASS/tileNNN-*`."""
    if image_path.parent.name == NORMAL_CLASS:
        return image_path.parent.parent.name
    match = re.match(r"tile(\d+)-", image_path.name)
    if not match:
        raise ValueError(f"{image_path} has no tile number. Expected a name like tile004-exp1.jpg.")
    return "test" if int(match[1]) % TEST_TILE_INTERVAL == 0 else "train"


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("source_directory", type=Path, help="has train/good/ and test/CLASS/")
    parser.add_argument("output_directory", type=Path, help="must not exist yet")
    arguments = parser.parse_args()
    source_directory = arguments.source_directory
    output_directory = arguments.output_directory
    if output_directory.exists():
        parser.error(f"output_directory={output_directory} already exists. Choose a new path.")
    paths = sorted(path for split in SPLITS for path in source_directory.glob(f"{split}/*/[!.]*"))
    if not paths:
        parser.error(f"source_directory={source_directory} has no files in train/*/ or test/*/.")
    try:
        splits = {path: select_split(path) for path in paths}
    except ValueError as error:
        parser.error(str(error))

    for path, split in splits.items():
        class_directory = output_directory / split / path.parent.name
        class_directory.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, class_directory / path.name)

    counts = Counter((path.parent.name, split) for path, split in splits.items())
    print_header("Class", "Train", "Test")
    for class_name in sorted({path.parent.name for path in paths}):
        print_row(class_name, *(counts[class_name, split] for split in SPLITS))


if __name__ == "__main__":
    main()
