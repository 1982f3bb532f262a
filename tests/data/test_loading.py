import resource
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support.readers import load, load_summary, write_images

from hubel.config.registry import READERS
from hubel.core.dataset import Dataset, ReadOptions, Sample
from hubel.core.input_source import create_input_source
from hubel.data.loading import load_held_out_dataset, load_unlabeled_dataset, log_skipped
from hubel.errors import DataError, UnreadableError, UsageError


class MappingReader:
    """A toy reader of `{path: label}`."""

    def accepts_source(self, source):
        return isinstance(source, dict)

    def read_dataset(self, source, options):
        samples = [Sample(create_input_source(path), (label,)) for path, label in source.items()]
        return Dataset("the mapping", samples)


def list_names(dataset):
    return [sample.source.name for sample in dataset.samples]


def test_new_reader_needs_only_a_registry_entry(monkeypatch):
    monkeypatch.setitem(READERS, "mapping", f"{__name__}:MappingReader")
    source = {"a.wav": "bell", "b.wav": "horn"}
    assert load_summary(source) == [("a", ("bell",), "train"), ("b", ("horn",), "train")]
    assert load(source).modality_name == "audio"


def test_source_that_no_reader_accepts_is_a_usage_error():
    with pytest.raises(UsageError, match="has type dict"):
        load({"a.wav": "bell"})


def test_missing_path_is_named():
    with pytest.raises(DataError, match=r"missing\.csv does not exist"):
        load("missing.csv")


@pytest.mark.parametrize(
    "name", ["x.zip", "x.xlsx", "x.npz", "x.parquet", "x.jsonl", "x.json", "x.csv", "x.doc"]
)
def test_file_whose_content_does_not_match_its_suffix_is_named(name):
    Path(name).write_text("nothing of use\n")
    with pytest.raises(DataError, match=name):
        load(name)


@pytest.mark.parametrize("name", ["bomb.zip", "bomb.npz", "bomb.xlsx", "huge.csv"])
def test_oversized_file_is_rejected_within_a_memory_limit(name):
    if name == "huge.csv":
        with Path(name).open("wb") as file:
            file.truncate(2**31)
    else:
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr("cat/1.png", b"")
            archive.infolist()[0].file_size = 2**34

    def limit_memory():
        if sys.platform == "linux":  # Other systems do not enforce this limit.
            resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))

    command = [sys.executable, "-m", "hubel", "train", name]
    result = subprocess.run(command, preexec_fn=limit_memory, capture_output=True, text=True)
    assert result.returncode == 1
    assert "limit" in result.stderr
    assert "Traceback" not in result.stderr


def test_held_out_dataset_is_the_first_preferred_split_that_exists():
    write_images("d/train/cat/1.png", "d/val/cat/2.png")
    dataset = load_held_out_dataset("d", ReadOptions(), ("test", "valid"))
    assert list_names(dataset) == ["d/val/cat/2.png"]


def test_held_out_dataset_requires_a_preferred_split():
    write_images("d/train/cat/1.png", "d/test/cat/2.png")
    with pytest.raises(DataError, match="no 'valid' split"):
        load_held_out_dataset("d", ReadOptions(), ("valid",))


def test_unlabeled_dataset_excludes_held_out_inputs():
    write_images("d/1.png", "d/2.png", "d/test/3.png")
    dataset = load_unlabeled_dataset("d", excluded_locations={str(Path("d/2.png").absolute())})
    assert list_names(dataset) == ["d/1.png"]


def test_unlabeled_dataset_can_be_an_array():
    dataset = load_unlabeled_dataset(np.zeros((3, 4, 4), np.uint8))
    assert list_names(dataset) == ["#0", "#1", "#2"]
    assert not dataset.task_type.has_labels


def test_only_the_first_skipped_inputs_are_logged(capsys):
    log_skipped([UnreadableError(f"{index}.png", "corrupt") for index in range(25)], "image")
    lines = capsys.readouterr().err.splitlines()
    assert lines[0] == "Skipped 25 images:"
    assert lines[20:] == ["  19.png: corrupt", "  and 5 more. `hubel audit` lists all."]
