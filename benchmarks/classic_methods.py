"""Measure the methods that preceded CNNs, and the effect of self-supervised pretraining.

cifar       Sparse coding. DATASET has CIFAR-10 as train.npz and test.npz.
fashion     A deep belief network. DATASET has Fashion-MNIST's IDX files.
few-labels  1% of the labels, with and without pretraining on all images. DATASET as for fashion.
"""

from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np
from common import HUBEL, create_parser, create_temporary_directory, measure_commands
from numpy.typing import NDArray

import hubel
from hubel.core.dataset import ReadOptions, Sample
from hubel.data.loading import load_dataset


def benchmark_method(method: str, *data_arguments: object) -> None:
    with create_temporary_directory() as directory:
        flags = ["--method", method, "--out", directory / "out", "--json"]
        command = [*HUBEL, "compare", *data_arguments, *flags]
        run = measure_commands(command, cache_directory=directory / "cache")
    [scores] = run.result["methods"]
    print(
        f"{method}: {scores['accuracy']:.1%} of {run.result['count']:,}, trained in "
        f"{scores['seconds']:.0f} s; whole process {run.seconds:.0f} s, {run.peak_gigabytes:.1f} GB"
    )


def load_arrays(samples: Sequence[Sample]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the images and the labels of `samples`."""
    images = np.stack([np.asarray(sample.source.load_content()) for sample in samples])
    return images, np.array([sample.labels[0] for sample in samples])


def benchmark_pretraining(dataset_path: Path, seeds: Sequence[int]) -> None:
    dataset = load_dataset(dataset_path, ReadOptions())
    images, labels = load_arrays(dataset.get_split("train"))
    test_data = load_arrays(dataset.get_split("test"))
    conditions: dict[str, dict[str, Any]] = {
        "no pretraining": {"pretraining_epochs": 0},
        "pretrained": {"unlabelled": (images, labels)},
    }
    for architecture in ("autoencoder", "dbn"):
        for name, options in conditions.items():
            accuracies = []
            for seed in seeds:
                indices = np.random.default_rng(seed).permutation(len(images))[: len(images) // 100]
                labeled_data = images[indices], labels[indices]
                model = hubel.train(labeled_data, arch=architecture, seed=seed, **options)
                accuracies.append(model.evaluate(test_data).accuracy)
            details = ", ".join(f"{accuracy:.1%}" for accuracy in accuracies)
            print(f"{architecture}, {name}: {mean(accuracies):.1%} ({details})", flush=True)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("benchmark", choices=["cifar", "fashion", "few-labels"])
    parser.add_argument("dataset", type=Path, metavar="DATASET")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="for few-labels")
    arguments = parser.parse_args()
    dataset = arguments.dataset
    if arguments.benchmark == "cifar":
        benchmark_method("sparse", dataset / "train.npz", "--test", dataset / "test.npz")
    elif arguments.benchmark == "fashion":
        benchmark_method("dbn", dataset)
    else:
        benchmark_pretraining(dataset, arguments.seeds)


if __name__ == "__main__":
    main()
