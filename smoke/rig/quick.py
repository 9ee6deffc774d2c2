"""A pytest plugin for `make test`: `--quick` leaves out the tests that are marked `slow`.

Without that option pytest runs every test, so a script that names its tests always gets them.
"""


def pytest_addoption(parser):
    parser.addoption(
        "--quick",
        action="store_true",
        help="Leave out the slow tests, unless tests are chosen with -k, -m or FILE::NAME.",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of `make test`, and run by `make test-all`")
    options = config.option
    if options.keyword or options.markexpr or any("::" in word for word in config.args):
        options.quick = False
    if options.quick:
        options.markexpr = "not slow"


def pytest_terminal_summary(terminalreporter, config):
    if config.option.quick:
        terminalreporter.write_line("Slow tests were left out. `make test-all` includes them.")
