from pathlib import Path

import pytest

from hubel.storage.split_manifest import SplitRecord, read_split_manifest, write_split_manifest

RECORD = SplitRecord("=a.png", "-1", "fold 2", 3, True, b"\x01\xff", b"\x02")


def test_records_round_trip():
    write_split_manifest(Path(), [RECORD])
    assert list(read_split_manifest(Path())) == [RECORD]


def test_header_begins_with_the_released_columns():
    write_split_manifest(Path(), [])
    assert Path("split.csv").read_text().startswith("path,label,split,group,learnt,digest,")


@pytest.mark.parametrize("directory", [None, Path()])
def test_missing_manifest_has_no_records(directory):
    assert list(read_split_manifest(directory)) == []


def test_modified_manifest_is_ignored_with_a_warning(capsys):
    Path("split.csv").write_text("path\na.png\n")
    assert list(read_split_manifest(Path())) == []
    assert "was modified after training" in capsys.readouterr().err
