"""The library leaves its caller's process, and a loaded model's speed, unchanged."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from support.images import write_class_directories
from support.training import QUICK_FLAGS, train_quickly

import hubel
from hubel.runtime.device import DeviceContext
from hubel.runtime.random_state import fork_generators

CLASS_COUNTS = {"disc": 12, "cross": 12}


@pytest.fixture(scope="module")
def probe_report(tmp_path_factory):
    directory = tmp_path_factory.mktemp("probe")
    paths = write_class_directories(directory / "data", CLASS_COUNTS)
    rows = [f"{path},{path.parent.name}\n" for path in paths]
    (directory / "data.csv").write_text("path,label\n" + "".join(rows))
    excluded = ("ORT_DISABLE_TELEMETRY", "OMP_WAIT_POLICY")
    environment = {name: value for name, value in os.environ.items() if name not in excluded}
    script = Path(__file__).parent / "support/process_probe.py"
    subprocess.run([sys.executable, script], cwd=directory, env=environment, check=True)
    return json.loads((directory / "report.json").read_text())


@pytest.mark.slow
def test_public_calls_leave_process_state_unchanged(probe_report):
    assert probe_report["changes"] == {}
    assert probe_report["telemetry"] == "1"


@pytest.mark.slow
def test_freed_memory_is_returned_after_public_calls(probe_report):
    assert probe_report["retained"] < 50  # of 400 MB


@pytest.mark.slow
def test_command_exits_without_native_leak_reports():
    write_class_directories(Path("data"), CLASS_COUNTS)
    flags = map(str, QUICK_FLAGS)
    arguments = [sys.executable, "-m", "hubel", "train", "data", "--out", "model", *flags]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "nanobind" not in result.stderr
    assert "leaked" not in result.stderr


def test_analysis_keeps_the_fast_inference_path():
    paths = write_class_directories(Path("data"), CLASS_COUNTS)
    model = train_quickly("data", "model", precision="float32")
    [expected] = model.predict(paths[:1])
    fused_network = model.engine.fused_network
    assert fused_network is not model.engine.source_network

    hubel.explain(model, paths[0])
    hubel.inspect(model)
    hubel.attack(model, "data", count=2, steps=1, methods="pgd", damage=False)
    hubel.fool(model, labels="disc", methods="pixels", tries=2)
    hubel.export(model)
    assert model.engine.fused_network is fused_network

    model.network.head.linear.bias.data[0] += 5  # invisible to the tensor's version counter
    assert model.predict(paths[:1])[0].probabilities[0] > expected.probabilities[0]


def test_tf32_is_disabled_until_the_last_overlapping_block_ends():
    def get_precisions():
        return torch.backends.cudnn.conv.fp32_precision, torch.backends.cudnn.rnn.fp32_precision

    original = get_precisions()
    device_context = DeviceContext(torch.device("cuda"), uses_bfloat16=False)
    with device_context.enforce_precision():
        with device_context.enforce_precision():
            pass
        assert get_precisions() == ("ieee", "ieee")
    assert get_precisions() == original
    assert torch.backends.cudnn.allow_tf32  # raises if the two APIs disagree


def test_fork_generators_matches_manual_seed_and_restores_the_state():
    device = DeviceContext.select().device
    torch.manual_seed(5)
    expected = [torch.rand(3, device=device) for _ in range(2)]
    torch.manual_seed(5)
    torch.rand(3, device=device)
    with fork_generators(5, device):
        assert torch.equal(torch.rand(3, device=device), expected[0])
        torch.rand(7, device=device)
    assert torch.equal(torch.rand(3, device=device), expected[1])
