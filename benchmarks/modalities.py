"""Train on video, audio, text, sequences and captions, and compare with simple baselines.

Each time is that of one whole process with an empty cache: `hubel train` for Hubel, and training
plus evaluation for the baseline. Unrecognized flags are passed to `hubel train`.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from common import (
    HUBEL,
    Measurement,
    copy_data,
    create_parser,
    create_temporary_directory,
    measure_commands,
    measure_peer,
)


class DatasetConfig(NamedTuple):
    """`train` and `test` are relative to `directory`. `baseline` is a method of the peer script."""

    directory: str
    train: str
    test: str
    baseline: str | None
    train_flags: tuple[str, ...] = ()


DATASETS = {
    "kth-24px": DatasetConfig("kth-24px", "train", "test", "frames"),
    "ucf101-9": DatasetConfig("ucf101-9", "train", "test", "frames"),
    "fsdd": DatasetConfig("fsdd", "train", "test", "mfcc"),
    "fsdd-speakers": DatasetConfig("fsdd", "speaker_train.csv", "speaker_test.csv", "mfcc"),
    "sst2": DatasetConfig("sst2", "train.csv", "test.csv", "tfidf"),
    "trec": DatasetConfig("trec", "train.csv", "test.csv", "tfidf"),
    "svhn-numbers": DatasetConfig(
        "svhn-numbers", "train.csv", "test.csv", None, ("--task", "sequence")
    ),
    "flickr8k": DatasetConfig("flickr8k", "train.csv", "test.csv", "nearest-neighbor"),
}
METRIC_NAMES = ("accuracy", "character_accuracy", "ece", "unfamiliar", "bleu1", "bleu4")


def print_record(name: str, method: str, run: Measurement, scores: Mapping[str, float]) -> None:
    record = {
        "dataset": name,
        "method": method,
        "seconds": round(run.seconds, 1),
        "peak_gigabytes": round(run.peak_gigabytes, 2),
        **{key: round(scores[key], 4) for key in METRIC_NAMES if key in scores},
    }
    print(json.dumps(record), flush=True)


def benchmark_hubel(
    name: str, root: Path, model_directory: Path | None, extra_flags: Sequence[str]
) -> None:
    config = DATASETS[name]
    dataset = root / config.directory
    with create_temporary_directory() as directory:
        model = (model_directory or directory) / name
        flags = ["--out", model, "--overwrite", "--json", *config.train_flags, *extra_flags]
        train_command = [*HUBEL, "train", dataset / config.train, *flags]
        evaluate_command = [*HUBEL, "evaluate", model, dataset / config.test, "--json"]
        run = measure_commands(train_command, cache_directory=directory / "cache")
        scores = measure_commands(evaluate_command, cache_directory=directory / "cache").result
    print_record(name, " ".join(["hubel", *extra_flags]), run, scores)


def benchmark_baseline(name: str, root: Path) -> None:
    config = DATASETS[name]
    if config.baseline is None:
        return
    with copy_data(root / config.directory) as copy:
        splits = copy / config.train, copy / config.test
        run = measure_peer("modality_baselines", config.baseline, *splits)
    print_record(name, config.baseline, run, run.result)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("root", type=Path, help="the directory that contains the datasets")
    parser.add_argument("--datasets", nargs="+", choices=DATASETS, default=list(DATASETS))
    parser.add_argument("--only", choices=["hubel", "peer"])
    parser.add_argument("--model-directory", type=Path, help="keep the models here")
    arguments, extra_flags = parser.parse_known_args()
    for name in arguments.datasets:
        if arguments.only != "peer":
            benchmark_hubel(name, arguments.root, arguments.model_directory, extra_flags)
        if arguments.only != "hubel":
            benchmark_baseline(name, arguments.root)


if __name__ == "__main__":
    main()
