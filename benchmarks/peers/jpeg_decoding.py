"""Print how many JPEGs per second Pillow decodes and resizes, with one process per core."""

import argparse
import io
import json
import multiprocessing
import os
import tarfile
import time
from functools import partial
from pathlib import Path

from PIL import Image

DURATION_SECONDS = 3


def measure_throughput(shard_path: Path, image_size: int) -> float:
    """Return this process's images per second on the JPEGs of `shard_path`, read from memory."""
    with tarfile.open(shard_path) as shard:
        jpegs = [
            shard.extractfile(member).read() for member in shard if member.name.endswith(".jpg")
        ]
    size = (image_size, image_size)
    image_count = 0
    start_time = time.perf_counter()
    while (seconds := time.perf_counter() - start_time) < DURATION_SECONDS:
        image = Image.open(io.BytesIO(jpegs[image_count % len(jpegs)]))
        image.draft(None, size)
        image.resize(size, Image.Resampling.BILINEAR)
        image_count += 1
    return image_count / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shard_path", type=Path, help="a tar file of JPEGs")
    parser.add_argument("--image-size", type=int, required=True)
    arguments = parser.parse_args()
    core_count = len(os.sched_getaffinity(0))
    measure_core = partial(measure_throughput, image_size=arguments.image_size)
    with multiprocessing.Pool(core_count) as pool:
        throughputs = pool.map(measure_core, [arguments.shard_path] * core_count, chunksize=1)
    print(json.dumps({"images_per_second": sum(throughputs)}))


if __name__ == "__main__":
    main()
