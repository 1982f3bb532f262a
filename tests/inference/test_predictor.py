import numpy as np
import pytest
from support.toy_task import ToyRegressionTask

from hubel.core.dataset import Sample
from hubel.core.input_source import InputSource
from hubel.errors import UnreadableError, UsageError
from hubel.inference.engines.base import EMBEDDINGS, LOGITS, OOD_SCORES, InferenceEngine
from hubel.inference.evaluation import Evaluation
from hubel.inference.predictor import PredictOptions, Predictor
from hubel.modalities.image.preprocessing import ImagePreprocessor
from hubel.tasks.classification import ClassificationTask


class ConstantEngine(InferenceEngine):
    cache_key = "constant"
    worker_count = 1

    def __init__(self, logits, ood_score):
        self.row = {LOGITS: logits, OOD_SCORES: ood_score, EMBEDDINGS: [0.0]}

    def configure_threads(self, exclusive):
        pass

    def get_batch_size(self, input_cost):
        return 2

    def run_batch(self, batch):
        return {name: np.array([value] * len(batch)) for name, value in self.row.items()}


SOURCE = InputSource("image", np.zeros((4, 4, 3), np.uint8))


def create_predictor(logits=(0.0, 1.0), ood_score=-1.0, task=None):
    return Predictor(
        ImagePreprocessor(height=4, width=4),
        ConstantEngine(logits, ood_score),
        task or ClassificationTask(class_names=["a", "b"]),
    )


def test_unreadable_inputs_keep_their_positions():
    sources = [UnreadableError("unlisted", "missing"), SOURCE, InputSource("empty", b"")]
    predictions = create_predictor().predict_batch(sources)
    assert [(prediction.path, prediction.label) for prediction in predictions] == [
        ("unlisted", None),
        ("image", "b"),
        ("empty", None),
    ]


def test_model_abstains_below_min_confidence():
    [prediction] = create_predictor().predict_batch([SOURCE], PredictOptions(min_confidence=0.9))
    assert (prediction.label, prediction.labels, len(prediction.top)) == (None, [], 2)


@pytest.mark.parametrize("logit", [np.nan, np.inf])
def test_non_finite_logit_is_an_error(logit):
    [prediction] = create_predictor(logits=(0.0, logit)).predict_batch([SOURCE])
    assert "NaN or infinite" in prediction.error


@pytest.mark.parametrize(("ood_score", "expected"), [(0.0, False), (0.1, True), (np.nan, True)])
def test_ood_score_above_zero_or_nan_is_flagged(ood_score, expected):
    [prediction] = create_predictor(ood_score=ood_score).predict_batch([SOURCE])
    assert prediction.unfamiliar is expected


def test_json_includes_the_fields_of_the_task():
    [prediction] = create_predictor((2.5,), task=ToyRegressionTask()).predict_batch([SOURCE])
    assert prediction.to_json()["value"] == 2.5


@pytest.fixture
def regression_evaluation():
    samples = [Sample(SOURCE, ("2",))]
    return Evaluation.from_predictions(ToyRegressionTask(), samples, np.array([[2.5]]), "image")


def test_task_without_classes_is_evaluated_by_its_own_metrics(regression_evaluation):
    assert regression_evaluation.scores == {"count": 1, "mae": 0.5}


def test_task_without_classes_has_no_mistakes(regression_evaluation):
    with pytest.raises(UsageError, match="not supported for a regression model"):
        regression_evaluation.mistakes()
