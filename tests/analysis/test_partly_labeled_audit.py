"""`hubel audit` on data in which some or all labels are missing."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image
from support.commands import run_hubel
from support.datasets import generate_reviews, write_table
from support.images import write_class_directories

import hubel


def get_names(paths):
    return sorted(Path(path).name for path in paths)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """A flat directory whose file names start with the class."""
    root = tmp_path_factory.mktemp("unlabeled")
    (directory := root / "photos").mkdir()
    for path in write_class_directories(root / "source", {"bars": 22, "disc": 22}):
        path.rename(directory / f"{path.parent.name}{path.name}")
    shutil.copy(directory / "bars0.png", directory / "copy.png")
    Image.fromarray(load_sample_image("china.jpg")).save(directory / "temple.jpg")
    (directory / "broken.png").write_bytes(b"")
    return directory


@pytest.fixture(scope="module")
def partly_labeled(photos):
    """The audit of a table in which every third shape, and each other file, has no label."""
    rows = [
        (path, path.name[:4] if index % 3 != 2 and path.name[:4] in ("bars", "disc") else "")
        for index, path in enumerate(sorted(photos.iterdir()))
    ]
    result = hubel.audit(
        write_table(photos.parent / "t.csv", ["path", "label"], rows), effort="fast"
    )
    result.write_labels(photos.parent / "audit.csv")
    table = pd.read_csv(photos.parent / "audit.csv", keep_default_na=False)
    empty_names = get_names(path for path, label in rows if not label and path.stem != "broken")
    return SimpleNamespace(record=result.to_json(), table=table, empty_names=empty_names)


def test_an_unlabeled_directory_has_duplicates_unreadable_files_and_outliers(photos):
    flags = "--json", "--effort", "fast", "--report", "report.html"
    [record] = run_hubel("audit", photos, *flags).records
    assert list(map(get_names, record["duplicates"])) == [["bars0.png", "copy.png"]]
    assert get_names(row["path"] for row in record["unreadable"]) == ["broken.png"]
    assert get_names(record["outliers"][:1]) == ["temple.jpg"]
    assert (len(record["unlabeled"]), record["classes"]) == (46, {})
    assert pd.read_csv(record["table"])["label"].isna().all()


def test_each_empty_row_gets_a_suggestion(partly_labeled):
    suggestions = partly_labeled.record["suggestions"]
    assert get_names(row["path"] for row in suggestions) == partly_labeled.empty_names
    shapes = [row for row in suggestions if Path(row["path"]).name[:4] in ("bars", "disc")]
    assert all(Path(row["path"]).name[:4] == row["suggested"] for row in shapes)


def test_a_suggestion_is_not_written_as_the_label(partly_labeled):
    filled = partly_labeled.table.query("label != suggested")
    assert len(filled) > 10
    assert set(filled["label"]) == {""}


def test_a_missing_label_is_no_conflict_and_no_class(partly_labeled):
    record = partly_labeled.record
    assert (len(record["duplicates"]), record["conflicts"]) == (1, [])
    assert sum(record["classes"].values()) == record["count"] - len(partly_labeled.empty_names)


def test_files_beside_the_class_directories_get_suggestions():
    paths = write_class_directories(Path("d"), {"bars": 8, "disc": 8})
    paths[0].rename("d/loose.png")
    record = hubel.audit("d", effort="fast").to_json()
    assert [(row["path"], row["suggested"]) for row in record["suggestions"]] == [
        ("d/loose.png", "bars")
    ]


def test_a_single_class_is_audited_without_a_label_check():
    write_class_directories(Path("d"), {"disc": 3})
    result = hubel.audit("d", effort="fast")
    assert (result.labels, result.has_label_check) == (["disc"] * 3, False)


def test_empty_rows_of_a_text_table_get_suggestions():
    rows = list(generate_reviews(100, np.random.default_rng(0)))
    table = write_table("t.csv", ["text", "label"], rows[:90] + [(row[0], "") for row in rows[90:]])
    suggestions = hubel.audit(table, epochs=6).suggestions
    assert [row.sample_index for row in suggestions] == list(range(90, 100))
    assert sum(row.suggested == rows[row.sample_index][1] for row in suggestions) >= 8


def test_texts_without_labels_have_duplicates():
    rows = [("What a fine film", ""), ("Nobody liked the plot", ""), ("What a fine film", "")]
    result = hubel.audit(write_table("t.csv", ["text", "label"], rows))
    assert [group.tolist() for group in result.duplicates] == [[0, 2]]
