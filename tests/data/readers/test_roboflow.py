from support.readers import load, write_image_table


def test_every_column_is_a_class_except_unlabeled():
    text = "filename, Unlabeled, group, label\na.png, 0, 1, 0\nb.png, 0, 0, 1\nc.png, 1, 0, 0\n"
    dataset = load(write_image_table(text, "img/_classes.csv"))
    assert dataset.task_name == "label"
    assert [sample.labels for sample in dataset.samples] == [("group",), ("label",)]
    assert [error.reason for error in dataset.skipped] == ["it is not annotated"]
