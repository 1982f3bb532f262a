import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist, mahalanobis

from hubel.core.task import Calibration
from hubel.nn.ood import FALSE_POSITIVE_RATE, MahalanobisDistance, OodDetector, OutputScorer

LOGITS = torch.zeros(2000, 1)


def test_distance_correlates_with_scipy_mahalanobis():
    rng = np.random.default_rng(0)
    data = rng.normal(size=(3000, 2)) @ rng.normal(size=(2, 12)) * 3 + rng.normal(size=(3000, 12))
    noise = rng.normal(size=(50, 12)) * rng.uniform(0, 6, (50, 1))
    embeddings = torch.tensor(data).float()
    queries = torch.tensor(data[:50] + noise).float()
    distance = MahalanobisDistance(slice(0, 12), 1, 4, is_centered=True)
    distance.fit(embeddings, torch.zeros(3000, dtype=torch.long))
    points = distance.normalize_embeddings(embeddings).numpy()
    precision = np.linalg.inv(np.cov(points.T))
    expected = [
        mahalanobis(query, points.mean(0), precision)
        for query in distance.normalize_embeddings(queries)
    ]
    assert np.corrcoef(distance(queries), expected)[0, 1] > 0.9


def sample_embeddings(seed):
    return 3 + torch.randn(2000, 16, generator=torch.Generator().manual_seed(seed))


@pytest.fixture(scope="module")
def detector():
    detector = OodDetector([8, 8], class_count=1)
    detector.fit(sample_embeddings(0), torch.zeros(2000, dtype=torch.long))
    detector.fit_threshold(detector.compute_distances(sample_embeddings(1)))
    return detector


def test_threshold_gives_the_false_positive_rate(detector):
    rate = (detector(sample_embeddings(2), LOGITS) > 0).float().mean().item()
    assert rate == pytest.approx(FALSE_POSITIVE_RATE, abs=0.015)


def test_shifted_embeddings_are_flagged(detector):
    assert (detector(sample_embeddings(2) - 6, LOGITS) > 0).all()


def test_zero_embedding_is_flagged_before_any_threshold_is_fitted():
    assert OodDetector([4], class_count=2)(torch.zeros(1, 4), LOGITS[:1]).item() > 0


def test_margin_raises_the_threshold_by_standard_deviations():
    detector, distances = OodDetector([16], class_count=1), sample_embeddings(0)[:, :3]
    detector.fit_threshold(distances)
    expected = detector.threshold + 4 * detector.combine_distances(distances).std()
    detector.fit_threshold(distances, margin=4)
    assert detector.threshold.item() == pytest.approx(expected.item())


def test_angular_distance_matches_scipy_cosine():
    embeddings, classes = sample_embeddings(0), torch.arange(2000) % 3
    distance = MahalanobisDistance(slice(0, 16), 3, 4, is_centered=False)
    distance.fit(embeddings + torch.eye(16)[classes], classes, is_angular=True)
    points = distance.normalize_embeddings(embeddings + torch.eye(16)[classes])
    means = torch.stack([points[classes == index].mean(0) for index in range(3)])
    expected = cdist(distance.normalize_embeddings(embeddings), means, "cosine").min(1)
    np.testing.assert_allclose(distance(embeddings).square() / 2, expected, atol=1e-5)


def test_classes_with_one_sample_or_none_do_not_store_a_sample():
    embeddings = sample_embeddings(0)[:20]
    detector = OodDetector([8, 8], class_count=3)
    detector.fit(embeddings, torch.tensor([0] * 19 + [1]))
    assert detector.compute_distances(embeddings).min() > 0.01


def sample_outputs(seed):
    noise = torch.randn(2000, 3, generator=torch.Generator().manual_seed(seed))
    return torch.eye(3)[torch.arange(2000) % 3] + 0.1 * noise


@pytest.fixture(scope="module")
def score_outputs():
    """A function from embeddings and uncalibrated outputs to the scores of a fitted detector."""
    detector = OodDetector([8, 8], class_count=3)
    detector.fit(sample_embeddings(0), torch.arange(2000) % 3)
    distances = detector.compute_distances(sample_embeddings(1))
    detector.fit_threshold(distances)
    calibration = Calibration(np.full(3, 9, np.float32), np.array([-2, 0, 2], np.float32))
    detector.output_scorer = OutputScorer(3)
    totals = detector.combine_distances(distances)
    detector.output_scorer.fit(
        totals, sample_outputs(5), calibration, weight=3, false_positive_rate=0.02
    )
    return lambda embeddings, outputs: detector(
        embeddings, torch.tensor(calibration(outputs.numpy()))
    )


def test_both_thresholds_together_flag_about_five_percent(score_outputs):
    rate = (score_outputs(sample_embeddings(2), sample_outputs(6)) > 0).float().mean()
    assert rate.item() == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize("output", [[0.4, 0.3, 0.3], [1.2, 0.4, -0.6]])
def test_output_far_from_every_target_is_flagged_despite_its_embedding(score_outputs, output):
    assert (score_outputs(sample_embeddings(2), torch.tensor([output] * 2000)) > 0).all()


def test_distant_embedding_is_flagged_despite_a_perfect_output(score_outputs):
    assert (score_outputs(sample_embeddings(2) - 6, torch.eye(3)[[0] * 2000]) > 0).all()
