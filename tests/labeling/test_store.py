import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from support.labeling import open_store

from hubel.core.dataset import ReadOptions
from hubel.data.loading import load_dataset
from hubel.errors import DataError, UsageError
from hubel.labeling import store as store_module
from hubel.labeling.annotations import Annotation


def commit_labels(store, *label_rows):
    annotations = store.annotations.add_classes(name for row in label_rows for name in row)
    items = [Annotation(annotations.resolve_labels(row)) for row in label_rows]
    store.commit(annotations.update_items(dict(enumerate(items))), "Label")


def read_training_labels(path="labels.csv"):
    samples = load_dataset(path, ReadOptions()).samples
    return {Path(sample.source.name).name: sample.labels for sample in samples}


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text("aB1.,;| '\"=[]{}#é", min_size=1).filter(str.strip), min_size=1, max_size=5)
)
@example(["red apple", "apple", "red"])
@example(["a,b", "a", "b"])
@example(["#N/A", "=1+1", "1.0", "NA"])
@example(["train", "test", "valid"])
def test_train_and_a_later_session_read_any_class_name_unchanged(few_photos, names):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "labels.csv")
        store = open_store(few_photos, path)
        commit_labels(store, *([name] for name in names))
        expected = [item.labels for item in store.annotations.items[: len(names)]]
        assert list(read_training_labels(path).values()) == expected
        assert open_store(few_photos, path).annotations == store.annotations


def test_table_is_valid_from_another_directory_after_a_move(few_photos, monkeypatch):
    commit_labels(open_store(few_photos), ["cat"], ["dog"])
    Path("moved").mkdir()
    shutil.move("photos", "moved")
    table_path = Path(shutil.move("labels.csv", "moved")).absolute()
    monkeypatch.chdir(table_path.anchor)
    assert read_training_labels(table_path) == {"0.png": ("cat",), "1.png": ("dog",)}


def test_images_in_an_archive_are_labeled_in_place(few_photos):
    archive = shutil.make_archive("archive", "zip", few_photos)
    commit_labels(open_store(archive), ["cat"], ["dog"])
    assert list(read_training_labels().values()) == [("cat",), ("dog",)]
    assert open_store(archive).annotations.count_user_labels() == {"cat": 1, "dog": 1}


def test_multilabel_table_tells_no_class_from_no_label(few_photos):
    store = open_store(few_photos)
    store.commit(store.annotations.set_multilabel(True), "Turn on")
    commit_labels(store, ["cat", "dog"], [])
    assert read_training_labels() == {"0.png": ("cat", "dog"), "1.png": ()}
    assert open_store(few_photos).annotations == store.annotations


def test_skips_and_empty_classes_survive_a_restart(few_photos):
    store = open_store(few_photos)
    annotations = store.annotations.add_classes(["zebra", "ant"])
    store.commit(annotations.update_items({3: Annotation(is_skipped=True)}), "Skip")
    assert open_store(few_photos).annotations == store.annotations


def test_undo_of_a_merge_restores_the_file(few_photos):
    store = open_store(few_photos)
    commit_labels(store, ["cat"], ["dog"])
    content = store.path.read_bytes()
    store.commit(store.annotations.rename_class("cat", "Dog"), "Merge")
    assert read_training_labels() == {"0.png": ("dog",), "1.png": ("dog",)}
    assert store.undo() == "Merge"
    assert store.path.read_bytes() == content


def test_failed_write_leaves_the_annotations_unchanged(few_photos, monkeypatch):
    def raise_disk_full(*_):
        raise OSError("No space left on device")

    store = open_store(few_photos)
    monkeypatch.setattr(store_module, "write_table", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        commit_labels(store, ["cat"])
    assert not store.annotations.has_user_label.any()
    assert not store.history


def test_row_of_a_missing_image_is_kept(few_photos):
    commit_labels(open_store(few_photos), ["cat"], ["dog"])
    Path("photos/0.png").unlink()
    store = open_store(few_photos)
    store.commit(store.annotations.rename_class("cat", "lion"), "Rename")
    assert "photos/0.png,lion,user" in store.path.read_text()


def test_edit_in_a_spreadsheet_is_adopted(few_photos):
    store = open_store(few_photos)
    commit_labels(store, ["cat"], ["dog"])
    text = "Path;Label;label_source;group\nphotos/0.png;Dog;user;p1\nphotos/1.png;;user;\n"
    store.path.write_text(text, "utf-8-sig")
    store.reload_if_modified()
    assert [item.labels for item in store.annotations.items[:2]] == [("dog",), None]
    assert store.rows[0].group_id == "p1"


@pytest.mark.parametrize("header", ["path,label", "path,label,label_source,notes"])
def test_unrelated_table_is_refused(few_photos, header):
    Path("labels.csv").write_text(f"{header}\nphotos/0.png,cat\n")
    with pytest.raises(DataError, match="choose another --out"):
        open_store(few_photos)


@pytest.mark.parametrize("name", ["", " ", "a\0b", "x" * 201])
def test_invalid_class_name_is_refused(few_photos, name):
    with pytest.raises(UsageError, match="printable characters"):
        open_store(few_photos).annotations.add_classes([name])


def test_class_with_images_cannot_be_deleted(few_photos):
    store = open_store(few_photos)
    commit_labels(store, ["cat"])
    with pytest.raises(UsageError, match="has 1 image"):
        store.annotations.delete_class("cat")
