import zipfile
from pathlib import Path

import openpyxl
import pytest
from support.readers import EXPECTED_SUMMARY, ROWS, load, load_labels, load_summary, write_images

from hubel.errors import DataError

TABLE = [("path", "label"), *ROWS]


def create_workbook(**sheets):
    write_images(*(path for path, _ in ROWS))
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    return workbook


def test_hidden_sheet_is_read_only_on_request():
    workbook = create_workbook(Old=TABLE[:2], New=TABLE)
    workbook["Old"].sheet_state = "hidden"
    workbook.save("t.xlsx")
    assert load_summary("t.xlsx") == EXPECTED_SUMMARY
    assert load_summary("t.xlsx", sheet="old") == EXPECTED_SUMMARY[:1]


@pytest.mark.parametrize("sheet", [None, "Missing"])
def test_several_tables_are_named_with_the_option(sheet):
    create_workbook(Old=TABLE[:2], New=TABLE).save("t.xlsx")
    with pytest.raises(DataError, match=r"(?=.*--sheet).*Old.*New"):
        load("t.xlsx", sheet=sheet)


def test_legend_is_not_a_table_of_texts():
    legend = [("class", "meaning"), ("café", "a cup of coffee"), ("NA", "not a thing at all")]
    create_workbook(Legend=legend, Labels=TABLE).save("t.xlsx")
    assert load_summary("t.xlsx") == EXPECTED_SUMMARY


def test_merged_cells_are_filled_and_errors_are_missing():
    workbook = create_workbook(Labels=[["Title"], *TABLE])
    workbook["Labels"].merge_cells("A1:B1")
    workbook["Labels"].merge_cells("B3:B5")
    workbook["Labels"]["B6"] = "#N/A"
    workbook.save("t.xlsx")
    assert load_labels("t.xlsx") == [("café",)] * 3


@pytest.mark.parametrize("member", ["[Content_Types].xml", "xl/worksheets/sheet2.xml"])
def test_corrupt_member_is_reported(member):
    create_workbook(Labels=TABLE).save("valid.xlsx")
    with zipfile.ZipFile("valid.xlsx") as source, zipfile.ZipFile("t.xlsx", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name)[: 700 if name == member else None])
    with pytest.raises(DataError, match=r"t\.xlsx: it is corrupt"):
        load("t.xlsx")


def test_file_that_is_not_a_workbook_is_reported():
    Path("t.xlsx").write_text("path,label")
    with pytest.raises(DataError, match="not an Excel workbook"):
        load("t.xlsx")
