"""Training and prediction on two ranks: real processes that communicate over loopback."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from support.browser import wait_until
from support.images import write_class_directories
from support.processes import run_python

import hubel

pytestmark = pytest.mark.slow

LOOPBACK_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
TORCHRUN = ["-m", "torch.distributed.run", "--local-addr=127.0.0.1"]
ONE_STEP = {"epochs": 1, "batch_size": 64, "optimiser": "sgd", "warm_up": 0, "precision": "float32"}
ONE_STEP_RECIPES = {
    "scratch": ONE_STEP | {"scratch": True, "size": 16, "augment": True, "resized_crop": 0.5},
    "tuned": ONE_STEP | {"effort": "fast", "size": 32, "learning_rate": 0.01},
}
TWO_RANK_SCRIPT = f"""
import json, os
from pathlib import Path

import hubel
from hubel import ranks
from hubel.modalities.image.preprocessing import ImagePreprocessor
from hubel.nn.network import Network

rank = os.environ["RANK"]
os.environ["HUBEL_CACHE"] += rank
os.chdir(f"rank{{rank}}")
decoded, extracted = [], []
decode, compute_features = ImagePreprocessor.__call__, Network.compute_features
ImagePreprocessor.__call__ = lambda self, name, content: (
    decoded.append(name) or decode(self, name, content)
)
Network.compute_features = lambda self, x: extracted.extend(x) or compute_features(self, x)

hubel.train("../d", effort="fast", size=96, precision="float32")
record = {{"decoded_in_training": len(decoded), "extracted": len(extracted)}}
for name, fields in {ONE_STEP_RECIPES!r}.items():
    model = hubel.train("../d", name, **fields)
decoded.clear()
with ranks.together():
    probe = hubel.train("../d", effort="fast", size=96, precision="float32")
    record["evaluated"] = probe.evaluate("../d/train")["count"]
    try:
        model.predict(["../d/valid"] * (1 + int(rank)))
    except hubel.HubelError as error:
        record["mismatch_error"] = str(error)
record["decoded_in_evaluation"] = len(decoded)
Path(f"../{{rank}}.json").write_text(json.dumps(record))
"""
LONG_RUN = ["d", "--arch", "convnet", "--size", "8", "--epochs", "60", "--out", "m", "--json"]
KILL_RANK_SCRIPT = """
import itertools, os, signal
from pathlib import Path

from hubel import cli
from hubel.training.loop import checkpoint
from hubel.training.loop.step import TrainingStep

checkpoint.SAVE_INTERVAL_SECONDS = 0
step_numbers = itertools.count(1)
run_step = TrainingStep.run_step

def kill_rank_once(*arguments):
    if next(step_numbers) == 90 and os.environ["RANK"] == "1" and not Path("killed").exists():
        Path("killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return run_step(*arguments)

TrainingStep.run_step = kill_rank_once
cli.main()
"""


@pytest.fixture(autouse=True)
def use_loopback(monkeypatch, empty_cache):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", LOOPBACK_INTERFACE)


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def read_backbone_weights(model_directory):
    weights = load_file(Path(model_directory, "model.safetensors"))
    return {name: array for name, array in weights.items() if "encoder" in name}


@pytest.fixture(scope="module")
def job_directory(tmp_path_factory):
    """The directory in which two ranks have run `TWO_RANK_SCRIPT`."""
    directory = tmp_path_factory.mktemp("job")
    write_class_directories(directory / "d/train", {"disc": 31, "cross": 30})
    write_class_directories(directory / "d/valid", {"disc": 3, "cross": 3}, seed=1)
    (directory / "d/train/disc/broken.png").write_text("not an image")
    (directory / "rank0").mkdir()
    (directory / "rank1").mkdir()
    (directory / "script.py").write_text(TWO_RANK_SCRIPT)
    address = "--master-addr=127.0.0.1", f"--master-port={find_free_port()}"
    environment = {
        "GLOO_SOCKET_IFNAME": LOOPBACK_INTERFACE,
        "HUBEL_CACHE": str(directory / "cache"),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        process = run_python(*TORCHRUN, "--nproc-per-node=2", *address, "script.py", **environment)
    assert process.returncode == 0, process.stderr
    return directory


@pytest.mark.xdist_group("two_ranks")
class TestTwoRanks:
    @pytest.fixture
    def records(self, job_directory):
        return [json.loads((job_directory / f"{rank}.json").read_text()) for rank in range(2)]

    def test_only_rank_zero_writes_files(self, job_directory):
        assert (job_directory / "rank0/tuned/report.html").exists()
        assert not list((job_directory / "rank1").iterdir())

    @pytest.mark.parametrize(
        ("key", "total"),
        [("decoded_in_training", 67), ("extracted", 67), ("decoded_in_evaluation", 62)],
    )
    def test_work_is_divided_and_done_once(self, records, key, total):
        counts = [record[key] for record in records]
        assert sum(counts) == total
        assert min(counts) > total / 4

    def test_each_rank_gets_the_whole_evaluation(self, records):
        assert [record["evaluated"] for record in records] == [61, 61]

    @pytest.mark.parametrize("rank", [0, 1])
    def test_different_inputs_raise_on_each_rank(self, records, rank):
        assert records[rank]["mismatch_error"].startswith("Rank 1 found different")

    @pytest.mark.parametrize("name", ONE_STEP_RECIPES)
    def test_step_equals_that_of_a_single_rank(self, job_directory, name):
        fields = ONE_STEP_RECIPES[name]
        model = hubel.train(job_directory / "d", "single", **fields)
        hubel.train(job_directory / "d", "initial", **fields | {"learning_rate": 1e-12})
        assert model.card.training.trainer.step_count == 1
        expected, initial = map(read_backbone_weights, ("single", "initial"))
        actual = read_backbone_weights(job_directory / "rank0" / name)
        parameter_names = [key for key in expected if key.endswith(("weight", "bias"))]
        step_size = float(max(abs(expected[key] - initial[key]).max() for key in parameter_names))
        assert step_size > 1e-4
        for key, array in expected.items():
            np.testing.assert_allclose(actual[key], array, 1e-4, step_size / 500, err_msg=key)


@pytest.fixture
def small_images():
    write_class_directories(Path("d/train"), {"disc": 50, "bars": 50}, size=(16, 16))
    write_class_directories(Path("d/valid"), {"disc": 10, "bars": 10}, 1, (16, 16))


def test_two_nodes_finish_after_a_rank_is_killed(small_images):
    Path("script.py").write_text(KILL_RANK_SCRIPT)
    rendezvous = [
        "--rdzv-backend=c10d",
        f"--rdzv-endpoint=127.0.0.1:{find_free_port()}",
        "--rdzv-id=job",
    ]
    command = [sys.executable, *TORCHRUN, "--nnodes=2", "--max-restarts=1", *rendezvous]
    with Path("stdout").open("w") as stdout, Path("stderr").open("w") as stderr:
        nodes = [
            subprocess.Popen(
                [*command, "script.py", "train", *LONG_RUN],
                stdout=stdout,
                stderr=stderr,
                env=os.environ | {"HUBEL_CACHE": cache_directory},
            )
            for cache_directory in ("cache-a", "cache-b")
        ]
        try:
            assert [node.wait(200) for node in nodes] == [0, 0], Path("stderr").read_text()
        finally:
            for node in nodes:
                node.terminate()
    [result] = map(json.loads, Path("stdout").read_text().splitlines())
    assert Path("killed").exists()
    assert "Resuming from step 89." in Path("stderr").read_text()
    assert result["training"]["tuning"]["steps"] == 180
    assert result["count"] == 20


def test_run_on_two_devices_stops_on_sigterm_and_resumes_on_one(small_images, run_command):
    Path("r.toml").write_text("tensorboard = true\nreport = false")
    arguments = ["train", *LONG_RUN, "--epochs", "400", "--recipe", "r.toml"]
    command = [sys.executable, "-m", "hubel", *arguments, "--devices", "2"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as launcher:
        wait_until(lambda: any(Path("m/tensorboard").glob("*/*")))
        launcher.send_signal(signal.SIGTERM)
        _, stderr = launcher.communicate(timeout=60)
    assert launcher.returncode == 130
    assert stderr.count("--resume") == 1
    assert stderr.count("on 2 ranks") == 1
    resumed = run_command(*arguments, "--resume", "--time", "4s")
    assert resumed.exit_code == 0
    assert int(re.search(r"from step (\d+)", resumed.stderr)[1]) >= 1


def test_predict_on_two_devices_prints_each_result_once_in_order(model, image_dataset, run_command):
    inputs = image_dataset / "test", "missing.png"
    arguments = "predict", model.path, *inputs, "--json", "--precision", "float32"
    process = run_python("-m", "hubel", *arguments, "--devices", 2)
    actual, expected = (
        [(record["path"], record.get("label")) for record in records]
        for records in (
            map(json.loads, process.stdout.splitlines()),
            run_command(*arguments).records,
        )
    )
    assert actual == expected
    assert process.returncode == 1
    assert process.stderr.count("missing.png") == 1
