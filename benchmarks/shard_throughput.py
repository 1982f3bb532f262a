"""Compare ResNet-50's training throughput from JPEG shards with its two upper bounds.

The bounds are training on synthetic data that is already on the device, and Pillow's decoding on
all cores. Hubel runs one epoch of the ImageNet recipe at full resolution with its cache disabled,
so every step decodes its images. The shards hold ImageNet-sized crops with random labels.
"""

import io
import random
import tarfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import batched
from pathlib import Path

from common import (
    BenchmarkError,
    create_parser,
    create_temporary_directory,
    measure_peer,
    measure_training_loop,
    print_header,
    print_row,
)
from PIL import Image
from scaling import IMAGENET_IMAGE_SIZE, IMAGENET_JPEG_QUALITY

IMAGE_COUNT = 20_480
BATCH_SIZE = 256
IMAGE_SIZE = 224
IMAGES_PER_SHARD = 512
CLASS_COUNT = 10
CROP_FRACTION = 0.7


def write_shard(directory: Path, photo_paths: Sequence[Path], indices: Sequence[int]) -> None:
    """Write a WebDataset shard with a random crop and a random label for each of `indices`."""
    rng = random.Random(indices[0])
    with tarfile.open(directory / f"train-{indices[0] // IMAGES_PER_SHARD:04}.tar", "w") as shard:
        for index in indices:
            photo = Image.open(photo_paths[index % len(photo_paths)]).convert("RGB")
            left, top = (rng.uniform(0, 0.99 - CROP_FRACTION) * side for side in photo.size)
            width, height = (CROP_FRACTION * side for side in photo.size)
            crop = photo.resize(IMAGENET_IMAGE_SIZE, box=(left, top, left + width, top + height))
            jpeg = io.BytesIO()
            crop.save(jpeg, "JPEG", quality=IMAGENET_JPEG_QUALITY)
            contents = {"jpg": jpeg.getvalue(), "cls": b"%d" % rng.randrange(CLASS_COUNT)}
            for suffix, content in contents.items():
                member = tarfile.TarInfo(f"{index:07}.{suffix}")
                member.size = len(content)
                shard.addfile(member, io.BytesIO(content))


def write_shards(datasets: Sequence[Path], directory: Path, image_count: int) -> None:
    photo_paths = sorted(path for dataset in datasets for path in dataset.rglob("*.[jJ][pP]*[gG]"))
    if not photo_paths:
        raise BenchmarkError(f"No JPEG files were found in {', '.join(map(str, datasets))}.")
    directory.mkdir()
    with ThreadPoolExecutor() as pool:
        index_batches = batched(range(image_count), IMAGES_PER_SHARD)
        list(pool.map(partial(write_shard, directory, photo_paths), index_batches))


def benchmark_shards(
    datasets: Sequence[Path],
    image_count: int = IMAGE_COUNT,
    batch_size: int = BATCH_SIZE,
    image_size: int = IMAGE_SIZE,
) -> None:
    options: dict[str, object] = {
        "recipe": "imagenet-resnet50",
        "epochs": 1,
        "batch_size": batch_size,
        "size": image_size,
        "learning_rate": 0.01,
        "rising_size": False,
        "valid_share": 0.02,
        "learn_from_valid": False,
        "report": False,
    }
    with create_temporary_directory() as directory:
        shard_directory = directory / "shards"
        write_shards(datasets, shard_directory, image_count)
        run = measure_training_loop(shard_directory, options, {"HUBEL_CACHE_LIMIT": "0"})
        throughput = run.result["steps_per_second"] * batch_size
        print_header("Contender", "Images/s", "Process seconds")
        print_row("Hubel, from shards", f"{throughput:.0f}", f"{run.seconds:.1f}")
        first_shard = min(shard_directory.iterdir())
        decoding = measure_peer("jpeg_decoding", first_shard, "--image-size", image_size)
    synthetic = measure_peer(
        "synthetic_training",
        *("--batch-size", batch_size, "--image-size", image_size),
        *("--class-count", CLASS_COUNT, "--step-count", image_count // batch_size),
    )
    synthetic_throughput = synthetic.result["images_per_second"]
    decoding_throughput = decoding.result["images_per_second"]
    print_row("PyTorch, synthetic data", f"{synthetic_throughput:.0f}", f"{synthetic.seconds:.1f}")
    print_row("Pillow, decoding only", f"{decoding_throughput:.0f}", "")
    print(
        f"\nHubel reaches {throughput / synthetic_throughput:.0%} of the synthetic throughput, and "
        f"{throughput / decoding_throughput:.0%} of the decoding throughput."
    )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("datasets", type=Path, nargs="+", help="directories of JPEGs to crop")
    parser.add_argument("--image-count", type=int, default=IMAGE_COUNT)
    parser.add_argument("--batch-size", type=int, default=BATCH_SIZE)
    parser.add_argument("--image-size", type=int, default=IMAGE_SIZE)
    arguments = parser.parse_args()
    benchmark_shards(
        arguments.datasets, arguments.image_count, arguments.batch_size, arguments.image_size
    )


if __name__ == "__main__":
    main()
