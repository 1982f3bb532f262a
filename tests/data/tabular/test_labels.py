import pytest
from support.readers import ROWS, load, write_image_table

from hubel.errors import DataError


def load_label_cells(cells, task_name=None):
    rows = "".join(f"{path}\t{cell}\n" for (path, _), cell in zip(ROWS, cells, strict=True))
    return load(write_image_table("path\tlabel\n" + rows), task_name=task_name)


@pytest.mark.parametrize(
    ("text", "task_name"),
    [
        ('path,labels\nimg/a.png,"dog, sea"\nimg/b.png,dog\nimg/c.png,\nimg/d.png,sea', None),
        ("path;tags\nimg/a.png;dog|sea\nimg/b.png;dog\nimg/c.png;\nimg/d.png;sea", None),
        ("path,tags\nimg/a.png,dog sea\nimg/b.png,dog\nimg/c.png,\nimg/d.png,sea", "multilabel"),
        (
            "path\ty\nimg/a.png\t['dog', 'sea']\nimg/b.png\t['dog']\n"
            "img/c.png\t[]\nimg/d.png\t['sea']",
            None,
        ),
        ("path,dog,sea\nimg/a.png,1,1\nimg/b.png,1,0\nimg/c.png,0,0\nimg/d.png,0,1", None),
        (
            "path,label\nimg/a.png,dog\nimg/a.png,sea\nimg/b.png,dog\nimg/c.png,\nimg/d.png,sea",
            "multilabel",
        ),
    ],
    ids=["commas", "bars", "spaces", "list literals", "binary columns", "row per label"],
)
def test_multilabel_formats(text, task_name):
    dataset = load(write_image_table(text), task_name=task_name)
    assert dataset.task_name == "multilabel"
    assert [sample.labels for sample in dataset.samples] == [("dog", "sea"), ("dog",), (), ("sea",)]


@pytest.mark.parametrize(
    "text",
    [
        'path,label\nimg/a.png,"tench, Tinca"\nimg/b.png,"hen, Gallus"\n',
        "path,label\nimg/a.png,red apple\nimg/b.png,apple\nimg/c.png,red pear",
        "path,dog,sea\nimg/a.png,0,1\nimg/b.png,1,0\n",
    ],
    ids=["commas", "spaces", "one-hot columns"],
)
def test_single_labels_that_resemble_lists(text):
    assert load(write_image_table(text)).task_name == "label"


def test_cells_that_could_be_one_label_or_several_require_a_task():
    text = "path;label\nimg/a.png;apple, red\nimg/b.png;pear, red\nimg/c.png;pear, green"
    with pytest.raises(DataError, match="--task"):
        load(write_image_table(text))


@pytest.mark.parametrize(
    ("cells", "task_name", "first_labels"),
    [
        (["dog,cat", "dog", "cat", "bird"], None, ("dog", "cat")),
        (["['dog' 'cat']", "dog", "[]", "bird"], None, ("dog", "cat")),
        (["[3 14]", "[3]", "[]", "[1]"], None, ("3", "14")),
        (["traffic light", "car", "bus", "car"], "multilabel", ("traffic light",)),
    ],
)
def test_lists_in_cells(cells, task_name, first_labels):
    dataset = load_label_cells(cells, task_name)
    assert dataset.task_name == "multilabel"
    assert dataset.samples[0].labels == first_labels


def test_invalid_cell_in_a_binary_column_is_named():
    text = "path,dog,sea\nimg/a.png,1,1\nimg/b.png,NA,0\nimg/c.png,0,0\nimg/d.png,0,1"
    with pytest.raises(DataError, match="'dog' contains NA"):
        load(write_image_table(text))
