"""No model is lost to a signal, a full disk or a concurrent run."""

import os
import random
import signal
import time
from pathlib import Path

import pytest
from support.browser import wait_until
from support.images import write_class_directories
from support.training import QUICK_FLAGS, QUICK_RECIPE, train_quickly
from support.training_process import start_training, wait_for_exit

import hubel
from hubel.data.cache import ContentCache
from hubel.errors import DataError, ModelError, UsageError

RECIPE = QUICK_RECIPE | {"epochs": 6}
FINE_TUNING_RECIPE = {"effort": "fast", "size": 32, "epochs": 1, "report": False}


def read_weights(directory):
    return Path(directory, "model.safetensors").read_bytes()


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.fixture(autouse=True)
def image_paths(empty_cache):
    return write_class_directories(Path("data"), {"disc": 110, "cross": 110}, size=(24, 24))


@pytest.mark.slow
def test_twenty_random_kills_leave_a_loadable_model_and_resume_exactly(image_paths):
    process = start_training("reference", RECIPE)
    start_time = time.monotonic()
    assert wait_for_exit(process) == 0
    run_seconds = time.monotonic() - start_time
    rng = random.Random(0)
    kill_count = 0
    while kill_count < 20:
        earlier_prediction = train_quickly("data", "model", seed=1, overwrite=True).predict(
            image_paths[0]
        )
        fields = RECIPE | {"overwrite": True}
        max_delay = run_seconds
        for _ in range(4):
            process = start_training("model", fields)
            time.sleep(rng.uniform(0, max_delay))
            if process.is_alive():
                os.kill(process.pid, rng.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
            if wait_for_exit(process) == 0:
                break
            kill_count += 1
            is_earlier_model = hubel.load("model").predict(image_paths[0]) == earlier_prediction
            assert is_earlier_model or read_weights("model") == read_weights("reference")
            fields |= {"resume": True}
            max_delay /= 2
        assert wait_for_exit(start_training("model", fields | {"resume": True})) == 0
        assert read_weights("model") == read_weights("reference")
        file_names = {path.name for path in Path("model").iterdir()}
        assert file_names == {
            "held_out.safetensors",
            "model.json",
            "model.safetensors",
            "split.csv",
        }


def test_interrupted_fine_tuning_repeats_no_step(interrupt):
    with pytest.raises(KeyboardInterrupt):
        hubel.train("data", "model", **FINE_TUNING_RECIPE)
    with pytest.raises(ModelError, match="unfinished run"):
        hubel.train("data", "model", **FINE_TUNING_RECIPE)
    with pytest.raises(UsageError, match="epochs = 1"):
        hubel.train("data", "model", resume=True, epochs=2)
    ContentCache().clear()
    hubel.train("data", "model", resume=True)
    resumed_step_count = interrupt.step_count
    hubel.train("data", "reference", **FINE_TUNING_RECIPE)
    assert interrupt.step_count == 2 * resumed_step_count
    assert read_weights("model") == read_weights("reference")
    # Resuming a finished run takes no step.
    hubel.train("data", "model", resume=True, **FINE_TUNING_RECIPE)
    assert interrupt.step_count == 2 * resumed_step_count


def test_an_interrupted_run_is_not_resumed_on_changed_data(image_paths, interrupt):
    with pytest.raises(KeyboardInterrupt):
        train_quickly("data", "model")
    image_paths[0].unlink()
    with pytest.raises(DataError, match="has changed"):
        train_quickly("data", "model", resume=True)
    assert train_quickly("data", "model", overwrite=True).classes == ["cross", "disc"]


@pytest.mark.parametrize("changed_data", ["other", "data"])
def test_a_finished_run_is_not_resumed_on_changed_data(changed_data):
    train_quickly("data", "model")
    write_class_directories(Path("other"), {"disc": 3, "bars": 3})
    write_class_directories(Path("data/disc"), {"disc": 1}, seed=9)
    with pytest.raises(DataError, match="added"):
        train_quickly(changed_data, "model", resume=True)


@pytest.mark.slow
def test_a_full_disk_keeps_the_earlier_model():
    train_quickly("data", "model", seed=1)
    earlier_weights = read_weights("model")
    process = start_training("model", RECIPE | {"overwrite": True}, max_file_bytes=30_000)
    assert wait_for_exit(process) != 0
    assert read_weights("model") == earlier_weights
    assert hubel.load("model").card.recipe.seed == 1
    assert wait_for_exit(start_training("model", RECIPE | {"resume": True})) == 0
    assert wait_for_exit(start_training("reference", RECIPE)) == 0
    assert read_weights("model") == read_weights("reference")


def test_a_kill_between_the_weights_and_the_card_leaves_a_complete_model(image_paths):
    train_quickly("data", "model")
    later_model = train_quickly("data", "later", size=16)
    Path("later/model.safetensors").replace("model/model.safetensors")
    assert hubel.load("model").predict(image_paths[0]) == later_model.predict(image_paths[0])


@pytest.mark.slow
def test_concurrent_runs_share_the_cache():
    processes = [start_training(directory, RECIPE) for directory in ("first", "second")]
    assert list(map(wait_for_exit, processes)) == [0, 0]
    assert read_weights("first") == read_weights("second")


@pytest.mark.slow
def test_concurrent_runs_cannot_share_an_output_directory():
    process = start_training("model", RECIPE | {"epochs": 100_000})
    try:
        wait_until(Path("model/.unfinished/recipe.json").exists)
        with pytest.raises(ModelError, match="Another run"):
            train_quickly("data", "model", overwrite=True)
    finally:
        process.kill()


def test_overwrite_is_required_and_keeps_other_files(run_command):
    Path("model").mkdir()
    Path("model/notes.txt").write_text("mine")
    arguments = ["train", "data", "--out", "model", *QUICK_FLAGS]
    assert "--overwrite" in run_command(*arguments).stderr
    assert run_command(*arguments, "--overwrite").exit_code == 0
    assert "already contains a model" in run_command(*arguments).stderr
    assert Path("model/notes.txt").read_text() == "mine"


def test_overwrite_keeps_another_programs_model(run_command):
    Path("other").mkdir()
    Path("other/model.json").write_text("{}")
    assert "no Hubel model" in run_command("train", "data", "--out", "other", "--overwrite").stderr


def test_no_command_writes_into_the_dataset(run_command, monkeypatch):
    data_directory = Path("data").absolute()
    expected = read_tree(data_directory)
    monkeypatch.chdir(data_directory)
    assert run_command("train", ".", *QUICK_FLAGS).exit_code == 0
    assert run_command("audit", ".", "--effort", "fast").exit_code == 0
    assert run_command("evaluate", "../data-model", ".").exit_code == 0
    assert run_command("predict", "../data-model", ".").exit_code == 0
    assert read_tree(data_directory) == expected
