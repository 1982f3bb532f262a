"""Time every command and its Python call, on a generated input and on one ten times as large.

Each starts with an empty cache. The baseline is a plain script that only imports PyTorch, decodes
each file once, and runs the backbone on it in float32.
"""

import os
import random
import time
import wave
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from common import (
    HUBEL,
    Command,
    create_parser,
    create_temporary_directory,
    measure_commands,
    measure_peer,
    print_header,
    print_row,
)
from numpy.typing import NDArray
from PIL import Image

import hubel


class Workload(NamedTuple):
    """The smaller of two inputs. Without `image_size`, the files are audio recordings."""

    class_count: int
    files_per_class: int
    image_size: tuple[int, int] | None
    # These run in addition to `train` and `predict`.
    extra_commands: tuple[str, ...] = ()
    scales_class_count: bool = False


class Operation(NamedTuple):
    """The arguments that follow a command's name, and the equivalent Python call."""

    arguments: Command
    call: Callable[[], object] | None


WORKLOADS = {
    "small": Workload(
        3,
        10,
        (320, 240),
        ("evaluate", "audit", "explain", "inspect", "attack", "fool", "export", "filter"),
    ),
    "12-megapixel": Workload(3, 4, (4000, 3000), ("audit", "explain")),
    "many-classes": Workload(50, 4, (160, 160), ("evaluate", "audit"), scales_class_count=True),
    "audio": Workload(2, 1, None),
}
# These take only a model or one file, so their time does not depend on the dataset's size.
CONSTANT_TIME_COMMANDS = ("fool", "export", "filter")
BASELINE_COMMANDS = ("train", "predict", "evaluate", "audit")
CROP_FRACTION = 0.6
RECORDING_SECONDS = 180
SAMPLE_RATE = 16_000


def write_crops(
    class_directory: Path, photo_path: Path, offsets: NDArray[Any], size: tuple[int, int]
) -> None:
    """Write one crop for each row of `offsets`, which are fractions of the width and height."""
    photo = Image.open(photo_path).convert("RGB")
    class_directory.mkdir(parents=True)
    for index, (left, top) in enumerate(offsets):
        box = np.array([left, top, left + CROP_FRACTION, top + CROP_FRACTION]) * (photo.size * 2)
        crop = photo.resize(size, Image.Resampling.BILINEAR, tuple(box))
        crop.save(class_directory / f"{index}.jpg", quality=92)


def write_images(dataset: Path, photo_directory: Path, workload: Workload) -> None:
    """Write class directories, each with crops of one photo."""
    assert workload.image_size is not None
    class_count = workload.class_count
    photo_paths = random.Random(0).sample(sorted(photo_directory.glob("*/*")), class_count)
    offsets = np.random.default_rng(0).uniform(0, 0.39, (class_count, workload.files_per_class, 2))
    class_directories = [dataset / str(index) for index in range(class_count)]
    write_class = partial(write_crops, size=workload.image_size)
    with ThreadPoolExecutor() as pool:
        list(pool.map(write_class, class_directories, photo_paths, offsets))


def write_recordings(dataset: Path, workload: Workload) -> None:
    """Write class directories, each with noisy tones of one frequency."""
    rng = np.random.default_rng(0)
    sample_indices = np.arange(RECORDING_SECONDS * SAMPLE_RATE, dtype=np.float32)
    for class_index, file_index in np.ndindex(workload.class_count, workload.files_per_class):
        tone = np.sin(sample_indices * (0.2 + 0.2 * class_index))
        class_directory = dataset / str(class_index)
        class_directory.mkdir(parents=True, exist_ok=True)
        with wave.open(str(class_directory / f"{file_index}.wav"), "wb") as file:
            file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            file.writeframes((4000 * (tone + rng.normal(size=len(tone)))).astype("<i2").tobytes())


def create_operations(dataset: Path, output_directory: Path) -> dict[str, Operation]:
    model = output_directory / "model"
    file = next(dataset.glob("*/*"))
    return {
        "train": Operation(
            [dataset, "--effort", "fast", "--out", model],
            lambda: hubel.train(dataset, effort="fast"),
        ),
        "predict": Operation([model, dataset], lambda: hubel.load(model).predict(dataset)),
        "evaluate": Operation([model, dataset], lambda: hubel.load(model).evaluate(dataset)),
        "audit": Operation(
            [dataset, "--effort", "fast", "--out", output_directory / "audit.csv"],
            lambda: hubel.audit(dataset, effort="fast"),
        ),
        "explain": Operation(
            [model, file, "--out", output_directory / "explanation.png"],
            lambda: hubel.explain(model, file),
        ),
        "inspect": Operation([model, "--data", dataset], lambda: hubel.inspect(model, dataset)),
        "attack": Operation([model, dataset], lambda: hubel.attack(model, dataset)),
        "fool": Operation(
            [model, "--out", output_directory / "fooling"], lambda: hubel.fool(model)
        ),
        "export": Operation(
            [model, "--out", output_directory / "command.onnx"],
            lambda: hubel.export(model, output_directory / "call.onnx"),
        ),
        "filter": Operation([file, "--out", output_directory / "filtered.png"], None),
    }


def measure_call(call: Callable[[], object], cache_directory: Path) -> float:
    os.environ["HUBEL_CACHE"] = str(cache_directory)
    start_time = time.perf_counter()
    call()
    return time.perf_counter() - start_time


def benchmark_workload(
    name: str, scale: int, photo_directory: Path, selected_commands: Collection[str] | None
) -> None:
    """Print a row for each command, on `scale` times the files of `WORKLOADS[name]`."""
    workload = WORKLOADS[name]
    if workload.scales_class_count:
        workload = workload._replace(class_count=workload.class_count * scale)
    else:
        workload = workload._replace(files_per_class=workload.files_per_class * scale)
    with create_temporary_directory() as directory:
        dataset = directory / "data"
        baseline = ""
        if workload.image_size:
            write_images(dataset, photo_directory, workload)
            baseline = f"{measure_peer('backbone_forward', dataset).seconds:.1f}"
        else:
            write_recordings(dataset, workload)
        operations = create_operations(dataset, directory)
        for command in ["train", "predict", *workload.extra_commands]:
            if scale > 1 and command in CONSTANT_TIME_COMMANDS:
                continue
            if selected_commands and command not in {"train", *selected_commands}:
                continue
            arguments, call = operations[command]
            run = measure_commands(
                [*HUBEL, command, *arguments], cache_directory=directory / f"{command}-cache"
            )
            print_row(
                name,
                f"{workload.class_count} x {workload.files_per_class}",
                command,
                f"{run.seconds:.1f}",
                f"{measure_call(call, directory / f'{command}-call-cache'):.1f}" if call else "",
                baseline if command in BASELINE_COMMANDS else "",
            )


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("photo_directory", type=Path, help="class directories of photos to crop")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--only", nargs="+", metavar="COMMAND", help="train always runs")
    arguments = parser.parse_args()
    print(f"--help: {min(measure_commands([*HUBEL, '--help']).seconds for _ in range(3)):.2f} s")
    print_header("Workload", "Classes x files", "Command", "Process", "Python call", "Baseline")
    for name in arguments.workloads:
        for scale in (1, 10):
            benchmark_workload(name, scale, arguments.photo_directory, arguments.only)


if __name__ == "__main__":
    main()
