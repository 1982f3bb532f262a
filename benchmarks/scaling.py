"""Measure how Hubel scales, one process at a time.

ranks       One rank on one core against two on two. DATASET has train/ and test/.
listing     Lists and splits 1.3 million hard links to a JPEG of DATASET, as a table and as
            class directories.
split       The process that `listing` measures. DATASET is a table or has class directories.
throughput  One core's throughput in decoding ImageNet-sized JPEGs and in training ResNet-50.
"""

import gc
import io
import json
import os
import sys
import time
from pathlib import Path
from statistics import mean

from common import HUBEL, create_parser, create_temporary_directory, measure_commands

ROW_COUNT = 1_300_000
CLASS_COUNT = 1000
# These give about the dimensions and the file size of a typical ImageNet image.
IMAGENET_IMAGE_SIZE = (500, 375)
IMAGENET_JPEG_QUALITY = 98


def benchmark_ranks(dataset: Path) -> None:
    cores = sorted(os.sched_getaffinity(0))
    seconds = {}
    for rank_count in (1, 2):
        os.sched_setaffinity(0, cores[:rank_count])
        flags = ["--json", "--devices", rank_count]
        with create_temporary_directory() as directory:
            model = directory / "model"
            run = measure_commands(
                [*HUBEL, "train", dataset / "train", "--out", model, *flags],
                cache_directory=directory / "cache",
            )
            scores = measure_commands([*HUBEL, "evaluate", model, dataset / "test", *flags]).result
        print(
            f"--devices {rank_count}: {run.result['training']['method']}, "
            f"{scores['accuracy']:.1%} of {scores['count']}, {run.seconds:.0f} s",
            flush=True,
        )
        seconds[rank_count] = run.seconds
    print(f"Speedup with two ranks: {seconds[1] / seconds[2]:.2f}x")


def benchmark_listing(dataset: Path) -> None:
    jpeg = next(dataset.rglob("*.jpg")).read_bytes()
    files_per_class = ROW_COUNT // CLASS_COUNT
    with create_temporary_directory() as directory:
        table_path = directory / "table.csv"
        with table_path.open("w") as table:
            table.write("path,label\n")
            for class_index in range(CLASS_COUNT):
                label = f"c{class_index}"
                class_directory = directory / "data" / label
                class_directory.mkdir(parents=True)
                first_path = class_directory / "0.jpg"
                first_path.write_bytes(jpeg)
                for index in range(1, files_per_class):
                    os.link(first_path, f"{class_directory}/{index}.jpg")
                table.writelines(
                    f"data/{label}/{index}.jpg,{label}\n" for index in range(files_per_class)
                )
        for source in (table_path, directory / "data"):
            run = measure_commands([sys.executable, __file__, "split", source])
            print(f"{source.name}: {run.result}, {run.seconds:.1f} s, {run.peak_gigabytes:.1f} GB")


def split_dataset(source: Path) -> None:
    """List and split `source` as `train` does. Decoding is not timed, so the digests are random."""
    import numpy as np

    from hubel.api.arguments import load_training_dataset
    from hubel.config.recipe import Recipe
    from hubel.core.class_names import find_class_names
    from hubel.data.splitting import create_folds
    from hubel.tasks.classification import ClassificationTask

    gc.set_threshold(200_000)  # The `hubel` command sets the same threshold.
    labels = [sample.labels for sample in load_training_dataset(source, None, Recipe()).samples]
    class_names = find_class_names(name for names in labels for name in names)
    targets = ClassificationTask(class_names=class_names).encode_targets(labels)
    random_bytes = np.random.default_rng(0).integers(256, size=(len(targets), 16), dtype="u1")
    digests = random_bytes.view("V16").ravel().tolist()
    [fold] = create_folds(
        targets, np.arange(len(targets)), digests, validation_fraction=0.15, seed=0
    )
    print(json.dumps({"train": len(fold.train_indices), "valid": len(fold.validation_indices)}))


def benchmark_throughput(dataset: Path) -> None:
    import torch
    from PIL import Image

    from hubel.modalities.image.preprocessing import ImagePreprocessor
    from hubel.nn.backbones.timm_cnn import create_timm_model

    jpegs = []
    for path in sorted(dataset.rglob("*.jpg"))[:200]:
        buffer = io.BytesIO()
        Image.open(path).resize(IMAGENET_IMAGE_SIZE).save(
            buffer, "JPEG", quality=IMAGENET_JPEG_QUALITY
        )
        jpegs.append(buffer.getvalue())
    start_time = time.perf_counter()
    preprocessor = ImagePreprocessor(height=224, width=224)
    for jpeg in jpegs:
        preprocessor("", jpeg)
    throughput = len(jpegs) / (time.perf_counter() - start_time)
    print(f"Decoding files of {mean(map(len, jpegs)) / 1e3:.0f} kB: {throughput:.0f} images/s")

    torch.set_num_threads(1)
    batch_size = 8
    network = create_timm_model("resnet50").body
    network.to(memory_format=torch.channels_last)
    for _ in range(2):  # The first iteration is a warmup.
        start_time = time.perf_counter()
        images = torch.rand(batch_size, 3, 224, 224).to(memory_format=torch.channels_last)
        network(images).mean().backward()
    throughput = batch_size / (time.perf_counter() - start_time)
    print(f"ResNet-50, forward and backward: {throughput:.1f} images/s")


def main() -> None:
    benchmarks = {
        "ranks": benchmark_ranks,
        "listing": benchmark_listing,
        "split": split_dataset,
        "throughput": benchmark_throughput,
    }
    parser = create_parser(__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("dataset", type=Path, metavar="DATASET")
    arguments = parser.parse_args()
    benchmarks[arguments.benchmark](arguments.dataset)


if __name__ == "__main__":
    main()
