import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from support.browser import wait_until
from support.images import write_class_directories
from support.labeling import assign_labels, write_tinted_images

import hubel
from hubel.api.label import open_session
from hubel.errors import HubelError, UsageError
from hubel.labeling.edits import RenameClass
from hubel.labeling.grids import GridQuery

RECIPE = hubel.Recipe(effort="fast", size=64, precision="float32")
TABLE_PATH = Path("labels.csv")


def wait_for_review(session):
    session.start_audit()
    wait_until(lambda: not session.get_grid(GridQuery(view="review"))["is_waiting"])
    return session.get_grid(GridQuery(view="review"))["tiles"]


@pytest.mark.parametrize(
    ("out", "arguments", "reason"),
    [
        ("photos/labels.csv", {}, "never writes into a dataset"),
        ("labels.xlsx", {}, "ends in .csv"),
        ("labels.csv", {"classes": "a,b"}, "list of class names"),
        ("labels.csv", {"task": "caption"}, "does not support task=caption"),
        ("labels.csv", {"host": "0.0.0.0"}, "HUBEL_TOKEN"),
    ],
)
def test_invalid_argument_is_explained(out, arguments, reason):
    with pytest.raises(UsageError, match=reason):
        hubel.label(write_tinted_images("photos", 3), out, port=0, **arguments)


def test_model_makes_the_first_suggestions_under_a_new_name(model, image_dataset):
    source = image_dataset / "test"
    with open_session(source, TABLE_PATH, RECIPE, model=model, ignore_labels=True) as session:
        session.wait_for_index()
        session.apply_edit(RenameClass(name="disc", new_name="circle"))
        tiles = session.get_grid(GridQuery())["tiles"]
        with (
            pytest.raises(HubelError, match="Another `hubel label`"),
            open_session(source, TABLE_PATH, RECIPE),
        ):
            pass
    expected = [(Path(tile["name"]).parent.name.replace("disc", "circle"),) for tile in tiles]
    assert [tile["labels"] for tile in tiles] == expected


def test_review_shows_conflicts_and_suspect_labels_until_they_are_checked():
    paths = write_class_directories(Path("photos"), {"disc": 20, "bars": 20})
    shutil.copy(paths[0], "photos/bars/copy.png")
    shutil.move(paths[1], "photos/bars/wrong.png")
    with open_session("photos", TABLE_PATH, RECIPE) as session:
        tiles = {Path(tile["name"]).name: tile for tile in wait_for_review(session)}
        assert {"0.png", "copy.png"} == set(list(tiles)[:2])
        assert tiles["wrong.png"]["alternative"] == ("disc",)
        assign_labels(session, {tiles["wrong.png"]["index"]: ["bars"]}, is_review=True)
    with open_session("photos", TABLE_PATH, RECIPE) as session:
        names = {Path(tile["name"]).name for tile in wait_for_review(session)}
    assert names == tiles.keys() - {"wrong.png"}


@pytest.mark.slow
def test_kill_loses_no_confirmed_edit():
    write_tinted_images("photos", 3)
    command = [sys.executable, "-m", "hubel", "label", "photos", "--classes", "a,b", "--port", "0"]
    with subprocess.Popen([*command, "--effort", "fast"], stdout=subprocess.PIPE) as process:
        try:
            url = process.stdout.readline().decode().strip()
            with httpx2.Client(base_url=url, trust_env=False, timeout=60) as client:
                headers = {"Dataset-Id": client.get("/status").json()["dataset_id"]}
                edit = {"type": "assign", "assignments": [{"index": 1, "labels": ["b"]}]}
                client.post("/edit", json=edit, headers=headers).raise_for_status()
        finally:
            process.send_signal(signal.SIGKILL)
    assert Path("photos-labels.csv").read_text().splitlines()[1:] == ["photos/1.png,b,user,train,"]
