"""`hubel audit` on a dataset with known defects."""

import re
import shutil
import zipfile
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image
from support.commands import run_hubel
from support.datasets import write_table
from support.images import write_class_directories
from support.training import train_quickly

import hubel
from hubel.config.registry import TASKS
from hubel.errors import UsageError

FAST = ("--effort", "fast")


def write_defective_dataset(directory):
    train = directory / "train"
    paths = write_class_directories(train, {"bars": 40, "cross": 40, "disc": 40})
    write_class_directories(directory / "test", {"bars": 3, "cross": 3, "disc": 3}, seed=1)
    paths[0].rename(train / "disc/really-bars.png")
    paths[40].rename(train / "bars/really-cross.png")
    Image.open(paths[1]).resize((100, 100)).save(train / "bars/resaved.jpg", quality=80)
    shutil.copy(paths[41], train / "disc/copy-of-cross.png")
    shutil.copy(paths[81], directory / "test/disc/leak.png")
    Image.fromarray(load_sample_image("china.jpg")).save(train / "disc/temple.jpg")
    (train / "disc/broken.jpg").write_bytes(b"")


def get_stems(paths):
    return sorted(Path(path).stem for path in paths)


@pytest.fixture(scope="module")
def audit(tmp_path_factory):
    directory = tmp_path_factory.mktemp("audit")
    write_defective_dataset(directory / "d")
    report_path = directory / "report.html"
    flags = "--json", "--report", report_path, "--out", directory / "audit.csv"
    [record] = run_hubel("audit", directory / "d", *FAST, *flags).records
    return SimpleNamespace(record=record, report=report_path.read_text(), directory=directory / "d")


def test_unreadable_file_is_reported(audit):
    assert get_stems(row["path"] for row in audit.record["unreadable"]) == ["broken"]


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("duplicates", [["1", "resaved"], ["41", "copy-of-cross"], ["81", "leak"]]),
        ("conflicts", [["41", "copy-of-cross"]]),
        ("leaks", [["81", "leak"]]),
    ],
)
def test_duplicate_groups_are_found(audit, key, expected):
    assert sorted(map(get_stems, audit.record[key])) == expected


def test_label_errors_rank_first_with_the_true_label(audit):
    suspects = audit.record["suspect_labels"][:3]
    assert {Path(row["path"]).stem: row["suggested"] for row in suspects} == {
        "really-bars": "bars",
        "really-cross": "cross",
        "copy-of-cross": "cross",
    }


def test_outlier_ranks_first_among_few(audit):
    assert get_stems(audit.record["outliers"][:1]) == ["temple"]
    assert len(audit.record["outliers"]) <= 3


def test_report_lists_the_suspect_labels(audit):
    assert "Suspect labels" in audit.report


@pytest.mark.parametrize("source", ["d", "d.zip"])
def test_audit_table_trains_with_original_or_suggested_labels(run_command, source):
    write_defective_dataset(Path("d"))
    with zipfile.ZipFile("d.zip", "w") as archive:
        for path in Path("d").rglob("*"):
            archive.write(path)
    assert "hubel train d-audit.csv" in run_command("audit", source, *FAST).stdout
    for column, label in [(None, "disc"), ("suggested", "bars")]:
        train_quickly("d-audit.csv", "m", label_column=column, overwrite=True)
        manifest = Path("m/split.csv").read_text()
        assert f"really-bars.png,{label}," in manifest
        assert "leak.png" not in manifest
    assert "d-audit-2.csv" in run_command("audit", source, *FAST).stdout


def test_network_without_pretrained_weights_is_rejected(image_dataset):
    with pytest.raises(UsageError, match="arch='mlp' lacks"):
        hubel.audit(image_dataset, arch="mlp")


class LinkParser(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]


@pytest.fixture(scope="module")
def training_report(tmp_path_factory):
    directory = tmp_path_factory.mktemp("training")
    write_defective_dataset(directory)
    (directory / "train/disc").rename(directory / "train/<script>alert(1)<b title=猫")
    hubel.train(directory / "train", directory / "m", effort="fast")
    return (directory / "m/report.html").read_text()


def test_training_report_escapes_class_names(training_report):
    assert "script" not in LinkParser(training_report).tags
    assert "&lt;script&gt;alert(1)&lt;b title=猫" in training_report


def test_training_report_is_self_contained(training_report, tmp_path_factory):
    links = LinkParser(training_report).links
    assert links
    assert all(link.startswith("data:image/") for link in links)
    assert str(tmp_path_factory.getbasetemp()) not in training_report


def test_training_report_has_all_sections(training_report):
    assert re.findall("<h2>(.*)</h2>", training_report) == [
        "Recommendations",
        "Learning curves",
        "Confusion matrix",
        "Per-class metrics",
        "ROC and precision-recall curves",
        "Most confident mistakes",
        "Calibration",
        "Dataset audit",
        "Preprocessed inputs",
        "Training configuration",
    ]


def test_training_report_recommends_a_label_check(training_report):
    assert "Check the labels of" in training_report


@pytest.mark.parametrize("fields", [{}, {"scratch": True, "size": 16, "epochs": 8}])
def test_task_without_classes_is_audited_without_a_label_check(audit, monkeypatch, fields):
    monkeypatch.setitem(TASKS, "toy", "support.toy_task:ToyRegressionTask")
    values = {"bars": "0.1", "cross": "0.5", "disc": "0.9"}
    # Even a briefly trained network finds white noise unlike the smooth images.
    noise_path = Path("train/disc/noise.png").absolute()
    noise_path.parent.mkdir(parents=True)
    Image.fromarray(np.random.default_rng(0).choice(np.uint8([0, 255]), (16, 16, 3))).save(
        noise_path
    )
    paths = [*sorted(audit.directory.glob("*/*/*")), noise_path]
    rows = [(path, values[path.parent.name], path.parent.parent.name) for path in paths]
    result = hubel.audit(
        write_table("t.csv", ["path", "label", "split"], rows), task="toy", **fields
    )
    record = result.to_json()
    assert len(record["duplicates"]) == 3
    assert list(map(get_stems, record["leaks"])) == [["81", "leak"]]
    assert "noise" in get_stems(record["outliers"])
    assert not result.has_label_check
    assert (record["suspect_labels"], record["classes"]) == ([], {})
