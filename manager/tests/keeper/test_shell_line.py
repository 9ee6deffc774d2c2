"""Which shell lines are plain, and where their last program begins."""

import pytest

from cotal_keeper.shell_line import with_exec


@pytest.mark.parametrize(
    "line",
    [
        "@gunicorn shop:app",
        "cd app && . ./env; @gunicorn -w $(nproc) 'a; b' \"c && $D\" 2>&1 >>log",
        "migrate || exit 1\nA=1 B='x y' @serve \\\n  --port ${PORT:-80} # not | this\n",
        "ls | wc; @serve;",
        "exec 2>&1; @serve a#b",
    ],
)
def test_a_plain_lines_last_program_replaces_the_shell(line):
    changed = with_exec(["/bin/sh", "-c", line.replace("@", "")])
    assert changed == ["/bin/sh", "-c", line.replace("@", "exec ")]


@pytest.mark.parametrize(
    "line",
    [
        "exec serve",
        "serve | tee log",
        "serve; exit 0",
        "helper & serve",
        "trap 'rm pid' EXIT; serve",
        "while true; do serve; done",
        "{ serve; } >log",
        "(serve)",
        "serve <<END\nx\nEND",
        "serve 'unclosed",
        "A=1",
        '"' * 100_001,
    ],
    ids=lambda line: line[:30],
)
def test_any_other_line_is_run_as_it_is(line):
    assert with_exec(["sh", "-c", line]) == ["sh", "-c", line]


def test_only_a_shells_line_is_changed():
    assert with_exec(["python3", "-c", "serve"]) == ["python3", "-c", "serve"]
    assert with_exec(["bash", "-lc", "serve", "name"]) == ["bash", "-lc", "exec serve", "name"]
