import gc
import logging
import os
import signal
from types import SimpleNamespace

# Each test process has one core, so torch must not start more threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import pytest
from hypothesis import settings
from support.browser import open_page
from support.commands import run_hubel
from support.images import write_class_directories

import hubel

pytest_plugins = ["support.skip_policy"]

# A shell starts a background job with SIGINT ignored, but the tests of interruption need it.
signal.signal(signal.SIGINT, signal.default_int_handler)
gc.set_threshold(200_000)  # The command sets the same threshold.
settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep each file's tests in one process, so that its fixtures are built once."""
    for item in items:
        if not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}.{item.path.stem}"))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["HUBEL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    logging.getLogger("hubel").setLevel(logging.INFO)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HUBEL_CACHE", str(tmp_path / ".cache"))


@pytest.fixture
def run_command():
    """See `support.commands.run_hubel`, which module-scoped fixtures can call directly."""
    return run_hubel


@pytest.fixture(scope="session")
def image_dataset(tmp_path_factory):
    """A directory with three easy classes, in `train` and `test`."""
    directory = tmp_path_factory.mktemp("photos")
    class_names = ["disc", "cross", "bars"]
    write_class_directories(directory / "train", dict.fromkeys(class_names, 70))
    write_class_directories(directory / "test", dict.fromkeys(class_names, 15), seed=1)
    return directory


@pytest.fixture(scope="session")
def model(image_dataset, tmp_path_factory):
    """A linear probe on the small pretrained backbone, trained on `image_dataset`."""
    model_directory = tmp_path_factory.mktemp("model")
    hubel.train(image_dataset, model_directory, effort="fast", precision="float32")
    return hubel.load(model_directory, precision="float32")


@pytest.fixture(scope="session")
def onnx_path(model, tmp_path_factory):
    return hubel.export(model, tmp_path_factory.mktemp("export") / "model.onnx").path


@pytest.fixture
def page():
    """A Playwright page as wide as a phone."""
    with open_page(width=360) as browser_page:
        yield browser_page


@pytest.fixture
def interrupt(monkeypatch):
    """Send SIGINT once, in training step `at_step`. `step_count` counts all steps of the test."""
    from hubel.training.loop.step import TrainingStep

    counter = SimpleNamespace(at_step=3, step_count=0)
    run_step = TrainingStep.run_step

    def count_step(*arguments):
        counter.step_count += 1
        if counter.step_count == counter.at_step:
            signal.raise_signal(signal.SIGINT)
        return run_step(*arguments)

    monkeypatch.setattr(TrainingStep, "run_step", count_step)
    return counter
