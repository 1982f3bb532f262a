from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from support.readers import (
    EXPECTED_SUMMARY,
    ROWS,
    format_rows,
    load,
    load_labels,
    load_summary,
    write_image_table,
    write_images,
)

from hubel.data.tabular import parsing
from hubel.errors import DataError

PLAIN_TABLE = "path,label\n" + format_rows("{path},{label}\n")
CSV_VARIANTS = {
    "plain": PLAIN_TABLE,
    "semicolons": "Filename;Class\r\n" + format_rows("{path};{label}\r\n"),
    "tabs and blank lines": "Class\tImage Path\n" + format_rows("{label}\t{path}\n\n"),
    "title rows": "My pictures, spring,\n\n,\npath,label,notes\n"
    + format_rows('"{path}", {label} ,"a, b"\n'),
    "backslashes": "sep=;\nDatei;Tierart\n" + format_rows("{path};{label}\n").replace("/", "\\"),
    "stems": "id,label\n" + format_rows("{stem},{label}\n"),
    "index column": ",file,label\n" + format_rows("{stem}0,{path},{label}\n").replace("png", "PNG"),
    "no header": format_rows("{path},{label}\n"),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants(variant):
    assert load_summary(write_image_table(CSV_VARIANTS[variant])) == EXPECTED_SUMMARY


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings_that_excel_writes(encoding):
    assert load_summary(write_image_table(PLAIN_TABLE, encoding=encoding)) == EXPECTED_SUMMARY


def test_rare_utf8_characters_are_kept_and_null_characters_removed():
    assert load_labels(write_image_table("path,label\nimg/a.png,丹径画灌\0\n")) == [("丹径画灌",)]


def test_json_lines():
    text = format_rows('{{"file": "{path}", "label": "{label}"}}\n')
    assert load_summary(write_image_table(text, "t.jsonl")) == EXPECTED_SUMMARY


def test_data_frame_of_paths():
    write_images(*(path for path, _ in ROWS))
    assert load_summary(pd.DataFrame(ROWS, columns=["path", "label"])) == EXPECTED_SUMMARY


def test_workbook_with_a_notes_sheet_a_title_and_a_zero_padded_number():
    write_images(*(path for path, _ in ROWS))
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the set"])
    sheet = workbook.create_sheet()
    for row in [["Title"], [], ["Filename", "Class"], *ROWS]:
        sheet.append(row)
    sheet["B6"] = 7
    sheet["B6"].number_format = "000"
    workbook.save("t.xlsx")
    assert load_summary("t.xlsx") == EXPECTED_SUMMARY


def test_table_can_relabel_the_inputs_inside_an_array_file():
    np.savez("a.npz", images=np.zeros((2, 4, 4), np.uint8), labels=[0, 0])
    Path("t.csv").write_text(f"path,label,inside\n/images#1,cat,{Path('a.npz').absolute()}\n")
    assert load_summary("t.csv") == [("images#1", ("cat",), "train")]


@pytest.mark.parametrize(
    ("last_rows", "message"),
    [
        ("img/e.png,cat,dog\n", "row 6 has more cells than the header"),
        ('img/e.png,"cat\nimg/f.png,dog\n', "quotes from line 6 on are unbalanced"),
    ],
)
def test_malformed_row_is_named(last_rows, message):
    with pytest.raises(DataError, match=message):
        load(write_image_table(PLAIN_TABLE + last_rows))


def test_row_limit(monkeypatch):
    monkeypatch.setattr(parsing, "MAX_ROWS", 3)
    with pytest.raises(DataError, match="limit of 3 rows"):
        load(write_image_table(PLAIN_TABLE))
