"""A pytest plugin for `make test`: `--quick` leaves out the tests that are marked `slow`.

Without that option pytest runs every test, so a script that names its tests always gets them.
On a parametrized test, `slow_except(step="start-seat")` marks every case but those as slow.
"""

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--quick",
        action="store_true",
        help="Leave out the slow tests, unless tests are chosen with -k, -m or FILE::NAME.",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of `make test`, and run by `make test-all`")
    config.addinivalue_line("markers", "slow_except(**values): slow, unless it has these values")
    options = config.option
    if options.keyword or options.markexpr or any("::" in word for word in config.args):
        options.quick = False
    if options.quick:
        options.markexpr = "not slow"


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem():
    """Turn `slow_except` into `slow` on the other cases of one test function."""
    cases = yield
    if isinstance(cases, list) and cases and (mark := cases[0].get_closest_marker("slow_except")):
        slow = [case for case in cases if not mark.kwargs.items() <= case.callspec.params.items()]
        if len(slow) == len(cases):
            pytest.fail(f"no case of {cases[0].originalname} has {mark.kwargs}", pytrace=False)
        for case in slow:
            case.add_marker("slow")
    return cases


def pytest_terminal_summary(terminalreporter, config):
    if config.option.quick:
        terminalreporter.write_line("Slow tests were left out. `make test-all` includes them.")
