from unittest import mock

import numpy as np
import pytest
from support.images import create_image_arrays

from hubel.core.dataset import Sample
from hubel.core.input_source import create_input_source
from hubel.data.decoding import decode_samples
from hubel.inference.engines import pytorch
from hubel.inference.engines.base import LOGITS
from hubel.inference.features import (
    compute_logits_from_cache,
    extract_features,
    extract_frozen_features,
)

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture(scope="module")
def decoded(model):
    """Three distinct images, and a duplicate of the first."""
    images, _ = create_image_arrays({"disc": 3})
    samples = [Sample(create_input_source(image), ("disc",)) for image in [*images, images[0]]]
    return decode_samples(samples, model.card.preprocessing)


@pytest.fixture
def network(model):
    return model.engine.source_network


@pytest.fixture
def device_context(model):
    return model.engine.device_context


def test_logits_from_features_match_prediction(model, network, decoded, device_context):
    expected = model.engine.run_batch(decoded.arrays[range(4)])[LOGITS]
    logits = compute_logits_from_cache(network, decoded, device_context)
    assert logits == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("read_cache", "expected_count"), [(True, 0), (False, 1)])
def test_network_is_optimized_only_for_uncached_batches(
    network, decoded, device_context, read_cache, expected_count
):
    first, _ = extract_frozen_features(network, decoded, device_context)
    with mock.patch.object(pytorch, "fuse_batchnorm", wraps=pytorch.fuse_batchnorm) as fuse:
        second, _ = extract_frozen_features(network, decoded, device_context, read_cache=read_cache)
    assert fuse.call_count == expected_count
    assert np.array_equal(first[range(4)], second[range(4)])


def test_stored_activations_reproduce_the_features(network, decoded, device_context):
    expected, inputs = extract_frozen_features(
        network, decoded, device_context, trainable_fraction=0.4
    )
    indices = np.array([1, 3])
    features = extract_features(network, inputs, decoded, device_context, indices)
    assert inputs.start_stage > 0
    assert features[indices] == pytest.approx(expected[indices], rel=0.02, abs=0.02)
