import csv
import random
from pathlib import Path

import pytest
from support.readers import EXPECTED_SUMMARY, format_rows, load, load_summary, write_image_table

from hubel.core.dataset import NO_LABEL_COLUMN
from hubel.errors import DataError

TEXTS = [f"my order number {index} is late" for index in range(8)]
POSTS = list(zip(TEXTS, ["question", "answer"] * 4, strict=True))


def write_rows(rows, delimiter=","):
    with Path("t.csv").open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, delimiter=delimiter).writerows(rows)
    return "t.csv"


def load_posts(rows, **options):
    samples = load(write_rows(rows), **options).samples
    return [(sample.source.text, *sample.labels) for sample in samples]


@pytest.mark.parametrize(
    "leading_rows",
    [
        [],
        [["post", "kind"]],
        [["text", "answer"]],
        [["0", "1"]],
        [["Text of the customer message", "Kind of the message"]],
        [["What did you think of our service?", "Mood"]],
        [["Exported:", "May"], ["post", "kind"]],
        [["Survey", "spring"], [], ["post", "kind"]],
        [["Posts of the forum"], ["post", "kind"], ["(text)", "(name)"]],
        [["Report", "2024"], ["text", "label"]],
    ],
    ids=str,
)
def test_only_data_rows_become_samples(leading_rows):
    assert load_posts([*leading_rows, *POSTS]) == POSTS


def test_every_data_row_is_read_whatever_its_words():
    generator = random.Random(0)
    words = ["text", "label", "question", "id", "path", "total", "see a.png", "1", "category"]
    for _ in range(100):
        labels = generator.sample(["question", "answer", "label", "tag", "file", "0", "1"], 2)
        rows = [(text, generator.choice(labels)) for text in TEXTS]
        index = generator.randrange(len(rows))
        rows[index] = (generator.choice(words), labels[0])
        rows.insert(generator.randrange(len(rows)), ("where is my parcel now", labels[0]))
        assert load_posts([("post", "kind"), *rows]) == rows


def test_row_that_could_be_a_header_or_data_requires_the_text_column():
    rows = [("post", "answer"), *POSTS]
    with pytest.raises(DataError, match=r"--text-column post.*--text-column 1"):
        load_posts(rows)
    assert load_posts(rows, text_column="post") == POSTS
    assert load_posts(rows, text_column="1") == rows


@pytest.mark.parametrize("header", ["", "post\n", "text\n"])
def test_single_column_gives_one_input_per_text(header):
    texts = ["late again, sadly", *TEXTS, "see scan.png"]
    Path("t.csv").write_text(header + "\n".join(texts))
    samples = load("t.csv", modality_name="text", label_column=NO_LABEL_COLUMN).samples
    assert [sample.source.text for sample in samples] == texts


def test_totals_and_null_texts_are_skipped_and_named():
    dataset = load(write_rows([("text", "y"), *POSTS, ("", "answer"), ("Total", 9)]))
    assert len(dataset.samples) == len(POSTS)
    assert list(map(str, dataset.skipped)) == [
        "t.csv#10: its row has no text",
        "t.csv, row 11: it is a row of totals",
    ]


def test_row_of_totals_does_not_invalidate_binary_columns():
    text = "path,dog,sea\nimg/a.png,1,1\nimg/b.png,1,0\nAll,2,1\n"
    assert load(write_image_table(text)).task_name == "multilabel"


def test_header_without_a_name_for_the_row_names():
    rows = format_rows("{path} {label}\n").splitlines()
    text = "Bild,Art\n" + "".join(f"{n},{row.replace(' ', ',')}\n" for n, row in enumerate(rows))
    assert load_summary(write_image_table(text)) == EXPECTED_SUMMARY


@pytest.mark.parametrize("header", ["pixels", "content"])
@pytest.mark.parametrize("template", ["{}", "[{}]"])
def test_pixel_values_are_not_texts(header, template):
    cells = [template.format(" ".join(map(str, range(start, start + 64)))) for start in range(6)]
    rows = [("emotion", header), *((index % 2, cell) for index, cell in enumerate(cells))]
    with pytest.raises(DataError, match=f"pixel values.*'{header}'"):
        load(write_rows(rows))


def test_one_column_per_pixel_is_named():
    rows = [["label", *(f"p{index}" for index in range(100))], [1] * 101, [2] * 101]
    with pytest.raises(DataError, match="pixel values"):
        load(write_rows(rows))


@pytest.mark.parametrize(("delimiter", "label"), [(";", "1,5"), ("\t", "a, b"), (",", "a;b")])
def test_delimiter_of_a_table_without_a_header(delimiter, label):
    table = write_image_table(format_rows(f"{{path}}{delimiter}{label}\n"))
    assert {sample.labels for sample in load(table, task_name="label").samples} == {(label,)}
