"""Compare Hubel with its peers on one GPU, as whole processes that run one at a time.

prediction  A pretrained ConvNeXt-T on all images of the datasets, against a timm DataLoader loop.
resnet50    Training throughput from JPEG shards, against synthetic data on the device.
cifar       CIFAR-10 from scratch, against the airbench package. It needs --cifar.
training    Default training on each dataset, against expert fastai and a linear probe.

Each section gets a share of --time-limit, and passes on what it does not use. Whatever is skipped,
fails or times out is listed at the end, and the last two give exit code 1. Download the pretrained
weights beforehand. Hubel need not be installed: set PYTHONPATH to its src/ directory.
"""

import importlib.util
import os
import shutil
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean
from typing import NoReturn

import from_scratch
import shard_throughput
import training
from common import (
    HUBEL,
    BenchmarkError,
    Measurement,
    create_parser,
    create_temporary_directory,
    measure_commands,
    measure_peer,
    measure_training_loop,
    print_header,
    print_row,
)
from peers.peer_utils import DEFAULT_BACKBONE

# The sections in running order, with their relative shares of the time limit.
SECTION_WEIGHTS = {"prediction": 2, "resnet50": 3, "cifar": 6, "training": 9}
TRAINING_PEERS = ("linear-probe", "expert")
# This also loads the libraries into the page cache, so the first contender does not pay for that.
DEVICE_QUERY = """
import json, timm, torch
name = torch.cuda.get_device_name() if torch.cuda.is_available() else None
print(json.dumps({"gpu_name": name, "torch_version": torch.__version__}))
"""


class SectionTimeoutError(Exception):
    """A section has used up its share of the time limit."""


@dataclass
class Omissions:
    """The measurements that were not taken, each with the reason."""

    skipped: list[str] = field(default_factory=list)
    failed: list[str] = field(default_factory=list)

    def check_package(self, peer_name: str, package: str) -> bool:
        """Return whether `package` is installed, and otherwise record `peer_name` as skipped."""
        if importlib.util.find_spec(package):
            return True
        self.skipped.append(f"{peer_name}: the package {package} is not installed.")
        return False

    @contextmanager
    def record_failure(self, name: str) -> Iterator[None]:
        """Record a `BenchmarkError` in the block under `name`, and continue after the block."""
        try:
            yield
        except BenchmarkError as error:
            self.failed.append(f"{name}: {error}")


def raise_timeout(*_: object) -> NoReturn:
    raise SectionTimeoutError


@contextmanager
def limit_time(seconds: float) -> Iterator[None]:
    """Raise `SectionTimeoutError` after `seconds`. `measure_commands` then kills its process."""
    signal.signal(signal.SIGALRM, raise_timeout)
    signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.001))  # Zero would disable the timer.
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def print_prediction_row(name: str, run: Measurement) -> None:
    image_count = len(run.stdout.splitlines())
    print_row(name, f"{image_count:,}", f"{run.seconds:.1f}", f"{image_count / run.seconds:.0f}")


def benchmark_prediction(datasets: Sequence[Path]) -> None:
    """Both contenders read the same copy, so that neither has a colder page cache."""
    with create_temporary_directory() as directory:
        images = directory / "images"
        for index, dataset in enumerate(datasets):
            shutil.copytree(dataset, images / str(index), copy_function=shutil.copyfile)
        print_header("Contender", "Images", "Seconds", "Images/s")
        command = [*HUBEL, "predict", DEFAULT_BACKBONE, images, "--json"]
        hubel_run = measure_commands(command, cache_directory=directory / "cache")
        print_prediction_row("Hubel", hubel_run)
        peer_run = measure_peer("timm_prediction", DEFAULT_BACKBONE, images)
        print_prediction_row("timm loop", peer_run)
    print(f"\nSpeedup: {peer_run.seconds / hubel_run.seconds:.2f}x")


def benchmark_cifar(dataset: Path, seeds: Sequence[int], omissions: Omissions) -> None:
    has_peer = omissions.check_package("cifar, airbench", "airbench")
    # The command line does not report the loop's time, so that takes a separate run.
    options: dict[str, object] = {"scratch": True, "seed": seeds[0]}
    loop_run = measure_training_loop(dataset / "train.npz", options)
    print(f"Hubel's training loop alone: {loop_run.result['loop_seconds']:.1f} s")
    hubel_runs = []
    peer_runs = []
    try:
        # Alternating the contenders leaves comparable runs after a timeout.
        for seed in seeds:
            hubel_runs.append(from_scratch.measure_hubel_on_cifar(dataset, seed))
            if has_peer:
                with omissions.record_failure(f"cifar, airbench, seed {seed}"):
                    run = from_scratch.measure_training_peer("airbench_training", dataset, seed)
                    peer_runs.append(run)
    finally:
        if hubel_runs:
            from_scratch.print_runs("Hubel, whole process", hubel_runs)
        if peer_runs:
            from_scratch.print_runs("airbench, whole process", peer_runs)
            train_seconds = mean(run.result["train_seconds"] for run in peer_runs)
            print(f"airbench.train94 alone, with its data loading: {train_seconds:.1f} s")
            from_scratch.print_speedup(hubel_runs, peer_runs)


def benchmark_training(datasets: Sequence[Path], omissions: Omissions) -> None:
    peer_names = [
        name
        for name in TRAINING_PEERS
        if omissions.check_package(f"training, {name}", training.PEERS[name].package)
    ]
    records = []
    try:
        for dataset in datasets:
            for contender in ["default", *peer_names]:
                with omissions.record_failure(f"training, {contender} on {dataset}"):
                    records.append(training.measure_contender(contender, dataset, seed=0))
    finally:
        if records:
            training.print_tables(records)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument(
        "datasets", type=Path, nargs="+", help="each has train/ and test/ with class directories"
    )
    parser.add_argument("--cifar", type=Path, metavar="DIR", help="has train.npz and test.npz")
    parser.add_argument("--cifar-seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--only", nargs="+", choices=SECTION_WEIGHTS, default=list(SECTION_WEIGHTS))
    parser.add_argument(
        "--time-limit", type=float, default=570, metavar="SECONDS", help="default: %(default)s"
    )
    parser.add_argument("--allow-cpu", action="store_true", help="to test this script without CUDA")
    arguments = parser.parse_args()
    required_paths = [path / split for path in arguments.datasets for split in ("train", "test")]
    if arguments.cifar:
        required_paths += [arguments.cifar / "train.npz", arguments.cifar / "test.npz"]
    for path in required_paths:
        if not path.exists():
            parser.error(f"{path} does not exist.")

    deadline = time.monotonic() + arguments.time_limit
    device = measure_commands([sys.executable, "-c", DEVICE_QUERY]).result
    if not (device["gpu_name"] or arguments.allow_cpu):
        parser.error("CUDA is not available. Pass --allow-cpu to test this script without it.")
    print(
        f"{device['gpu_name'] or 'No GPU'}, {len(os.sched_getaffinity(0))} CPU cores, "
        f"Python {sys.version.split()[0]}, PyTorch {device['torch_version']}"
    )

    omissions = Omissions()
    benchmarks = {
        "prediction": lambda: benchmark_prediction(arguments.datasets),
        "resnet50": lambda: shard_throughput.benchmark_shards(arguments.datasets),
        "cifar": lambda: benchmark_cifar(arguments.cifar, arguments.cifar_seeds, omissions),
        "training": lambda: benchmark_training(arguments.datasets, omissions),
    }
    sections = [name for name in SECTION_WEIGHTS if name in arguments.only]
    if "cifar" in sections and not arguments.cifar:
        sections.remove("cifar")
        omissions.skipped.append("cifar: --cifar was not given.")
    for index, section in enumerate(sections):
        print(f"\n## {section}\n", flush=True)
        remaining_weight = sum(SECTION_WEIGHTS[name] for name in sections[index:])
        seconds = (deadline - time.monotonic()) * SECTION_WEIGHTS[section] / remaining_weight
        try:
            with omissions.record_failure(section), limit_time(seconds):
                benchmarks[section]()
        except SectionTimeoutError:
            omissions.failed.append(
                f"{section}: timed out after {seconds:.0f} s, so its results are incomplete. "
                f"Pass --only {section}, or a higher --time-limit."
            )

    if omissions.skipped or omissions.failed:
        print("\n## Not measured\n")
        for message in omissions.skipped + omissions.failed:
            print(f"- {message}")
    sys.exit(1 if omissions.failed else 0)


if __name__ == "__main__":
    main()
