import json
from pathlib import Path

import pytest
from support.readers import load, write_images

from hubel.errors import DataError


def test_captions_are_grouped_by_image_in_a_sibling_directory():
    write_images("train2017/1.png")
    document = {
        "images": [{"id": 7, "file_name": "1.png"}],
        "annotations": [{"image_id": 7, "caption": text} for text in ("A cat.", "A pet, asleep.")],
    }
    Path("annotations").mkdir()
    Path("annotations/captions.json").write_text(json.dumps(document))
    dataset = load("annotations/captions.json")
    assert dataset.task_name == "caption"
    assert [sample.labels for sample in dataset.samples] == [("A cat.", "A pet, asleep.")]


def test_other_json_is_rejected():
    Path("other.json").write_text("[]")
    with pytest.raises(DataError, match="not a file of COCO captions"):
        load("other.json")
