import os
import warnings
from types import SimpleNamespace

from hubel.utils.process import (
    SharedOverride,
    ignore_warnings,
    override_attribute,
    set_default_environment,
)


def test_ignore_warnings_keeps_filters_that_are_added_inside_the_block():
    original = list(warnings.filters)
    with ignore_warnings(UserWarning, "ignored"):
        warnings.simplefilter("error", BytesWarning)
        added = warnings.filters[0]
    assert warnings.filters == [added, *(entry for entry in original if entry != added)]


def test_a_shared_override_lasts_until_the_outermost_block_ends():
    settings = SimpleNamespace(value="original")
    override = SharedOverride(lambda: override_attribute(settings, "value", "overridden"))
    with override:
        with override:
            pass
        assert settings.value == "overridden"
    assert settings.value == "original"


def test_a_default_environment_variable_does_not_replace_the_users_value(monkeypatch):
    monkeypatch.setenv("HUBEL_TEST_VARIABLE", "user")
    with set_default_environment("HUBEL_TEST_VARIABLE", "default"):
        assert os.environ["HUBEL_TEST_VARIABLE"] == "user"
    assert os.environ["HUBEL_TEST_VARIABLE"] == "user"
