import pytest

from hubel.core.anomaly import is_defect_name, is_normal_name


@pytest.mark.parametrize("name", ["good", "OK", "good_parts2", "defect-free", "non_defective"])
def test_normal_names(name):
    assert (is_normal_name(name), is_defect_name(name)) == (True, False)


@pytest.mark.parametrize("name", ["bad", "NG", "not_ok", "no good", "abnormal", "Defects"])
def test_defect_names(name):
    assert (is_normal_name(name), is_defect_name(name)) == (False, True)


@pytest.mark.parametrize("name", ["scratch", "broken", "tuesday", "0", ""])
def test_other_names_are_neither(name):
    assert (is_normal_name(name), is_defect_name(name)) == (False, False)
