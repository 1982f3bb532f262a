"""Train from scratch, one process at a time. Hubel's time is that of `train`, without `evaluate`.

cifar     Compares with the time that the CIFAR-10 speed record's computation takes on this CPU.
          DATASET has train.npz and test.npz, each with `images`, `labels` and `classes`.
fashion   Compares with a plain PyTorch loop. DATASET has Fashion-MNIST's four IDX files.
airbench  Compares with the airbench package, which needs CUDA. DATASET as for cifar.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import mean

from common import (
    HUBEL,
    Measurement,
    copy_data,
    create_parser,
    create_temporary_directory,
    measure_commands,
    measure_peer,
)

# The floating-point operations of the training run that holds the speed record for 94% accuracy.
RECORD_FLOP_COUNT = 0.29e15


def measure_hubel(train_data: Path, test_data: Path, *flags: object) -> Measurement:
    """Return the time and memory of `train`, with the output of `evaluate`."""
    with create_temporary_directory() as directory:
        model = directory / "model"
        train_command = [*HUBEL, "train", train_data, "--out", model, "--json", *flags]
        evaluate_command = [*HUBEL, "evaluate", model, test_data, "--json"]
        training = measure_commands(train_command, cache_directory=directory / "cache")
        evaluation = measure_commands(evaluate_command, cache_directory=directory / "cache")
    return replace(training, stdout=evaluation.stdout)


def measure_hubel_on_cifar(dataset: Path, seed: int) -> Measurement:
    return measure_hubel(dataset / "train.npz", dataset / "test.npz", "--scratch", "--seed", seed)


def measure_training_peer(script: str, dataset: Path, seed: int) -> Measurement:
    with copy_data(dataset) as copy:
        return measure_peer(script, copy, "--seed", seed)


def compute_mean_seconds(runs: Sequence[Measurement]) -> float:
    return mean(run.seconds for run in runs)


def print_runs(name: str, runs: Sequence[Measurement]) -> None:
    details = ", ".join(f"{run.result['accuracy']:.2%} in {run.seconds:.0f} s" for run in runs)
    print(
        f"{name}: {mean(run.result['accuracy'] for run in runs):.2%} in "
        f"{compute_mean_seconds(runs):.0f} s, {max(run.peak_gigabytes for run in runs):.1f} GB "
        f"({details})",
        flush=True,
    )


def print_speedup(hubel_runs: Sequence[Measurement], peer_runs: Sequence[Measurement]) -> None:
    print(f"Speedup: {compute_mean_seconds(peer_runs) / compute_mean_seconds(hubel_runs):.2f}x")


def benchmark_cifar(dataset: Path, seeds: Sequence[int]) -> None:
    flops = measure_peer("convolution_throughput").result["flop_per_second"]
    record_seconds = RECORD_FLOP_COUNT / flops
    print(
        f"At {flops / 1e9:.0f} GFLOP/s of convolution, the record takes {record_seconds:.0f} s",
        flush=True,
    )
    runs = [measure_hubel_on_cifar(dataset, seed) for seed in seeds]
    print_runs("Hubel", runs)
    print(f"Hubel takes {compute_mean_seconds(runs) / record_seconds:.2f}x that time")


def benchmark_fashion(dataset: Path, seeds: Sequence[int]) -> None:
    peer_runs = [measure_training_peer("fashion_mnist_training", dataset, seed) for seed in seeds]
    print_runs("Plain loop", peer_runs)
    for flags in (["--arch", "convnet"], ["--scratch", "--effort", "fast"], ["--scratch"]):
        runs = [measure_hubel(dataset, dataset, *flags, "--seed", seed) for seed in seeds]
        print_runs(" ".join(flags), runs)
        time_ratio = compute_mean_seconds(runs) / compute_mean_seconds(peer_runs)
        print(f"  {time_ratio:.2f}x the plain loop's time", flush=True)


def benchmark_airbench(dataset: Path, seeds: Sequence[int]) -> None:
    peer_runs = [measure_training_peer("airbench_training", dataset, seed) for seed in seeds]
    print_runs("airbench", peer_runs)
    runs = [measure_hubel_on_cifar(dataset, seed) for seed in seeds]
    print_runs("Hubel", runs)
    print_speedup(runs, peer_runs)


def main() -> None:
    benchmarks = {
        "cifar": benchmark_cifar,
        "fashion": benchmark_fashion,
        "airbench": benchmark_airbench,
    }
    parser = create_parser(__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("dataset", type=Path, metavar="DATASET")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    benchmarks[arguments.benchmark](arguments.dataset, arguments.seeds)


if __name__ == "__main__":
    main()
