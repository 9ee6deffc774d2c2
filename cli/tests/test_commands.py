"""What the command line does before it needs a manager."""

import json

import pytest


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["spawn", "Web", "--", "x"], "'Web' is not a valid name"),
        (["spawn", "a"], "COMMAND"),
        (["spawn", "a", "--", ""], "name is empty"),
        (["spawn", "a", "--", "\udcff"], "not UTF-8"),
        (["spawn", "a", "--", "x" * 200_000], "128 KiB"),
        (["spawn", "a", "--grace", "soon", "--", "x"], "--grace: 'soon'"),
        (["spawn", "a", "--grace", "2h", "--", "x"], "the limit is 1h"),
        (["spawn", "a", "--restart", "often", "--", "x"], "on-failure"),
        (["spawn", "a", "--env", "NOT_SET_ANYWHERE", "--", "x"], "not set in this shell"),
        (["spawn", "a", "--env", "NATS_URL=x", "--", "x"], "set by the manager"),
        (["spawn", "a", "--subscribe", ">", "--", "x"], "other agents' inboxes"),
        (["spawn", "a", "--max-memory", "512", "--", "x"], "a bare number is bytes"),
        (["spawn", "a", "--max-memory", "lots", "--", "x"], "--max-memory: 'lots'"),
        (["spawn", "a", "--stalled-after", "0", "--", "x"], "at least 100ms"),
        (["spawn", "a", "--waiting-when", "?", "--", "x"], "need `tty`"),
        (["input", "a", "x" * 70_000], "64 KiB"),
        (["attach", "a"], "needs a terminal"),
        (["top"], "needs a terminal"),
        (["stop"], "either names or --all"),
        (["stop", "a", "--all"], "either names or --all"),
        (["stop", "\x1b[2J"], "\\x1b[2J"),
        (["ps", "--timeout", "0"], "--timeout"),
        (["ps", "--al"], "--all"),
        (["ps", "--home", ""], "empty"),
        (["logs", "a", "-n", "-1"], "lines"),
        (["reconcile", "--skip-cleanup"], "needs a name"),
        (["nonsense"], "nonsense"),
        (["contract", "show", "nonsense"], "no command 'nonsense'"),
        (["contract", "show", "--revision", "0"], "no revision 0"),
        (["contract", "digest", "missing.json"], "cannot read missing.json"),
    ],
)
def test_invalid_input_is_one_message_and_exit_2(cotal, arguments, words):
    code, out, err = cotal(*arguments)
    assert (code, out, words in err, len(err.splitlines())) == (2, "", True, 2), err
    code, out, err = cotal("--json", *arguments)
    assert (code, err, json.loads(out)["error"].keys()) == (2, "", {"code", "message", "remedy"})


@pytest.mark.parametrize(
    "arguments", [["ps"], ["status"], ["logs", "a"], ["spawn", "a", "--", "x"]]
)
def test_a_home_that_never_ran_is_unreachable_not_empty(cotal, arguments):
    code, out, err = cotal(*arguments)
    assert (code, out, "cotal up" in err) == (3, "", True)
