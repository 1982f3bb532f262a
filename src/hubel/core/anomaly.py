"""`AnomalyScoringTask`: the interface of a task that scores how far an image is from normal."""

import re
from typing import ClassVar

import numpy as np
from pydantic import Field

from hubel.config.network import Dimension
from hubel.core.task import Task
from hubel.core.types import BoolArray, FloatArray

NORMAL_LABEL = "normal"
ANOMALOUS_LABEL = "anomalous"

_NORMAL_WORDS = {"good", "normal", "ok", "okay", "pass", "passed", "nominal", "healthy", "intact"}
_DEFECT_WORD = re.compile(r"defect\w*|anomal\w*|abnormal|bad|fail(ed)?|faulty|reject(ed|s)?|ng|nok")
_NEGATIONS = {"no", "non", "not", "without", "free"}


class AnomalyScoringTask(Task):
    """A target is 1 for an anomalous image, and 0 for a normal one.

    A row of predictions is the image's score, followed by the score of each patch in row-major
    order. Scores are scaled so that the median of the held-out normal images is 1.

    Attributes:
        map_size: The rows and columns of patches.
        threshold: An image with a higher score is anomalous.
        false_positive_rate: The fraction of new normal images that may exceed `threshold`.
        is_guaranteed: Whether that rate holds for any distribution of the scores. Otherwise there
            were too few normal images, and it assumes that the scores are log-normal.
        is_selected_by_defects: Whether labeled defects selected that rate.
    """

    # In bfloat16, scores would differ from those of the export by about 1%.
    default_precision: ClassVar = "float32"

    map_size: tuple[Dimension, Dimension] = (1, 1)
    threshold: float = Field(default=1.0, gt=0, allow_inf_nan=False)
    false_positive_rate: float = Field(default=0.05, gt=0, lt=1)
    is_guaranteed: bool = False
    is_selected_by_defects: bool = False

    def get_scores(self, predictions: FloatArray) -> FloatArray:
        """Return the score of each image."""
        return predictions[:, 0]

    def get_score_maps(self, predictions: FloatArray) -> FloatArray:
        """Return the scores of the patches, as images x rows x columns."""
        return predictions[:, 1:].reshape(-1, *self.map_size)

    def find_anomalies(self, predictions: FloatArray) -> BoolArray:
        """Return which images score above `threshold`."""
        return self.get_scores(predictions).astype(float) > self.threshold

    def compute_heat_map(self, prediction: FloatArray) -> FloatArray:
        """Return one image's patch scores in 0..1. Only a patch above `threshold` can reach 1."""
        [score_map] = self.get_score_maps(prediction[None])
        background = np.median(score_map)
        span = max(score_map.max(), self.threshold) - background
        # Squaring suppresses the variation among the normal patches.
        return np.asarray(((score_map - background).clip(0) / max(span, 1e-6)) ** 2, np.float32)


def is_normal_name(name: str) -> bool:
    """Return whether a class or directory is named like `good`, `OK_parts` or `defect-free`."""
    return _classify_name(name) == NORMAL_LABEL


def is_defect_name(name: str) -> bool:
    """Return whether a class or directory is named like `bad`, `defects` or `not_ok`."""
    return _classify_name(name) == ANOMALOUS_LABEL


def _classify_name(name: str) -> str | None:
    words = set(re.findall(r"[^\W\d_]+", name.casefold()))
    has_defect_word = any(map(_DEFECT_WORD.fullmatch, words))
    if not has_defect_word and words.isdisjoint(_NORMAL_WORDS):
        return None
    is_negated = not words.isdisjoint(_NEGATIONS)
    return NORMAL_LABEL if has_defect_word == is_negated else ANOMALOUS_LABEL
