import pytest
import torch
from torch import nn

from hubel.errors import UsageError
from hubel.nn.backbones.sequential import Residual
from hubel.nn.backbones.timm_cnn import create_timm_model
from hubel.nn.hooks import (
    count_flops,
    format_layer_name,
    probe_module,
    trace_calls,
    trace_layers,
    trace_stages,
)


def test_stages_of_resnet18_have_the_published_multiply_add_count():
    stages = trace_stages(create_timm_model("resnet18").body.eval(), torch.zeros(1, 3, 224, 224))
    assert sum(stage.multiply_add_count for stage in stages) == pytest.approx(1.814e9, rel=0.001)


def test_residual_block_remains_one_stage():
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Identity(), Residual(4, 4, 1)).eval()
    assert [stage.name for stage in trace_stages(model, torch.zeros(1, 3, 4, 4))] == ["0", "2"]


def test_flop_count_is_twice_the_multiply_add_count():
    conv = nn.Conv2d(3, 4, 3, bias=False)
    images = torch.zeros(1, 3, 8, 8)
    [stage] = trace_stages(conv, images)
    assert count_flops(conv, images) == 2 * stage.multiply_add_count


def test_calls_are_numbered_on_entry_and_reported_on_exit():
    model = nn.Sequential(nn.ReLU(), nn.Tanh())
    calls = []
    with trace_calls(model, calls.append):
        model(torch.zeros(1))
    assert [(call.call_index, call.name) for call in calls] == [(1, "0"), (2, "1"), (0, "")]


def test_hooks_are_removed_after_an_exception():
    model = nn.Linear(2, 2)
    calls = []
    with pytest.raises(RuntimeError), trace_calls(model, calls.append):
        model(torch.zeros(3))
    model(torch.zeros(2))
    assert not calls


def test_layer_trace_skips_containers_and_drops_recurrent_state():
    model = nn.Sequential(nn.Identity(), nn.GRU(2, 3))
    calls = []
    with trace_layers(model, calls.append):
        model(torch.zeros(4, 1, 2))
    assert [(call.name, call.output.shape) for call in calls] == [("1", (4, 1, 3))]


def test_probe_error_names_the_failing_layer():
    model = nn.Sequential(nn.ReLU(), nn.Conv2d(3, 4, 5))
    with pytest.raises(UsageError, match=r"tiny cannot take 4 x 2 pixels.* 1 \(Conv2d\)"):
        probe_module(model, torch.zeros(1, 3, 2, 4), "tiny")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("spatial_layers.model.features.0", "features.0"),
        ("stage.neck.module.body.neck", "body.neck"),
        ("neck", ""),
    ],
)
def test_layer_name_omits_only_the_leading_wrappers(name, expected):
    assert format_layer_name(name) == expected
