import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
import torch

from hubel.inference.engines.base import LOGITS
from hubel.inference.engines.pytorch import TorchEngine
from hubel.nn.network import BaseNetwork
from hubel.runtime.device import DeviceContext

BATCH = np.arange(11, dtype=np.float32)[:, None]


class IdentityNetwork(BaseNetwork):
    """Runs out of memory above `max_batch_size`, and records its calls."""

    def __init__(self, max_batch_size):
        super().__init__()
        self.max_batch_size = max_batch_size
        self.batch_sizes = []

    def compute_outputs(self, x):
        self.batch_sizes.append(len(x))
        if len(x) > self.max_batch_size:
            raise torch.OutOfMemoryError("injected")
        return x, x[:, 0], x

    def compute_feature_maps(self, x):
        return [x]

    def compute_logits(self, feature_maps):
        return feature_maps[0]


def create_engine(max_batch_size=100):
    return TorchEngine(IdentityNetwork(max_batch_size), DeviceContext.select("cpu", "float32"))


def test_out_of_memory_halves_the_batch_and_keeps_the_order():
    engine = create_engine(max_batch_size=3)
    assert engine.run_batch(BATCH)[LOGITS].tolist() == BATCH.tolist()
    assert engine.source_network.batch_sizes == [11, 6, 3, 3, 3, 2]


def test_reduced_batch_size_is_kept_for_later_batches():
    engine = create_engine(max_batch_size=3)
    engine.run_batch(BATCH)
    engine.source_network.batch_sizes.clear()
    engine.run_batch(BATCH)
    assert engine.source_network.batch_sizes == [3, 3, 3, 2]


def test_out_of_memory_for_a_single_input_is_raised():
    with pytest.raises(torch.OutOfMemoryError):
        create_engine(max_batch_size=0).run_batch(BATCH)


@pytest.mark.parametrize(("is_cpu", "expected"), [(False, 2), (True, 4)])
def test_only_a_gpu_is_limited_to_two_concurrent_batches(is_cpu, expected):
    engine, active_calls, concurrency = create_engine(), [], []

    def compute_slowly(x):
        active_calls.append(x)
        concurrency.append(len(active_calls))
        time.sleep(0.3)
        active_calls.pop()
        return x, x[:, 0], x

    engine.source_network.compute_outputs = compute_slowly
    with mock.patch.object(DeviceContext, "is_cpu", is_cpu), ThreadPoolExecutor(4) as executor:
        list(executor.map(engine.run_batch, [BATCH] * 4))
    assert max(concurrency) == expected


def test_engine_can_be_pickled_after_use(model):
    batch = np.ones((1, *model.card.preprocessing.shape), np.uint8)
    expected = model.engine.run_batch(batch)[LOGITS]
    restored = pickle.loads(pickle.dumps(model.engine))
    assert restored.run_batch(batch)[LOGITS] == pytest.approx(expected, abs=1e-5)
