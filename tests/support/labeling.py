"""Labeling sessions on tiny images whose pixels serve as features, so that no network runs."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image

from hubel.config.recipe import Recipe
from hubel.core.dataset import ReadOptions
from hubel.data.decoding import decode_samples
from hubel.labeling.edits import AssignLabels, Assignment
from hubel.labeling.extractors import ExtractedBatch, FeatureExtractor
from hubel.labeling.grids import GridQuery
from hubel.labeling.session import LabelingSession
from hubel.labeling.source import load_images
from hubel.labeling.store import LabelStore
from hubel.modalities.image.preprocessing import ImagePreprocessor

CLASS_NAMES = ("red", "green", "blue")


class PixelExtractor(FeatureExtractor):
    preprocessor = ImagePreprocessor(height=8, width=8)

    def extract_batch(self, samples):
        decoded = decode_samples(samples, self.preprocessor)
        count = len(decoded.samples)
        features = decoded.arrays[range(count)].reshape(count, 192).astype(np.float32)
        return ExtractedBatch(decoded.skipped, features, [192], decoded.digests, [None] * count)


def write_tinted_images(directory, count):
    """Write noise as `NUMBER.png`, tinted as `get_true_label` says."""
    directory = Path(directory)
    directory.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for number in range(count):
        pixels = rng.integers(0, 170, (8, 8, 3), np.uint8)
        pixels[..., number % 3] += 80
        Image.fromarray(pixels).save(directory / f"{number}.png")
    return directory


def get_true_label(name):
    return CLASS_NAMES[int(Path(name).stem) % 3]


def open_store(source, table_path="labels.csv"):
    return LabelStore(Path(table_path), *load_images(str(source), ReadOptions()))


@contextmanager
def open_pixel_session(source, table_path="labels.csv", class_names=CLASS_NAMES, extractor=None):
    dataset, source_samples = load_images(str(source), ReadOptions())
    store = LabelStore(Path(table_path), dataset, source_samples)
    store.annotations = store.annotations.add_classes(class_names)
    recipe = Recipe(effort="fast", size=32, precision="float32")
    extractor = extractor or PixelExtractor()
    with LabelingSession(dataset, source_samples, store, extractor, recipe) as session:
        session.wait_for_index()
        yield session


def assign_labels(session, labels_by_index, **fields):
    assignments = [Assignment(index=i, labels=labels) for i, labels in labels_by_index.items()]
    return session.apply_edit(AssignLabels(assignments=assignments, **fields))


def label_grids(session, count, get_labels=lambda name: [get_true_label(name)], **query):
    """Give `count` grids their true labels, and return those grids."""
    grids = []
    for _ in range(count):
        grids.append(session.get_grid(GridQuery(**query)))
        assign_labels(session, {t["index"]: get_labels(t["name"]) for t in grids[-1]["tiles"]})
    return grids
