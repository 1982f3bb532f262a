"""`--resume` on data that has changed since the run began."""

import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from support.datasets import generate_reviews, write_table
from support.images import write_class_directories
from support.training import train_quickly

import hubel
from hubel.errors import DataError
from hubel.storage.directory import read_card
from hubel.storage.format_v1 import format_card
from hubel.training import pipeline, planning

pytestmark = pytest.mark.xdist_group("manifest")

TABLE_HEADER = ["path", "label", "split", "group"]
CLASSES = ["cross", "disc"]
# `released` is a finished run from before model cards had data checksums.
ALL_STATES = ["no_checkpoint", "checkpoint", "finished", "released"]
STATES_WITH_CHECKSUMS = ALL_STATES[:3]
SUBSET_STATES = ["checkpoint_subset", "finished_subset"]


class InterruptTraining(hubel.Callback):
    """Sends SIGINT, on which the trainer saves a checkpoint and stops."""

    def handle_step_end(self, state):
        signal.raise_signal(signal.SIGINT)


@dataclass
class TableDataset:
    directory: Path
    rows: list

    @classmethod
    def create(cls, directory):
        paths = write_class_directories(directory, {"disc": 20, "cross": 20}, size=(16, 16))
        rows = [
            [
                path.relative_to(directory),
                path.parent.name,
                "train" if index % 5 else "valid",
                index,
            ]
            for index, path in enumerate(paths)
        ]
        (directory / "broken.png").write_bytes(b"not an image")
        return cls(directory, [*rows, ["broken.png", "disc", "train", 99]])

    def write_rows(self, rows):
        return write_table(self.directory / "t.csv", TABLE_HEADER, rows)

    def replace_cells(self, indices, column, value):
        rows = [list(row) for row in self.rows]
        for index in indices:
            rows[index][TABLE_HEADER.index(column)] = value
        return rows

    def write_new_image(self):
        [path] = write_class_directories(self.directory / "new", {"disc": 1}, seed=9)
        return path

    def resume_training(self):
        return train_quickly(self.write_rows(self.rows), "m", resume=True)

    def check_resume_fails(self, rows, message):
        run_files = sorted(Path("m").rglob("*"))
        with pytest.raises(DataError, match=message):
            train_quickly(self.write_rows(rows), "m", resume=True)
        assert sorted(Path("m").rglob("*")) == run_files


def raise_interrupt(*arguments):
    raise KeyboardInterrupt


def start_run(state, table, output_directory):
    """Leave a run in `output_directory` that has stopped in `state`."""
    with pytest.MonkeyPatch.context() as patch:
        if state in SUBSET_STATES:
            create_plan = planning.create_plan
            patch.setattr(
                planning,
                "create_plan",
                lambda *arguments: create_plan(*arguments).model_copy(
                    update={"max_sample_count": 2}
                ),
            )
        if state.startswith(("finished", "released")):
            train_quickly(table, output_directory)
        else:
            if state == "no_checkpoint":
                patch.setattr(pipeline, "split_samples", raise_interrupt)
            with pytest.raises(KeyboardInterrupt):
                train_quickly(table, output_directory, callbacks=[InterruptTraining()])
    if state == "released":
        card = read_card(output_directory).with_data_checksums(None)
        (output_directory / "model.json").write_text(format_card(card))
    assert any(output_directory.glob(".unfinished/*.pt")) == state.startswith("checkpoint")


@pytest.fixture(scope="module")
def shared_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


@pytest.fixture
def dataset(state, shared_directory):
    """The unchanged dataset, with a copy in `m` of its run in `state`."""
    dataset = TableDataset.create(shared_directory / "d")
    table = dataset.write_rows(dataset.rows)
    if not (shared_directory / state).exists():
        start_run(state, table, shared_directory / state)
    shutil.copytree(shared_directory / state, "m")
    return dataset


@pytest.mark.parametrize("state", ALL_STATES)
def test_resume_names_changed_labels(dataset):
    dataset.check_resume_fails(
        dataset.replace_cells([1, 2, 3], "label", "ring"),
        r"3 labels differ, such as .*1\.png: was 'disc', now 'ring'",
    )


@pytest.mark.parametrize("state", ALL_STATES)
def test_resume_names_an_added_sample(dataset):
    new_row = [dataset.write_new_image().relative_to(dataset.directory), "disc", "train", 100]
    dataset.check_resume_fails([*dataset.rows, new_row], "1 image was added, such as .*new")


@pytest.mark.parametrize("state", ALL_STATES)
@pytest.mark.parametrize(
    ("file_name", "change"), [("disc/4.png", "modified"), ("broken.png", "(modified|added)")]
)
def test_resume_names_a_modified_file(dataset, file_name, change):
    shutil.copy(dataset.write_new_image(), dataset.directory / file_name)
    message = f"1 image was {change}, such as .*{Path(file_name).name}"
    dataset.check_resume_fails(dataset.rows, message)


@pytest.mark.parametrize("state", STATES_WITH_CHECKSUMS)
@pytest.mark.parametrize(
    ("column", "value", "message"),
    [("split", "valid", "splits? differs"), ("group", 2, "groups? differ")],
)
def test_resume_names_a_changed_column(dataset, column, value, message):
    dataset.check_resume_fails(dataset.replace_cells([1], column, value), message)


@pytest.mark.parametrize("state", ALL_STATES)
def test_resume_names_a_removed_sample_and_succeeds_once_it_is_restored(dataset):
    dataset.check_resume_fails(dataset.rows[1:], r"1 image was removed, such as .*0\.png")
    assert dataset.resume_training().classes == CLASSES


@pytest.mark.parametrize("state", SUBSET_STATES)
def test_resume_checks_the_labels_that_a_time_limit_excluded(dataset):
    for index in range(len(dataset.rows)):
        dataset.check_resume_fails(
            dataset.replace_cells([index], "label", "ring"), "labels? differ"
        )


@pytest.mark.parametrize("state", SUBSET_STATES)
def test_resume_checks_the_sample_count_and_keeps_the_subset(dataset):
    message = "1 image was removed|number of samples was 41, now 40"
    dataset.check_resume_fails(dataset.rows[:-1], message)
    assert dataset.resume_training().card.training.sample_count <= 16


@pytest.mark.parametrize("state", ["checkpoint", "finished"])
def test_moved_data_resumes(dataset):
    shutil.move(dataset.directory, "moved")
    assert train_quickly("moved/t.csv", "m", resume=True).classes == CLASSES


@pytest.mark.parametrize("state", ["finished"])
def test_checksums_detect_changes_without_the_split_file(dataset, capsys):
    Path("m/split.csv").unlink()
    dataset.resume_training()
    assert "already finished" in capsys.readouterr().err
    dataset.check_resume_fails(dataset.replace_cells([1], "label", "cross"), "the labels differ")


def test_resume_names_an_inserted_text_despite_renumbered_rows():
    reviews = list(generate_reviews(20, np.random.default_rng(0)))
    options = {"scratch": True, "epochs": 1, "report": False, "resume": True}
    hubel.train(write_table("t.csv", ["text", "label"], reviews), "m", **options)
    write_table("t.csv", ["text", "label"], [("a new text", "praise"), *reviews])
    with pytest.raises(DataError, match=r"began: 1 text was added, such as .*t\.csv#2\."):
        hubel.train("t.csv", "m", **options)
