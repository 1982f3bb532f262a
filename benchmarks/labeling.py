"""The effort and the latency of `hubel label`.

    python benchmarks/labeling.py effort DATASET...
    python benchmarks/labeling.py first-grid DIRECTORY...
    python benchmarks/labeling.py next-grid 2000 100000

`effort` takes datasets with class directories in `train` and `test`. Their labels stand in for the
user, who corrects each wrong suggestion with one key and confirms each grid with another.
"""

import json
import os
import statistics
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from common import HUBEL, create_parser, create_temporary_directory, print_header, print_row
from fastapi.testclient import TestClient

from hubel.api.label import open_session
from hubel.config.recipe import Recipe
from hubel.core.dataset import Dataset, ReadOptions, Sample
from hubel.core.input_source import InputSource
from hubel.data.loading import load_dataset
from hubel.deploy.labeling_app import create_labeling_app
from hubel.labeling.edits import AssignLabels, Assignment, CreateClass
from hubel.labeling.extractors import ExtractedBatch, FeatureExtractor
from hubel.labeling.grids import GridQuery
from hubel.labeling.session import LabelingSession
from hubel.labeling.store import LabelStore
from hubel.training.preparation import prepare_run
from hubel.training.strategies.linear_probe import fit_linear_probe
from hubel.utils.logging import logger

# What fits into a window of 1280 x 760 pixels.
GRID_SIZE = 21
MAX_ACCURACY_GAP = 0.02
# The numbers of viewed images at which a model is trained.
CHECKPOINTS = [GRID_SIZE * count for count in (2, 3, 5, 6, 8, 10, 12, 15, 18, 22, 27, 33, 40, 48)]


class ProbeScorer:
    """Fits the linear probe of `hubel train` to any labels, and scores it on the test split."""

    def __init__(self, directory: Path, recipe: Recipe) -> None:
        dataset = load_dataset(directory, ReadOptions())
        self.prepared = prepare_run(dataset, Recipe.create(recipe, epochs=0))
        samples = self.prepared.data.decoded.samples
        self.paths = [Path(sample.source.location) for sample in samples]
        self.labels = [sample.labels for sample in samples]
        is_test = np.array([sample.split == "test" for sample in samples])
        self.train_indices, self.test_indices = np.flatnonzero(~is_test), np.flatnonzero(is_test)

    def score_labels(self, labels_by_index: dict[int, tuple[str, ...]]) -> float:
        data = self.prepared.data
        indices = np.array(sorted(labels_by_index))
        targets = data.targets.copy()
        targets[indices] = data.task.encode_targets([labels_by_index[index] for index in indices])
        prepared = replace(self.prepared, data=replace(data, targets=targets))
        outputs = fit_linear_probe(prepared, indices).head.compute_outputs(self.test_indices)
        return float(np.mean(outputs.argmax(1) == data.targets[self.test_indices]))

    def score_true_labels(self, indices: np.ndarray) -> float:
        return self.score_labels({index: self.labels[index] for index in indices})


class SimulatedUser:
    """Labels links to the training images, whose names reveal nothing and depend on `seed`."""

    def __init__(self, scorer: ProbeScorer, recipe: Recipe, seed: int, stack: ExitStack) -> None:
        directory = stack.enter_context(create_temporary_directory())
        (directory / "images").mkdir()
        self.index_by_name = {}
        for number, index in enumerate(
            np.random.default_rng(seed).permutation(scorer.train_indices)
        ):
            link = directory / "images" / f"{number}{scorer.paths[index].suffix}"
            link.symlink_to(scorer.paths[index])
            self.index_by_name[str(link)] = index
        self.scorer, self.table_path = scorer, directory / "labels.csv"
        class_names = scorer.prepared.data.task.output_names
        self.session = stack.enter_context(
            open_session(directory / "images", self.table_path, recipe, class_names)
        )
        self.session.wait_for_index()
        self.viewed_count = self.key_count = self.tap_count = 0

    def label_until(self, viewed_count: int) -> None:
        while self.viewed_count < viewed_count:
            tiles = self.session.get_grid(GridQuery(size=GRID_SIZE))["tiles"]
            if not tiles:
                return
            assignments = []
            for tile in tiles:
                labels = self.scorer.labels[self.index_by_name[tile["name"]]]
                assignments.append(Assignment(index=tile["index"], labels=labels))
                if labels != tile["labels"]:
                    self.key_count += 1
                    # A touch screen has a button for the alternative. Otherwise it needs two taps.
                    self.tap_count += 1 if labels == tile["alternative"] else 2
            self.session.apply_edit(AssignLabels(assignments=assignments))
            self.viewed_count += len(tiles)
            self.key_count += 1
            self.tap_count += 1

    def score_table(self, uses_suggestions: bool = True) -> float:
        self.session.save_suggestions()
        return self.scorer.score_labels(
            {
                self.index_by_name[sample.source.location]: sample.labels
                for sample in load_dataset(self.table_path, ReadOptions()).samples
                if uses_suggestions or not sample.is_suggestion
            }
        )


def measure_random_order(scorer: ProbeScorer, target: float, seed_count: int) -> int:
    """Return how many labels in random order reach a mean accuracy of `target`."""
    orders = [np.random.default_rng(s).permutation(scorer.train_indices) for s in range(seed_count)]
    for count in CHECKPOINTS:
        if statistics.mean(scorer.score_true_labels(order[:count]) for order in orders) >= target:
            return count
    return len(scorer.train_indices)


def benchmark_effort(directory: Path, recipe: Recipe, seed_count: int) -> None:
    """Print the means over the seeds at each checkpoint, until the target is reached."""
    scorer = ProbeScorer(directory, recipe)
    image_count = len(scorer.train_indices)
    full_accuracy = scorer.score_true_labels(scorer.train_indices)
    target = full_accuracy - MAX_ACCURACY_GAP
    print(f"\n{directory.name}: {full_accuracy:.1%} from all {image_count:,} labels\n")
    print_header("Viewed", "Keys", "Taps", "Test accuracy", "Estimate", "Changed by half")
    with ExitStack() as stack:
        users = [SimulatedUser(scorer, recipe, seed, stack) for seed in range(seed_count)]
        for count in CHECKPOINTS:
            for user in users:
                user.label_until(count)
            accuracy = statistics.mean(user.score_table() for user in users)
            estimates = [user.session.get_status()["estimate"] for user in users]
            print_row(
                count,
                f"{statistics.mean(user.key_count for user in users):.0f}",
                f"{statistics.mean(user.tap_count for user in users):.0f}",
                f"{accuracy:.1%}",
                *(
                    f"{statistics.mean(entry[key] for entry in estimates):.1%}"
                    if all(estimates)
                    else ""
                    for key in ("accuracy", "changed_fraction")
                ),
            )
            if accuracy >= target:
                break
        user_accuracy = statistics.mean(user.score_table(False) for user in users)
    print(f"\nThe last row without the suggestions: {user_accuracy:.1%}")
    random_count = measure_random_order(scorer, target, seed_count)
    print(f"Random order needs {random_count} labels for {target:.1%}", flush=True)


def fetch_url(url: str, dataset_id: str = "") -> bytes:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(urllib.request.Request(url, headers={"Dataset-Id": dataset_id})) as response:
        return response.read()


def benchmark_first_grid(directories: list[Path], image_count: int) -> None:
    """Print the time from the start of the command until a grid's thumbnails have arrived."""
    paths = sorted(path for root in directories for path in root.resolve().rglob("*.jpg"))
    with create_temporary_directory() as directory:
        (directory / "images").mkdir()
        for number, path in enumerate(islice(cycle(paths), image_count)):
            # The suffix makes each copy a new file for the cache.
            content = path.read_bytes() + str(number).encode()
            (directory / "images" / f"{number}.jpg").write_bytes(content)
        command = [*HUBEL, "label", "images", "--port", "0", "--no-browser"]
        environment = os.environ | {"HUBEL_CACHE": str(directory / "cache")}
        start_time = time.perf_counter()
        with subprocess.Popen(
            command, cwd=directory, env=environment, stdout=subprocess.PIPE, text=True
        ) as process:
            try:
                url = process.stdout.readline().strip()
                dataset_id = json.loads(fetch_url(f"{url}status"))["dataset_id"]
                while not (tiles := json.loads(fetch_url(f"{url}grid", dataset_id))["tiles"]):
                    time.sleep(0.4)  # The page polls at this interval.
                image_urls = [f"{url}images/{tile['index']}?size=384" for tile in tiles]
                with ThreadPoolExecutor(6) as executor:
                    list(executor.map(fetch_url, image_urls, cycle([dataset_id])))
                print(f"First grid of {image_count:,}: {time.perf_counter() - start_time:.1f} s")
                while json.loads(fetch_url(f"{url}status"))["is_indexing"]:
                    time.sleep(0.4)
                print(f"All features: {time.perf_counter() - start_time:.1f} s")
            finally:
                process.terminate()


class SyntheticExtractor(FeatureExtractor):
    """Gives the image `N.jpg` noisy features around the center of class N % `class_count`."""

    def __init__(self, class_count: int, width: int = 512) -> None:
        self.rng = np.random.default_rng(0)
        self.centers = 0.15 * self.rng.standard_normal((class_count, width), np.float32)

    def extract_batch(self, samples: list[Sample]) -> ExtractedBatch:
        numbers = np.array([int(Path(sample.source.name).stem) for sample in samples])
        features = self.centers[numbers % len(self.centers)]
        features += self.rng.standard_normal(features.shape, np.float32)
        digests = [sample.source.name.encode() for sample in samples]
        return ExtractedBatch([], features, features.shape[1:], digests, [None] * len(samples))

    def find_duplicates(self, samples: list[Sample]) -> np.ndarray:
        return np.arange(len(samples))


def benchmark_next_grid(image_count: int, grid_count: int = 20, class_count: int = 10) -> None:
    """Time the requests that follow Enter: saving the labels, the status and the next grid."""
    with create_temporary_directory() as directory:
        paths = [directory / "images" / f"{number}.jpg" for number in range(image_count)]
        dataset = Dataset("images", [Sample(InputSource(str(path), path), ()) for path in paths])
        store = LabelStore(directory / "labels.csv", dataset, [])
        extractor = SyntheticExtractor(class_count)
        with LabelingSession(dataset, [], store, extractor, Recipe()) as session:
            session.wait_for_index()
            for number in range(class_count):
                session.apply_edit(CreateClass(name=str(number)))
            headers = {"Dataset-Id": session.dataset_id}
            client = TestClient(create_labeling_app(session), "http://localhost", headers=headers)
            tiles = client.get("/grid").json()["tiles"]
            for description in ("labels only", "with a saved suggestion for every image"):
                durations, cpu_start_time = [], time.process_time()
                for _ in range(grid_count):
                    assignments = [
                        {"index": tile["index"], "labels": [str(tile["index"] % class_count)]}
                        for tile in tiles
                    ]
                    start_time = time.perf_counter()
                    edit = {"type": "assign", "assignments": assignments}
                    client.post("/edit", json=edit).raise_for_status()
                    client.get("/status").raise_for_status()
                    tiles = client.get("/grid").json()["tiles"]
                    durations.append(time.perf_counter() - start_time)
                cpu_seconds = (time.process_time() - cpu_start_time) / grid_count
                seconds = statistics.median(durations), max(durations), cpu_seconds
                print_row(f"{image_count:,}", description, *(f"{1000 * s:.0f} ms" for s in seconds))
                session.save_suggestions()


def main() -> None:
    parser = create_parser(__doc__)
    subparsers = parser.add_subparsers(dest="benchmark", required=True)
    effort = subparsers.add_parser("effort", help="count the actions that a good model needs")
    effort.add_argument("datasets", nargs="+", type=Path)
    effort.add_argument("--seeds", type=int, default=3)
    first_grid = subparsers.add_parser("first-grid", help="time a start with an empty cache")
    first_grid.add_argument("directories", nargs="+", type=Path, help="sources of JPEG files")
    first_grid.add_argument("--count", type=int, default=2000)
    next_grid = subparsers.add_parser("next-grid", help="time a grid, on synthetic features")
    next_grid.add_argument("counts", nargs="+", type=int)
    next_grid.add_argument("--grids", type=int, default=20)
    arguments = parser.parse_args()
    logger.setLevel("WARNING")
    if arguments.benchmark == "effort":
        for directory in arguments.datasets:
            benchmark_effort(directory, Recipe(precision="float32"), arguments.seeds)
    elif arguments.benchmark == "first-grid":
        benchmark_first_grid(arguments.directories, arguments.count)
    else:
        print_header("Images", "Table", "Median", "Maximum", "Mean CPU time")
        for count in arguments.counts:
            benchmark_next_grid(count, arguments.grids)


if __name__ == "__main__":
    main()
