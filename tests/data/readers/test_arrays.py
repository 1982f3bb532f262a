import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.readers import load, load_labels

from hubel.errors import DataError

IMAGES = np.arange(48, dtype=np.uint8).reshape(3, 4, 4)
LABELS = np.array([1, 0, 1], np.uint8)
EXPECTED = [(0, "1", "train"), (16, "0", "train"), (32, "1", "train")]


def load_first_pixels(source):
    return [
        (int(sample.source.load_content()[0, 0]), *sample.labels, sample.split)
        for sample in load(source).samples
    ]


@pytest.mark.parametrize(
    "source",
    [
        pytest.param((IMAGES, LABELS), id="arrays"),
        pytest.param((IMAGES, np.eye(2)[LABELS]), id="one-hot"),
        pytest.param((list(IMAGES), LABELS.tolist()), id="lists"),
        pytest.param(pd.DataFrame({"image": list(IMAGES), "label": LABELS}), id="DataFrame"),
    ],
)
def test_in_memory_sources(source):
    assert load_first_pixels(source) == EXPECTED


def test_ragged_lists_are_multilabel():
    assert load_labels((IMAGES, [[0], [1], [0, 1]])) == [("0",), ("1",), ("0", "1")]


def test_lengths_must_match():
    with pytest.raises(DataError, match="3 inputs but 2 labels"):
        load((IMAGES, LABELS[:2]))


def test_npz_with_class_names():
    np.savez("named.npz", images=IMAGES, labels=LABELS, classes=["no", "yes, sir"])
    assert load_labels("named.npz") == [("yes, sir",), ("no",), ("yes, sir",)]


def test_npz_with_keras_splits():
    np.savez("k.npz", x_train=IMAGES, y_train=LABELS[:, None], x_test=IMAGES[:1], y_test=LABELS[:1])
    assert load_first_pixels("k.npz") == [*EXPECTED, (0, "1", "test")]


def test_npz_is_never_unpickled():
    np.savez("pickled.npz", images=np.array([{}]), labels=[0])
    with pytest.raises(DataError, match="allow_pickle"):
        load("pickled.npz")


@pytest.mark.parametrize("source", ["mnist", "mnist/train-images-idx3-ubyte.gz"])
def test_idx_files(source):
    Path("mnist").mkdir()
    for name, array in [("images-idx3", IMAGES), ("labels-idx1", LABELS)]:
        header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
        Path(f"mnist/train-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    assert load_first_pixels(source) == EXPECTED


def test_idx_file_that_ends_inside_its_magic_number_is_rejected():
    for name in ("images-idx3-ubyte", "labels-idx1-ubyte"):
        Path(name).write_bytes(b"\0\0\x08")
    with pytest.raises(DataError, match="not an IDX file"):
        load("images-idx3-ubyte")
