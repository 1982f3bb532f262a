import json
from pathlib import Path

import pandas as pd
import pytest
from support.readers import EXPECTED_SUMMARY, ROWS, load, load_summary, write_image_table

from hubel.errors import DataError

FRAME = pd.DataFrame(ROWS, columns=["image", "kind"])
RECORDS = FRAME.to_dict("records")
DOCUMENTS = {
    **{name: FRAME.to_json(orient=name) for name in ("records", "columns", "index", "values")},
    **{name: FRAME.to_json(orient=name) for name in ("split", "table")},
    "lines": FRAME.to_json(orient="records", lines=True),
    "lists": json.dumps(FRAME.to_dict("list")),
    "wrapped": json.dumps({"version": 1, "items": RECORDS}),
    "label by path": json.dumps(dict(ROWS)),
    "paths by label": json.dumps(FRAME.groupby("kind")["image"].agg(list).to_dict()),
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_arrangements_of_a_table(name):
    assert sorted(load_summary(write_image_table(DOCUMENTS[name], "t.json"))) == EXPECTED_SUMMARY


def test_records_by_split():
    text = json.dumps({"train": RECORDS[:3], "val": RECORDS[3:]})
    samples = load(write_image_table(text, "t.json")).samples
    assert [sample.split for sample in samples] == ["train"] * 3 + ["valid"]


@pytest.mark.parametrize("text", ["", "[{", "[" * 100_000, "7", "null", '{"a": []}'], ids=len)
def test_invalid_document_is_rejected(text):
    Path("t.json").write_text(text)
    with pytest.raises(DataError, match=r"t\.json"):
        load("t.json")
