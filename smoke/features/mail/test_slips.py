"""What a person is told who interrupts a command, or gets it slightly wrong."""

import pytest

from smoke.features.access.test_access import issued
from smoke.rig.processes import until
from smoke.rig.terminal import Terminal


def test_ctrl_c_ends_the_question_for_a_url_and_echoes_keys_again(site):
    user = Terminal.cotal(site, "notify", "add", "phone", "--url", "-")
    user.sees("it is not shown")
    user.press("\x03")
    assert user.exit_code() == 130
    assert user.modes() == user.modes_at_start


def test_an_interrupted_wait_says_that_the_message_is_sent(fleet):
    fleet.spawn("a")
    user = Terminal.cotal(fleet, "send", "a", "hello", "--wait")
    user.sees("has not reached a yet")
    user.press("\x03")
    assert user.exit_code() == 130
    (stored,) = until(lambda: fleet.json("inbox", "--of", "a")["messages"])
    assert f"is sent all the same: see `cotal message {stored['id']}`" in user.received.decode()


def test_a_wait_for_a_set_that_times_out_names_every_message(fleet):
    text = "apiVersion: cotal/v1\nkind: Fleet\nagents:\n  s: {command: sleep 1h, replicas: 2}\n"
    fleet.flag("fleet.yaml").write_text(text)
    fleet.cotal("apply", "-f", "fleet.yaml")
    said = fleet.cotal("send", "s", "hello", "--wait", "--timeout", "2", code=3).stderr
    for name in ("s-1", "s-2"):
        assert fleet.json("inbox", "--of", name)["messages"][0]["id"] in said
    assert "such as s-1" in fleet.cotal("inbox", "--of", "s", code=2).stderr


def test_a_read_only_operator_is_told_to_peek(fleet):
    creds = issued(fleet, "viewer", "read-only")
    assert "--peek" in fleet.cotal("inbox", "--creds", str(creds), code=1).stderr


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["send", "a", "- first point"], "after `--` if it begins with a dash"),
        (["send", "a", "two", "words"], "put TEXT in quotes"),
        (["inbox", "a"], "--of NAME"),
        (["spawn", "a", "--may-message", "true", "--", "cat"], "'*' for all"),
    ],
)
def test_a_likely_slip_is_named(site, arguments, hint):
    assert hint in site.cotal(*arguments, code=2).stderr


def test_a_sender_is_told_if_the_recipient_is_stopped(fleet):
    fleet.spawn("a")
    assert fleet.cotal("send", "a", "one").stdout.endswith("to a: stored\n")
    fleet.cotal("stop", "a")
    assert fleet.cotal("send", "a", "two").stdout.endswith("to a: stored: a is stopped\n")
