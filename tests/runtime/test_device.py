import numpy as np
import pytest
import torch

from hubel.errors import UsageError
from hubel.runtime.device import DeviceContext
from hubel.utils.process import isolate_call, preserve_thread_count


def test_cpu_quota_limits_the_thread_count_during_a_call(monkeypatch):
    # joblib reads a container's quota, and applies this variable in the same way.
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")

    @isolate_call
    def get_thread_counts():
        return DeviceContext.select("cpu").thread_count, torch.get_num_threads()

    with preserve_thread_count():
        torch.set_num_threads(2)
        assert get_thread_counts() == (1, 1)
        assert torch.get_num_threads() == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"device": "abacus"}, "device='abacus'"), ({"precision": "int4"}, "precision='int4'")],
)
def test_invalid_argument_is_named(arguments, message):
    with pytest.raises(UsageError, match=message):
        DeviceContext.select(**arguments)


def test_uint8_images_become_channels_first_floats():
    inputs = DeviceContext.select("cpu").create_input(np.full((2, 4, 5, 3), 255, np.uint8))
    assert torch.equal(inputs, torch.ones(2, 3, 4, 5))


def test_token_ids_remain_integers():
    inputs = DeviceContext.select("cpu").create_input(np.ones((2, 4), np.int64))
    assert inputs.dtype == torch.int64


@pytest.mark.parametrize(("input_cost", "expected"), [(1, 256), (128**2, 16), (10**9, 1)])
def test_batch_size_is_bounded(input_cost, expected):
    assert DeviceContext.select("cpu", "float32").get_batch_size(input_cost) == expected
