import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import roc_auc_score

from hubel.core.input_source import InputSource
from hubel.inference.pixel_metrics import compute_pixel_auroc, match_masks


def create_sources(*names):
    return [InputSource(name, b"") for name in names]


def encode_mask(name, values):
    buffer = io.BytesIO()
    Image.fromarray(values.astype(np.uint8)).save(buffer, "png")
    return InputSource(name, buffer.getvalue())


@given(st.integers(0, 99), st.sampled_from([1, 255]))
def test_pixel_auroc_matches_scikit_learn(seed, mask_value):
    rng = np.random.default_rng(seed)
    masks = rng.random((2, 12, 16)) < [[[0]], [[0.3]]]
    maps = np.float32(rng.normal(masks, 1))
    auroc = compute_pixel_auroc(
        create_sources("good/1.png", "bad/1.png"),
        np.array([False, True]),
        maps,
        [encode_mask("masks/1_mask.png", masks[1] * mask_value)],
        (16, 12),
    )
    assert auroc == pytest.approx(roc_auc_score(masks.ravel(), maps.ravel()), abs=1e-3)


def test_an_anomalous_image_without_a_mask_is_omitted():
    maps = np.float32([[[0, 1]], [[5, 5]]])
    mask = encode_mask("masks/1.png", np.array([[0, 1]]))
    sources = create_sources("bad/1.png", "bad/2.png")
    assert compute_pixel_auroc(sources, np.ones(2, bool), maps, [mask], (2, 1)) == 1


def test_equal_names_are_matched_by_directory():
    sources = create_sources("good/0.png", "cut/0.png", "hole/0.png", "glue/0.png")
    masks = create_sources("gt/hole/0_mask.png", "gt/cut/0_mask.png")
    assert match_masks(sources, np.arange(4) > 0, masks) == {1: masks[1], 2: masks[0]}
