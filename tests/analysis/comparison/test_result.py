"""The ranking of methods, and the significance of their differences."""

import numpy as np
import pytest

from hubel.analysis.comparison.result import Comparison, MethodResult
from hubel.reporting.pages.comparison import format_conclusions


@pytest.mark.parametrize(
    ("error_count", "expected"),
    [(5, "does not show that you need"), (6, "A CNN is significantly better")],
)
def test_conclusion_follows_mcnemars_test(error_count, expected):
    """The two-sided p-value of five losses and no wins is 1/16, and that of six is 1/32."""
    cnn = MethodResult("cnn", 1, is_convolutional=True, is_correct=np.ones(50, bool))
    other = MethodResult("other", 1 - error_count / 50, is_correct=np.arange(50) >= error_count)
    assert expected in format_conclusions(Comparison("d", 2, 9, 50, [other, cnn]))[-1]


def test_ranking_omits_failures_and_breaks_ties_by_time():
    results = [
        MethodResult("slow", accuracy=0.9, seconds=2),
        MethodResult("failed", error="out of memory"),
        MethodResult("inaccurate", accuracy=0.5),
        MethodResult("fast", accuracy=0.9, seconds=1),
    ]
    ranked = Comparison("d", 2, 9, 50, results).ranked
    assert [result.name for result in ranked] == ["fast", "slow", "inaccurate"]
