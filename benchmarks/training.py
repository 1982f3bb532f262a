"""Train and evaluate with Hubel and its peers, one process at a time, and print the ratios.

Hubel starts with an empty cache, and its time is that of two processes: `train` and `evaluate`.
Download the pretrained weights beforehand.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from statistics import geometric_mean, mean
from typing import Any, NamedTuple

from common import (
    HUBEL,
    Measurement,
    copy_data,
    create_parser,
    create_temporary_directory,
    measure_commands,
    measure_peer,
    print_header,
    print_row,
)


class Peer(NamedTuple):
    """A script in `peers/`, the flags that select its recipe, and a package that it needs."""

    script: str
    flags: tuple[str, ...]
    package: str
    accepts_float32: bool = False


class MeanScores(NamedTuple):
    """The means over the seeds of one contender on one dataset."""

    seed_count: int
    test_count: int
    accuracy: float
    balanced_accuracy: float
    seconds: float
    peak_gigabytes: float

    @property
    def error_rate(self) -> float:
        """At least half an image, because a zero would decide a ratio or a geometric mean."""
        return max(1 - self.accuracy, 0.5 / self.test_count)


PEERS = {
    "tutorial": Peer("fastai_training", (), "fastai"),
    "expert": Peer("fastai_training", ("--expert",), "fastai", accepts_float32=True),
    "linear-probe": Peer("linear_probe", (), "sklearn", accepts_float32=True),
    "timm": Peer("timm_training", (), "timm"),
    "timm-tuned": Peer("timm_training", ("--tuned",), "timm"),
    "ultralytics": Peer("ultralytics_training", (), "ultralytics"),
    "ultralytics-tuned": Peer("ultralytics_training", ("--tuned",), "ultralytics"),
}
# For each of Hubel's efforts, the peer that the per-dataset table compares it with.
REFERENCE_PEERS = {"fast": "tutorial", "default": "expert", "best": "expert"}
CONTENDERS = [*PEERS, *REFERENCE_PEERS]

type Record = dict[str, Any]
# Indexed by the dataset's name, then by the contender's.
type ScoreTable = dict[str, dict[str, MeanScores]]


def measure_hubel(effort: str, dataset: Path, seed: int, use_float32: bool) -> Measurement:
    with create_temporary_directory() as directory:
        model = directory / "model"
        recipe = directory / "recipe.toml"
        recipe.write_text("precision = 'float32'" if use_float32 else "")
        train_flags = ["--effort", effort, "--seed", seed, "--recipe", recipe, "--out", model]
        precision_flags = ["--precision", "float32"] if use_float32 else []
        return measure_commands(
            [*HUBEL, "train", dataset / "train", *train_flags],
            [*HUBEL, "evaluate", model, dataset / "test", *precision_flags, "--json"],
            cache_directory=directory / "cache",
        )


def measure_contender(
    contender: str, dataset: Path, seed: int, use_float32: bool = False
) -> Record:
    """Train and evaluate `contender` once, and return a record for the log."""
    if peer := PEERS.get(contender):
        precision_flags = ["--float32"] if use_float32 and peer.accepts_float32 else []
        with copy_data(dataset) as copy:
            run = measure_peer(peer.script, copy, *peer.flags, "--seed", seed, *precision_flags)
    else:
        run = measure_hubel(contender, dataset, seed, use_float32)
    return {
        "dataset": dataset.resolve().name,
        "contender": contender,
        "seed": seed,
        "test_count": run.result["count"],
        "accuracy": run.result["accuracy"],
        "balanced_accuracy": run.result["balanced_accuracy"],
        "seconds": run.seconds,
        "peak_gigabytes": run.peak_gigabytes,
    }


def average_records(records: Iterable[Record]) -> ScoreTable:
    """Average over the seeds. Of several records with the same seed, only the last counts."""
    records_by_seed: dict[tuple[str, str], dict[int, Record]] = defaultdict(dict)
    for record in records:
        records_by_seed[record["dataset"], record["contender"]][record["seed"]] = record
    table: ScoreTable = defaultdict(dict)
    for (dataset, contender), latest_records in records_by_seed.items():
        runs = latest_records.values()
        table[dataset][contender] = MeanScores(
            seed_count=len(runs),
            test_count=max(run["test_count"] for run in runs),
            accuracy=mean(run["accuracy"] for run in runs),
            balanced_accuracy=mean(run["balanced_accuracy"] for run in runs),
            seconds=mean(run["seconds"] for run in runs),
            peak_gigabytes=mean(run["peak_gigabytes"] for run in runs),
        )
    return table


def print_dataset_table(table: ScoreTable) -> None:
    print_header(
        *("Dataset", "Contender", "Seeds", "Accuracy", "Balanced accuracy"),
        *("Seconds", "Peak GB", "Speedup", "Error ratio"),
    )
    for dataset, results in sorted(table.items()):
        for contender in sorted(results, key=CONTENDERS.index):
            scores = results[contender]
            peer = REFERENCE_PEERS.get(contender)
            speedup = error_ratio = ""
            if peer in results:
                speedup = f"{results[peer].seconds / scores.seconds:.1f}x over {peer}"
                error_ratio = f"{scores.error_rate / results[peer].error_rate:.2f}x"
            print_row(
                dataset,
                contender,
                scores.seed_count,
                f"{scores.accuracy:.1%}",
                f"{scores.balanced_accuracy:.1%}",
                f"{scores.seconds:.0f}",
                f"{scores.peak_gigabytes:.1f}",
                speedup,
                error_ratio,
            )


def print_summary_table(table: ScoreTable) -> None:
    """Compare each effort with each peer, over the datasets on which both have run."""
    print(
        "\nSpeedup is the peer's time over Hubel's, and error ratio is Hubel's error rate over the"
        "\npeer's. Both are geometric means over the datasets. A perfect score counts as half an"
        "\nerror. Accuracy gains are Hubel's accuracy minus the peer's, in percentage points.\n"
    )
    print_header(
        *("Effort", "Peer", "Datasets", "Speedup", "Error ratio"),
        *("Lowest speedup", "Mean accuracy gain", "Lowest accuracy gain"),
    )
    for effort, peer_name in product(REFERENCE_PEERS, PEERS):
        pairs = [
            (results[effort], results[peer_name])
            for results in table.values()
            if effort in results and peer_name in results
        ]
        if not pairs:
            continue
        speedups = [peer.seconds / hubel.seconds for hubel, peer in pairs]
        error_ratios = [hubel.error_rate / peer.error_rate for hubel, peer in pairs]
        accuracy_gains = [100 * (hubel.accuracy - peer.accuracy) for hubel, peer in pairs]
        print_row(
            effort,
            peer_name,
            len(pairs),
            f"{geometric_mean(speedups):.2f}x",
            f"{geometric_mean(error_ratios):.2f}x",
            f"{min(speedups):.2f}x",
            f"{mean(accuracy_gains):+.1f}",
            f"{min(accuracy_gains):+.1f}",
        )


def print_tables(records: Iterable[Record]) -> None:
    table = average_records(records)
    print_dataset_table(table)
    print_summary_table(table)


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument(
        "datasets", type=Path, nargs="+", help="each has train/ and test/ with class directories"
    )
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument(
        "--float32", action="store_true", help="no bfloat16 for Hubel, expert and linear-probe"
    )
    parser.add_argument(
        "--log", type=Path, required=True, help="a JSON Lines file to append to and summarize"
    )
    arguments = parser.parse_args()
    for seed, dataset, contender in product(arguments.seeds, arguments.datasets, arguments.only):
        record = measure_contender(contender, dataset, seed, arguments.float32)
        with arguments.log.open("a") as log:
            print(json.dumps(record), file=log)
    print_tables(map(json.loads, arguments.log.read_text().splitlines()))


if __name__ == "__main__":
    main()
