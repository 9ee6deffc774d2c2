"""A pytest plugin: a test is passed, failed, not measured or pending. Only passed is green."""

import concurrent.futures
import subprocess

import pytest


class NotMeasured(Exception):
    """The harness could not put the product to this test."""


_HARNESS_TIME_OUTS = (subprocess.TimeoutExpired, concurrent.futures.TimeoutError)


def kind_of(error):
    """Classify an exception as `assertion`, `not measured` or `error`."""
    if isinstance(error, BaseExceptionGroup):
        kinds = {kind_of(inner) for inner in error.exceptions}
        return kinds.pop() if len(kinds) == 1 else "error"
    if isinstance(error, pytest.fail.Exception):
        return "not measured" if str(error).startswith("Timeout") else "assertion"
    if isinstance(error, (NotMeasured, *_HARNESS_TIME_OUTS)):
        return "not measured"
    return "assertion" if isinstance(error, AssertionError) else "error"


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item, call):
    report = yield
    kind = None
    if report.skipped:
        kind, report.outcome = "pending", "failed"
        report.longrepr = f"pending: {vars(report).pop('wasxfail', None) or call.excinfo.value}"
    elif report.failed and call.excinfo is not None:
        kind = kind_of(call.excinfo.value)
    if kind is not None:
        item.user_properties.append(("outcome", kind))
        report.user_properties.append(("outcome", kind))
    return report


def pytest_terminal_summary(terminalreporter):
    red = [*terminalreporter.stats.get("failed", ()), *terminalreporter.stats.get("error", ())]
    for report in red:
        kind = dict(getattr(report, "user_properties", ())).get("outcome")
        if kind in ("not measured", "pending"):
            terminalreporter.write_line(f"{kind.upper()} {report.nodeid}", yellow=True)
