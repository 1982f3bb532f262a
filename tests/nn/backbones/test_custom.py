import threading

import pytest
import torch
from torch import nn

from hubel.errors import UsageError
from hubel.nn.backbones.custom import wrap_custom_module
from hubel.utils.threads import map_threaded


def test_each_thread_gets_the_features_of_its_own_batch():
    batches = torch.rand(2, 2, 3, 2, 2)
    stage, _ = wrap_custom_module(nn.Sequential(nn.Flatten(), nn.Linear(12, 2)), batches[0], 2)
    barrier = threading.Barrier(2, timeout=20)

    def wait_for_other_thread(*_):
        barrier.wait()

    stage.neck.module[0].register_forward_hook(wait_for_other_thread)
    features = torch.stack(list(map_threaded(stage.pool_features, batches, 2)))
    assert torch.equal(features, batches.flatten(2))


@pytest.mark.parametrize(
    ("activation", "output_count", "is_split"),
    [(nn.Softmax(1), 2, True), (nn.Tanh(), 2, False), (nn.Identity(), 3, False)],
)
def test_last_layer_is_split_off_only_if_it_is_the_classifier(activation, output_count, is_split):
    module = nn.Sequential(nn.Flatten(), nn.Linear(12, 2), activation)
    _, classifier = wrap_custom_module(module, torch.rand(2, 3, 2, 2), output_count)
    assert (classifier is not None) == is_split


def test_output_of_another_rank_is_rejected():
    with pytest.raises(UsageError, match=r"shape \(2, 3, 4\)"):
        wrap_custom_module(nn.Flatten(2), torch.rand(2, 3, 2, 2), 2)
