import json
from pathlib import Path

import pandas as pd
import pyarrow
import pytest
from pyarrow import parquet
from support.readers import (
    EXPECTED_SUMMARY,
    ROWS,
    create_encoded_images,
    load,
    load_summary,
    write_images,
)
from support.training import train_quickly

import hubel
from hubel.errors import DataError


def test_column_of_paths():
    write_images(*(path for path, _ in ROWS))
    pd.DataFrame(ROWS, columns=["path", "label"]).to_parquet("t.parquet")
    assert load_summary("t.parquet") == EXPECTED_SUMMARY


def test_hugging_face_layout():
    write_images("a.png", "bb.png")
    Path("set/data").mkdir(parents=True)
    features = {"label": {"names": ["cat", "dog"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    images = [{"bytes": Path(name).read_bytes(), "path": name} for name in ("a.png", "bb.png")]
    for split, labels in [("train", [1, 0]), ("validation", [0, 0]), ("test", [-1, -1])]:
        table = pyarrow.table({"image": images, "label": labels}, metadata=metadata)
        parquet.write_table(table, f"set/data/{split}-00000-of-00001.parquet", row_group_size=1)
    summary = [
        (hubel.read_image(sample.source.load_content())[0, 0, 0], *sample.labels, sample.split)
        for sample in load("set").samples
    ]
    assert summary == [
        (5, "dog", "train"),
        (6, "cat", "train"),
        (5, "cat", "valid"),
        (6, "cat", "valid"),
    ]


def test_shard_with_a_corrupt_row_group_is_named():
    contents, labels = zip(*create_encoded_images(), strict=True)
    path = Path("p.parquet")
    parquet.write_table(pyarrow.table({"image": contents, "label": labels}), path)
    path.write_bytes(b"PAR1" + bytes(99) + path.read_bytes()[103:])
    with pytest.raises(DataError, match=r"shard p\.parquet"):
        train_quickly("p.parquet")
