"""Measure out-of-distribution detection: new classes, unrelated images and new speakers.

`classes` trains without each class in turn, and ranks its test images against the known classes'.
`unrelated` trains on subsets of several sizes, and ranks unrelated images against the test images.
`speakers` reports how often an audio model flags the recordings that it classifies correctly.

Features come from the cache, so each image passes through a frozen backbone only once.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import create_parser, print_header, print_row
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

import hubel
from hubel.core.dataset import ReadOptions, Sample
from hubel.core.input_source import InputSource
from hubel.data.decoding import decode_samples
from hubel.data.loading import load_dataset
from hubel.inference.features import extract_frozen_features
from hubel.runtime.device import DeviceContext
from hubel.utils.sequences import sample_evenly


def split_dataset(directory: Path, holds_out: bool) -> tuple[list[Sample], list[Sample]]:
    """Return the training and test samples. With `holds_out`, a fifth of `train` is the test."""
    samples = load_dataset(directory / "train", ReadOptions()).samples
    if holds_out:
        is_test = np.random.default_rng(0).random(len(samples)) < 0.2
        return tuple([samples[i] for i in np.flatnonzero(mask)] for mask in (~is_test, is_test))
    return samples, load_dataset(directory / "test", ReadOptions()).samples


def train_model(samples: Sequence[Sample], fields: dict[str, Any]) -> hubel.Model:
    paths = [sample.source.location for sample in samples]
    return hubel.train((paths, [sample.labels[0] for sample in samples]), **fields)


def compute_scores(model: hubel.Model, samples: Sequence[Sample]) -> NDArray[Any]:
    """Return the model's OOD scores, which are above 0 for flagged samples."""
    network = model.network.with_new_head(model.card.task.output_count)
    network.set_output_scorer(None)  # As in training, so that the cache key is the same.
    decoded = decode_samples(samples, model.card.preprocessing)
    store, _ = extract_frozen_features(network, decoded, DeviceContext.select("cpu", "float32"))
    features, head = torch.from_numpy(store[range(len(store))]), model.network.head
    with torch.no_grad():
        return model.network.ood_detector(features[:, head.embedding_slice], head(features)).numpy()


def measure_classes(datasets: Sequence[Path], holds_out: bool, fields: dict[str, Any]) -> None:
    print_header("Dataset", "Mean AUROC", "New class flagged", "Known classes flagged")
    for dataset in datasets:
        train, test = split_dataset(dataset, holds_out)
        results = []
        for labels in sorted({sample.labels for sample in train}):
            model = train_model([sample for sample in train if sample.labels != labels], fields)
            scores = compute_scores(model, test)
            is_new = np.array([sample.labels == labels for sample in test])
            rates = [np.mean(scores[mask] > 0) for mask in (is_new, ~is_new)]
            results.append([roc_auc_score(is_new, scores), *rates])
        auroc, *rates = np.mean(results, 0)
        print_row(dataset.name, f"{auroc:.3f}", *(f"{rate:.1%}" for rate in rates))


def measure_unrelated(
    dataset: Path, directories: Sequence[Path], holds_out: bool, seeds: int, fields: dict[str, Any]
) -> None:
    train, test = split_dataset(dataset, holds_out)
    paths = [x for path in directories for x in sample_evenly(sorted(path.rglob("*.jpg")), 100)]
    unrelated = [Sample(InputSource(str(path), path), ()) for path in paths]
    print_header("Training images", "Detected at 5% false alarms", "Flagged", "Test images flagged")
    for count, run_count in (40, seeds), (100, seeds), (len(train), 1):
        results = []
        for seed in range(run_count):
            indices = np.random.default_rng(seed).permutation(len(train))[:count]
            model = train_model([train[index] for index in indices], fields)
            known, other = compute_scores(model, test), compute_scores(model, unrelated)
            masks = other > np.quantile(known, 0.95), other > 0, known > 0
            results.append([mask.mean() for mask in masks])
        print_row(count, *(f"{rate:.1%}" for rate in np.mean(results, 0)))


def measure_speakers(model_directory: Path, table: Path) -> None:
    samples = load_dataset(table, ReadOptions()).samples
    predictions = hubel.load(model_directory).predict([x.source.location for x in samples])
    is_flagged = np.array([prediction.unfamiliar for prediction in predictions])
    is_correct = np.array([p.label in x.labels for p, x in zip(predictions, samples, strict=True)])
    print_header("Prediction", "Recordings", "Flagged")
    for name, mask in ("correct", is_correct), ("wrong", ~is_correct):
        print_row(name, mask.sum(), f"{is_flagged[mask].mean():.1%}")


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("measurement", choices=["classes", "unrelated", "speakers"])
    parser.add_argument(
        "paths",
        type=Path,
        nargs="+",
        help="classes: directories with `train` and `test`; unrelated: one of those, then "
        "directories of other JPEGs; speakers: a model and a table",
    )
    parser.add_argument("--hold-out", action="store_true", help="test on a fifth of `train`")
    parser.add_argument("--frozen", action="store_true", help="never fine-tune")
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    fields = {"device": "cpu", "precision": "float32"} | ({"epochs": 0} if arguments.frozen else {})
    first_path, *other_paths = arguments.paths
    match arguments.measurement:
        case "classes":
            measure_classes(arguments.paths, arguments.hold_out, fields)
        case "unrelated":
            measure_unrelated(first_path, other_paths, arguments.hold_out, arguments.seeds, fields)
        case "speakers":
            measure_speakers(first_path, *other_paths)


if __name__ == "__main__":
    main()
