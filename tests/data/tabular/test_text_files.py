import pytest
from support.readers import load, load_labels, write_image_table

from hubel.errors import DataError, UsageError
from hubel.utils.logging import capture_log_records


def write_label(label, encoding):
    return write_image_table(f"path,label\r\nimg/a.png,{label}\r\n", encoding=encoding)


@pytest.mark.parametrize("label", ["piña", "año", "søt", "œuf", "blåbær", "Käfer", "maçã", "5 €"])
def test_windows_1252_is_read_with_a_notice(label):
    records = []
    with capture_log_records(records):
        assert load_labels(write_label(label, "cp1252")) == [(label,)]
    message = records[0].getMessage()
    assert all(part in message for part in ("cp1252", f"'{label}'", "--encoding"))


def test_requested_encoding_is_used():
    assert load_labels(write_label("żółw", "cp1250"), encoding="cp1250") == [("żółw",)]


def test_wrong_encoding_names_the_line():
    with pytest.raises(DataError, match=r"Line 2 of t\.csv is not valid utf-8"):
        load(write_label("piña", "cp1252"), encoding="utf-8")


def test_unknown_encoding_is_rejected():
    with pytest.raises(UsageError, match="--encoding is 'rot13'"):
        load(write_label("cat", "ascii"), encoding="rot13")
