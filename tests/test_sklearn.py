import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, cross_val_score
from support.images import create_image_arrays

from hubel.sklearn import ConvNetClassifier

IMAGES, SHAPES = create_image_arrays({"disc": 16, "cross": 16})
LABELS = np.where(SHAPES == "disc", 10, 2)

pytestmark = pytest.mark.xdist_group("sklearn")


@pytest.fixture(scope="module")
def search():
    grid = {"size": [8, 96]}
    return GridSearchCV(ConvNetClassifier(effort="fast"), grid, cv=2).fit(IMAGES, LABELS)


def test_cross_validation_scores_the_classifier():
    assert cross_val_score(ConvNetClassifier(effort="fast"), IMAGES, LABELS, cv=2).mean() > 0.9


def test_grid_search_selects_the_larger_size(search):
    assert search.best_params_ == {"size": 96}


def test_predictions_have_the_type_of_the_labels(search):
    assert search.predict(IMAGES[[0, -1]]).tolist() == [10, 2]


def test_probabilities_sum_to_one(search):
    assert search.predict_proba(IMAGES[:1]).sum() == pytest.approx(1)
