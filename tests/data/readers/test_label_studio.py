import json

import pytest
from support.readers import ROWS, load, load_labels, write_image_table

from hubel.errors import DataError


def create_annotation(*choices, control="animal", **fields):
    return {"result": [{"from_name": control, "value": {"choices": choices}}], **fields}


def write_export(*annotation_lists):
    tasks = [
        {"annotations": annotations, "data": {"image": f"/data/upload/1/0a1b2c3d-{path[4:]}"}}
        for (path, _), annotations in zip(ROWS, annotation_lists, strict=False)
    ]
    return write_image_table(json.dumps(tasks), "t.json")


def test_multiple_choices():
    dataset = load(write_export([create_annotation("cat", "dog")], [create_annotation("cat")]))
    assert dataset.task_name == "multilabel"
    assert [sample.labels for sample in dataset.samples] == [("cat", "dog"), ("cat",)]


def test_ground_truth_or_majority_decides_and_other_tasks_are_skipped():
    cat, dog = create_annotation("cat"), create_annotation("dog")
    truth = create_annotation("fox", ground_truth=True)
    canceled = create_annotation("cat", was_cancelled=True)
    dataset = load(write_export([cat, dog, dog], [cat, cat, truth], [cat, dog], [canceled]))
    assert dataset.task_name == "label"
    assert [sample.labels for sample in dataset.samples] == [("dog",), ("fox",)]
    assert list(map(str, dataset.skipped)) == [
        "t.json, row 3: its annotations disagree",
        "t.json, row 4: it is not annotated",
    ]


def test_several_controls_require_the_label_column():
    path = write_export([create_annotation("cat")], [create_annotation("dark", control="light")])
    with pytest.raises(DataError, match=r"animal, light.*--label-column"):
        load(path)
    assert load_labels(path, label_column="light") == [("dark",)]


def test_boxes_are_rejected_as_a_detection_export():
    box = {"result": [{"value": {"x": 1, "y": 1, "rectanglelabels": ["cat"]}}]}
    with pytest.raises(DataError, match="Label Studio export of regions, for object detection"):
        load(write_export([box]))


def test_csv_export_needs_no_label_column():
    text = (
        "annotation_id,annotator,choice,id,image,lead_time\n"
        "5,1,cat,1,/data/upload/1/a.png,2.5\n"
        '6,1,"{""choices"":[""cat"",""dog""]}",2,/data/upload/1/b.png,2.5\n'
        ",,,3,/data/upload/1/c.png,\n"
    )
    assert load_labels(write_image_table(text)) == [("cat",), ("cat", "dog")]
