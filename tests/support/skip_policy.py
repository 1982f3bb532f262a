"""A pytest plugin that turns every skip into a failure, except of `gpu` tests without CUDA."""

import pytest


def is_missing_cuda(item):
    """Return whether `item` has the `gpu` marker on a machine without CUDA."""
    if item.get_closest_marker("gpu") is None:
        return False
    import torch

    return not torch.cuda.is_available()


def fail_if_skipped(report):
    # pytest reports an expected failure as skipped, too.
    if report.skipped and not hasattr(report, "wasxfail"):
        path, line_number, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = (
            f"{path}:{line_number}: {reason}\n"
            "Only tests with the `gpu` marker may be skipped, and only without CUDA."
        )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if is_missing_cuda(item):
        pytest.skip("needs CUDA, which this machine does not have")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    report = yield
    if not is_missing_cuda(item):
        fail_if_skipped(report)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    report = yield
    fail_if_skipped(report)
    return report
