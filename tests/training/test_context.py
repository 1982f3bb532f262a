import math

import pytest

from hubel.training.context import FINISHING_SECONDS, Deadline, RunContext


def test_default_context_has_no_time_limit():
    deadline = RunContext().deadline
    assert deadline.is_unlimited
    assert deadline.get_remaining_seconds() == math.inf


def test_deadline_reserves_time_for_finishing():
    assert Deadline(600).get_remaining_seconds() == pytest.approx(600 - FINISHING_SECONDS, abs=1)
