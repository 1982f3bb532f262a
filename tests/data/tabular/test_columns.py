import pytest
from support.readers import EXPECTED_SUMMARY, format_rows, load, load_summary, write_image_table

from hubel.errors import DataError

AMBIGUOUS_TABLE = "path,label,class\n" + format_rows("{path},{label},x{stem}\n")


def test_ambiguous_label_columns_are_named_with_the_option():
    with pytest.raises(DataError, match=r"label, class.*--label-column"):
        load(write_image_table(AMBIGUOUS_TABLE))


def test_requested_column_is_matched_case_insensitively():
    table = write_image_table(AMBIGUOUS_TABLE)
    assert load_summary(table, label_column="Label") == EXPECTED_SUMMARY


def test_rows_without_a_file_or_label_are_skipped_and_named():
    text = "path,label\nimg/a.png,x\ngone.png,y\n,y\nimg/b.png,\nimg/c.png,z\n"
    dataset = load(write_image_table(text))
    assert [(sample.source.name, sample.labels) for sample in dataset.samples] == [
        ("img/a.png", ("x",)),
        ("img/c.png", ("z",)),
    ]
    assert list(map(str, dataset.skipped)) == [
        "t.csv, row 3: the file 'gone.png' does not exist",
        "t.csv, row 4: the path is empty",
        "img/b.png: its row has no label",
    ]


def test_split_and_group_columns():
    text = "path,label,Split,Patient ID\nimg/a.png,x,Train,p1\nimg/b.png,y,val,p2\n"
    samples = load(write_image_table(text)).samples
    expected = [("train", "p1"), ("valid", "p2")]
    assert [(sample.split, sample.group_id) for sample in samples] == expected


def test_empty_label_column_is_not_replaced_by_another():
    with pytest.raises(DataError, match="'label' is empty"):
        load(write_image_table("path,label,camera\nimg/a.png,,x\nimg/b.png,,x\n"))


def test_binary_column_with_a_group_name_is_a_class():
    dataset = load(write_image_table("path,phone,speaker\nimg/a.png,1,1\nimg/b.png,0,1\n"))
    sample = dataset.samples[0]
    assert (sample.labels, sample.split, sample.group_id) == (("phone", "speaker"), "train", "")


def test_many_files_with_conflicting_rows_require_a_task():
    text = "path,label\nimg/a.png,x\nimg/a.png,y\nimg/b.png,x\nimg/b.png,z\n"
    with pytest.raises(DataError, match="2 files different labels"):
        load(write_image_table(text))
