"""The method names and time limits of `hubel compare`."""

from pathlib import Path

import pytest

from hubel.config.comparison import create_method_configs
from hubel.errors import UsageError


def test_names_and_time_limits_are_resolved():
    Path("mlp.toml").write_text('time = "9s"')
    time_limits = {"": "1m", "dbn": 5}
    methods = create_method_configs(["Fisher", "dbn"], ["mlp.toml", "convnet"], time_limits, {})
    actual = [(method.name, method.recipe.time) for method in methods]
    assert actual == [("sift-fisher", 60), ("dbn", 5), ("mlp-2", 9), ("convnet", 60)]


def test_unknown_method_lists_the_known_ones():
    with pytest.raises(UsageError, match="Expected linear, mlp"):
        create_method_configs(["svm"], [], None, {})


def test_architecture_cannot_apply_to_all_methods():
    with pytest.raises(UsageError, match="`arch` would apply to every method"):
        create_method_configs([], [], None, {"arch": "mlp"})
