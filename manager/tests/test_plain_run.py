"""`manager run` means the same whether or not Typer reads it."""

import pytest

from cotal import entry
from cotal_manager.app import commands, plain_run, start


@pytest.fixture(scope="module")
def typer_app():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(entry, "run", lambda app, program: None)
        commands.main()
    return commands.app


@pytest.mark.parametrize(
    "line",
    [
        "run",
        "run --json --detached --home /h",
        "run --lease 5s --home=/a=b --start-broker false --lease=6s --labels=",
    ],
)
def test_a_plain_command_line_is_read_as_typer_reads_it(line, typer_app, monkeypatch):
    calls = []

    def record(home, flags, **switches):
        calls.append((home, {name: v for name, v in flags.items() if v is not None}, switches))

    monkeypatch.setattr(start, "run", record)
    plain_run.command(line.split())()
    typer_app(line.split(), standalone_mode=False)
    assert len(calls) == 2 and calls[0] == calls[1]


@pytest.mark.parametrize(
    "line",
    ["", "keeper", "run -h", "run --check", "run --lease", "run --home --json", "run --leas 1s",
     "run --json=1", "run extra", "run --start_broker false"],
)  # fmt: skip
def test_any_other_is_left_to_typer(line):
    assert plain_run.command(line.split()) is None
