import pytest
from support.readers import load, load_summary, write_image_table

from hubel.errors import DataError

EXPORT = """<?xml version="1.0" encoding="utf-8"?>
<annotations>
  <image name="a.png" subset="Train"><tag label="café"/></image>
  <image name="b.png" subset="Validation"><tag label="hen, Gallus"/></image>
  <image name="c.png" subset="default"/>
</annotations>"""


def test_tags_are_labels_and_subsets_are_splits():
    summary = load_summary(write_image_table(EXPORT, "t.xml"))
    assert summary == [("a", ("café",), "train"), ("b", ("hen, Gallus",), "valid")]


def test_image_without_a_tag_is_negative_only_on_request():
    assert load(write_image_table(EXPORT, "t.xml")).skipped[0].reason == "the image has no tag"
    assert load("t.xml", task_name="multilabel").samples[2].labels == ()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (EXPORT.replace("<tag", "<box"), "CVAT export of boxes.*object detection"),
        ("<annotation><filename>a.png</filename><object/></annotation>", "Pascal VOC"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><annotations>&b;</annotations>', "entities"),
        (EXPORT[:-5], "not valid XML"),
        ("<html/>", "no image tags"),
    ],
)
def test_other_xml_is_rejected(text, message):
    with pytest.raises(DataError, match=message):
        load(write_image_table(text, "t.xml"))
