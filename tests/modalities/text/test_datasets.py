"""Tables and directories that are read as text datasets."""

import zipfile
from pathlib import Path

import pandas as pd
import pytest
from support.datasets import write_table
from support.images import write_class_directories

from hubel.core.dataset import ReadOptions
from hubel.data.loading import load_dataset
from hubel.errors import DataError

ROWS = [
    ('It was "fine", really; I think', "good"),
    ("Dull.\nSo dull", "bad"),
    ("see a.jpg", "bad"),
    ("=1+1 is all it has", "bad"),
    ("très bien, à mon avis", "good"),
]
TABLE_WRITERS = {
    "plain.csv": lambda frame, path: frame.to_csv(path, index=False),
    "excel.csv": lambda frame, path: frame.to_csv(
        path, index=False, sep=";", encoding="utf-16", lineterminator="\r\n"
    ),
    "table.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "table.parquet": lambda frame, path: frame.to_parquet(path),
}


def read_rows(source, **options):
    dataset = load_dataset(source, ReadOptions(**options))
    assert dataset.modality_name == "text"
    return [(sample.source.text, *sample.labels) for sample in dataset.samples]


@pytest.fixture(params=[("text", "label"), ("Review", "Sentiment"), ("said", "mood")], ids=str)
def frame(request):
    table = pd.DataFrame(ROWS, columns=request.param)
    table.insert(0, "id", range(len(ROWS)))
    return table


@pytest.mark.parametrize("file_name", TABLE_WRITERS)
def test_table_file_is_read(frame, file_name):
    TABLE_WRITERS[file_name](frame, file_name)
    assert read_rows(file_name) == ROWS


def test_data_frame_is_read(frame):
    assert read_rows(frame) == ROWS


def test_texts_and_labels_are_read():
    assert read_rows(tuple(zip(*ROWS, strict=True))) == ROWS


def test_quotes_in_tsv_are_literal():
    Path("t.tsv").write_text('sentence\tlabel\n"so it begins\t1\nand goes on\t0\nthe "end"\t1\n')
    assert [text for text, _ in read_rows("t.tsv")] == ['"so it begins', "and goes on", 'the "end"']


def test_unclosed_quote_in_csv_is_rejected():
    Path("t.csv").write_text('text,label\nfine,1\n"so it begins,1\nand goes on,0\n')
    with pytest.raises(DataError, match="quotes from line 3"):
        read_rows("t.csv")


def test_ambiguous_text_column_must_be_named():
    rows = [("why", "because", "a"), ("how", "so", "b")]
    write_table("t.csv", ["question", "body", "label"], rows)
    with pytest.raises(DataError, match=r"question, body\. Choose.* with --text-column"):
        read_rows("t.csv")
    assert read_rows("t.csv", text_column="Body") == [("because", "a"), ("so", "b")]


def test_table_without_header_keeps_its_first_row():
    rows = ROWS[:2] + ROWS[3:]
    write_table("t.csv", rows[0], rows[1:])
    assert read_rows("t.csv") == rows


def test_class_directories_of_text_files_are_read():
    with zipfile.ZipFile("data.zip", "w") as archive:
        for name in ("README.txt", "good/1.txt", "bad/1.txt"):
            archive.writestr(name, "words")
    dataset = load_dataset("data.zip", ReadOptions())
    assert (dataset.modality_name, len(dataset.samples), dataset.skipped) == ("text", 2, [])


def test_one_table_per_split_is_read():
    for split in ("train", "dev", "test"):
        write_table(f"data/{split}.csv", ["text", "label"], ROWS[:2])
    splits = [sample.split for sample in load_dataset("data", ReadOptions()).samples]
    assert sorted(splits) == ["test", "test", "train", "train", "valid", "valid"]


def test_comment_column_does_not_make_an_image_table_text():
    write_class_directories(Path("data"), {"disc": 2})
    Path("data/disc/0.mov").touch()
    write_table("data/t.csv", ["id", "label", "comment"], [(0, "a", "a bit dark"), (1, "b", "")])
    assert load_dataset("data/t.csv", ReadOptions()).modality_name == "image"


def test_identifier_column_is_not_text():
    rows = [(f"00c1434d8d{index}", index % 2) for index in range(6)]
    write_table("t.csv", ["id_code", "grade"], rows)
    with pytest.raises(DataError, match="no column of files or texts"):
        read_rows("t.csv")


def test_pandas_index_column_is_ignored():
    pd.DataFrame(ROWS, columns=["Phrase", "Emotion"]).to_csv("train.csv")
    assert read_rows("train.csv") == ROWS


def test_unlabeled_test_table_is_read_only_on_request():
    pd.DataFrame(ROWS, columns=["Phrase", "Emotion"]).to_csv("train.csv")
    pd.DataFrame({"text": [text for text, _ in ROWS]}).to_csv("test.csv")
    assert read_rows("test.csv", label_column="") == [(text,) for text, _ in ROWS]
    assert read_rows(".") == ROWS
