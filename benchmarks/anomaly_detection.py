"""Measure anomaly detection on a dataset in the MVTec layout, beside anomalib's PatchCore.

`peer` times `hubel train` plus `hubel evaluate`, and PatchCore's fit plus test.
`shots` trains on random subsets of the good images, and reuses the test images' features.

Hubel's defaults were selected on the development images: the test images whose item number, the
first integer in the file name, is divisible by 3. The held-out AUROC omits them.
"""

import json
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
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
from sklearn.metrics import roc_auc_score

SEEDS = range(3)


def get_key(path: str | Path) -> str:
    """Return `class/file`."""
    return "/".join(Path(path).parts[-2:])


def is_development_image(key: str) -> bool:
    item_number = re.search(r"\d+", Path(key).name)
    return bool(item_number and int(item_number[0]) % 3 == 0)


def compute_aurocs(scores: Mapping[str, float]) -> list[float]:
    """Return the image AUROC of the held-out test images, and that of all test images."""
    held_out_keys = [key for key in scores if not is_development_image(key)]
    return [
        roc_auc_score([not key.startswith("good/") for key in keys], [scores[key] for key in keys])
        for keys in (held_out_keys, list(scores))
    ]


def print_measurement(name: str, measurement: Measurement, scores: Mapping[str, float]) -> None:
    aurocs = [*compute_aurocs(scores), measurement.result["pixel_auroc"]]
    cost = f"{measurement.seconds:.0f} s", f"{measurement.peak_gigabytes:.1f} GB"
    print_row(name, *map("{:.1%}".format, aurocs), *cost)


def compare_with_peer(dataset: Path, tools: list[str]) -> None:
    print_header("", "Held-out AUROC", "AUROC", "Pixel AUROC", "Time", "Peak memory")
    if "hubel" in tools:
        with create_temporary_directory() as directory:
            model = directory / "model"
            measurement = measure_commands(
                [*HUBEL, "train", dataset, "--task", "anomaly", "--out", model],
                [*HUBEL, "evaluate", model, dataset, "--json"],
                cache_directory=directory / "cache",
            )
            output = measure_commands([*HUBEL, "predict", model, dataset / "test", "--json"])
        rows = map(json.loads, output.stdout.splitlines())
        print_measurement(
            "Hubel", measurement, {get_key(row["path"]): row["score"] for row in rows}
        )
    if "patchcore" in tools:
        with copy_data(dataset) as copy:
            measurement = measure_peer("anomalib_patchcore", copy)
        print_measurement("PatchCore", measurement, measurement.result["scores"])


def measure_shots(dataset: Path, image_counts: list[int]) -> None:
    """Print the mean scores over `SEEDS` for each number of training images. 0 means all."""
    import hubel
    from hubel.data.decoding import decode_samples
    from hubel.inference.evaluation import Evaluation
    from hubel.inference.features import compute_logits_from_cache
    from hubel.inference.pixel_metrics import add_pixel_auroc

    paths = sorted((dataset / "train" / "good").iterdir())
    print_header("Images", "Held-out AUROC", "AUROC", "Pixel AUROC", "Recall", "False positives")
    for image_count in image_counts:
        rows = []
        for seed in SEEDS if image_count else [0]:
            indices = np.random.default_rng(seed).permutation(len(paths))[: image_count or None]
            model = hubel.train([paths[index] for index in sorted(indices)], task="anomaly")
            task, preprocessor = model.card.task, model.card.preprocessing
            test = model.load_labeled_dataset(dataset)
            decoded = decode_samples(test.samples, preprocessor)
            outputs = compute_logits_from_cache(model.network, decoded, model.engine.device_context)
            evaluation = Evaluation.from_predictions(task, decoded.samples, outputs, "image")
            add_pixel_auroc(evaluation, task, test.masks, preprocessor)
            keys = (get_key(sample.source.name) for sample in decoded.samples)
            aurocs = compute_aurocs(dict(zip(keys, task.get_scores(outputs), strict=True)))
            names = "pixel_auroc", "recall", "false_positive_rate"
            rows.append([*aurocs, *(evaluation[name] for name in names)])
        print_row(image_count or len(paths), *map("{:.1%}".format, np.mean(rows, 0)))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("measurement", choices=["peer", "shots"])
    parser.add_argument("dataset", type=Path, metavar="DATASET")
    tools = ["hubel", "patchcore"]
    parser.add_argument("--tools", nargs="+", choices=tools, default=tools)
    parser.add_argument("--images", nargs="+", type=int, default=[0, 20, 5], help="0 means all")
    arguments = parser.parse_args()
    if arguments.measurement == "peer":
        compare_with_peer(arguments.dataset, arguments.tools)
    else:
        measure_shots(arguments.dataset, arguments.images)


if __name__ == "__main__":
    main()
