"""`attach`, `input` and `screen`, with real terminals at both ends."""

import base64
import signal
import sys

import pytest

from cotal.errors import CotalError
from smoke.rig import tools
from smoke.rig.ladder import Row
from smoke.rig.processes import frozen, kill, until
from smoke.rig.terminal import Terminal

DETACH = "\x1d"
RECORDER = ["sh", "-c", "stty raw -echo; echo recording; exec cat >> keys"]


def recorder(site, **options):
    site.spawn("a", RECORDER, tty=True, **options)
    until(lambda: site.flag("keys").exists())
    return site.flag("keys").read_bytes


def test_attach_drives_vim_through_a_resize_and_a_manager_crash(fleet):
    (fleet.folder / "notes").write_text("".join(f"line {n}\n" for n in range(1, 100)))
    fleet.spawn("ed", [tools.tool("vim"), "-u", "NONE", "-N", "notes"], tty=True, restart="never")
    until(lambda: "line 23" in fleet.screen("ed"))
    user = Terminal.cotal(fleet, "attach", "ed", rows=30, columns=100)
    user.sees("line 29")
    onlooker = Terminal.cotal(fleet, "attach", "ed", "--read-only", rows=10, columns=40)
    onlooker.sees("line 9")
    onlooker.press("iNO")
    user.press("iA-")
    assert "line 29" in user.sees("A-line 1")
    onlooker.sees("A-line 1")

    user.resize(40, 90)
    user.sees("line 39")
    fleet.kill_manager()
    user.sees("waiting")
    user.press("LOST")
    fleet.start()
    until(lambda: "waiting" not in user.text())
    user.press("B-\x1b:wq\r")
    assert (user.exit_code(), onlooker.exit_code()) == (0, 0)
    assert "no longer runs: it is exited" in user.text()
    assert (fleet.folder / "notes").read_text().startswith("A-B-line 1\n")


@pytest.mark.parametrize("ending", [DETACH, signal.SIGTERM, signal.SIGHUP, "rm"])
def test_the_terminal_is_restored_however_attach_ends(fleet, ending):
    modes = r"\033[?1049h\033[?1000h\033[?25l\033]52;c;eA==\007\033]0;title\007\033[>1u"
    fleet.spawn("a", ["sh", "-c", f"echo up; read _; printf '{modes}drawn'; read _"], tty=True)
    user = Terminal.cotal(fleet, "attach", "a")
    user.sees("up")
    user.press("\r")
    user.sees("drawn")
    assert user.modes() != user.modes_at_start
    if ending == "rm":
        fleet.call("rm", names=["a"])
    else:
        user.press(ending) if ending == DETACH else user.process.send_signal(ending)
    assert user.exit_code() == (128 + ending if isinstance(ending, int) else 0)
    assert user.modes() == user.modes_at_start
    for on, off in (("1049h", "1049l"), ("1000h", "1000l"), ("25l", "25h"), (">1u", "<u")):
        assert -1 < user.received.rfind(on.encode()) < user.received.rfind(off.encode())
    assert not any(part in user.received for part in (b"]52", b"title"))


def test_a_viewer_sees_an_agents_last_words(fleet):
    fleet.spawn("a", ["sh", "-c", "echo up; read _; echo FATAL; exit 3"], tty=True, restart="never")
    user = Terminal.cotal(fleet, "attach", "a")
    user.sees("up")
    with frozen(user.process.pid):
        fleet.type("a", "")
        fleet.await_agent("a", state="failed")
    assert user.exit_code() == 0
    assert b"FATAL" in user.received and b"it is failed (code 3" in user.received


def test_keys_that_were_held_up_on_the_way_take_no_effect(fleet):
    keys = recorder(fleet)
    user = Terminal.cotal(fleet, "attach", "a")
    user.sees("recording")
    with frozen(fleet.manager.pid):
        user.press("late")
        user.sees("keys were dropped")
    until(lambda: "Ctrl-]" not in user.text())
    user.press("!")
    assert until(keys) == b"!"


def test_a_connectors_first_prompt_waits_until_the_tool_reads_keys(fleet):
    tool = "import os, time, tty; time.sleep(1); tty.setraw(0); os.system('exec cat > keys')"
    fleet.spawn(
        "a", [], connector="mine", tty=True, recipe={"command": [sys.executable, "-c", tool]}
    )
    fleet.type("a", "x" * 5000)
    until(
        lambda: (
            fleet.flag("keys").exists() and fleet.flag("keys").read_bytes() == b"x" * 5000 + b"\r"
        )
    )


def test_a_paste_that_is_cut_short_is_still_closed(fleet):
    script = (
        r"stty raw -echo; printf '\033[?2004hup'; until [ -e go ]; do sleep 0.02; done;cat>keys"
    )
    fleet.spawn("a", ["sh", "-c", script], tty=True)
    until(lambda: fleet.screen("a"))
    with pytest.raises(CotalError, match="took only"):
        fleet.type("a", "line\n" * 13_000, timeout_s=1)
    fleet.flag("go").touch()
    until(
        lambda: (
            fleet.flag("keys").exists() and fleet.flag("keys").read_bytes().endswith(b"\x1b[201~")
        )
    )


def test_a_stalled_viewer_does_not_slow_the_agent_and_catches_up(fleet):
    script = "echo up; read _; seq 1000000; touch finished; echo the end; read _"
    fleet.spawn("a", ["sh", "-c", script], tty=True)
    user = Terminal.cotal(fleet, "attach", "a")
    user.sees("up")
    with frozen(user.process.pid):
        fleet.type("a", "")
        until(fleet.flag("finished").exists)
    assert "1000000" in user.sees("the end")


@pytest.mark.slow
def test_a_screen_outlives_the_manager_and_a_flood(fleet):
    script = r"""
        printf '\033[?1049h\033[2J\033[1;31mHEADER\033[m\033[2;24r\033[2H'
        for round in one two; do read _; seq 150000; echo "round $round"; done; read _"""
    fleet.spawn("a", ["sh", "-c", script], tty=True)
    for name in ("one", "two"):
        fleet.type("a", "")
        fleet.kill_manager()
        until(lambda name=name: f"round {name}" in fleet.output("a"))
        lines = fleet.start().screen("a").split("\n")
        assert (lines[0], lines[-2:]) == ("HEADER", ["150000", f"round {name}"])
    printed = fleet.cotal("screen", "a")
    assert printed.stdout.startswith("HEADER\n") and "too fast" in printed.stderr


def test_a_question_to_the_terminal_is_answered_once(fleet):
    script = r"stty raw -echo; printf '\033[5;9H\033[6n'; exec cat >> keys"
    fleet.spawn("a", ["sh", "-c", script], tty=True)
    until(lambda: fleet.flag("keys").exists() and fleet.flag("keys").read_bytes())
    fleet.kill_manager()
    fleet.start().screen("a")
    fleet.type("a", "!", enter=False)
    assert (
        until(lambda: b"!" in (keys := fleet.flag("keys").read_bytes()) and keys) == b"\x1b[5;9R!"
    )


@pytest.mark.parametrize(
    ("tty", "reader"),
    [
        (False, "exec cat"),
        (True, "exec cat"),
        (True, 'while read -r l; do printf "%s\\n" "$l"; done'),
    ],
)
def test_long_input_arrives_whole(fleet, tty, reader):
    fleet.spawn("a", ["sh", "-c", f"{reader} > got"], tty=tty)
    text = "".join(f"{n}é$(x)" for n in range(3000))
    assert fleet.json("input", "a", text)["bytes"] == len(text.encode()) + 1
    fleet.type("a", "more")
    until(lambda: fleet.flag("got").read_text(errors="replace").endswith("more\n"))
    assert fleet.flag("got").read_text() == f"{text}\nmore\n"


def test_several_lines_are_one_paste_only_if_the_program_asks(fleet):
    keys = recorder(fleet)
    fleet.type("a", "x\ny")
    fleet.call("rm", names=["a"])
    fleet.spawn("a", [*RECORDER[:2], r"printf '\033[?2004h';" + RECORDER[2]], tty=True)
    until(lambda: "recording" in fleet.screen("a"))
    fleet.type("a", "x\ny")
    fleet.type("a", "\x03", enter=False)
    assert (
        until(lambda: keys().endswith(b"\x03") and keys()) == b"x\ny\r\x1b[200~x\ny\x1b[201~\r\x03"
    )


@pytest.mark.parametrize("when", ["before", "after"])
def test_input_is_delivered_once_across_a_manager_crash(site, when):
    row = Row(site)
    row.start(row.wired("type", when))
    keys = recorder(site)
    row.arm()
    typing = site.begin(site.client.input("a", "once"))
    row.await_kill()
    site.start()
    assert typing.result().bytes == 5
    site.type("a", "!", enter=False)
    assert until(lambda: keys().endswith(b"!") and keys()) == b"once\r!"


def test_a_repeat_never_reaches_a_later_process(fleet):
    keys = recorder(fleet)
    process = fleet.call("input", name="a", id="1")["process"]
    kill(fleet.agent("a")["pid"])
    fleet.await_agent("a", restarts=1, state="running")
    text = base64.b64encode(b"late").decode()
    assert (
        "has ended"
        in fleet.refusal("input", name="a", id="2", process=process, base64=text).message
    )
    assert keys() == b""


def test_input_that_is_not_read_fails_and_is_not_delivered_later(fleet):
    fleet.spawn("a", ["sh", "-c", "while [ ! -e go ]; do sleep 0.02; done; exec cat > got"])
    fleet.type("a", "x" * 60_000)
    with pytest.raises(CotalError, match=r"took only (\d+) of 60001 bytes") as caught:
        fleet.type("a", "y" * 60_000, timeout_s=2)
    fleet.flag("go").touch()
    fleet.type("a", "!")
    got = until(
        lambda: fleet.flag("got").exists() and "!" in (t := fleet.flag("got").read_text()) and t
    )
    assert got.count("y") == int(caught.value.message.split()[3])


def test_what_has_no_terminal_says_so(fleet):
    fleet.spawn("pipes")
    fleet.spawn("done", ["echo", "last words"], tty=True, restart="never")
    fleet.await_agent("done", state="exited")
    for command, name, words in (
        ("screen", "pipes", "has no terminal"),
        ("screen", "nobody", "no agent is named"),
    ):
        assert words in fleet.refusal(command, name=name).message
    assert fleet.screen("done") == "last words" and not fleet.call("screen", name="done")["running"]
    assert "nothing was typed" in fleet.cotal("input", "done", "x", code=1).stderr
    user = Terminal.cotal(fleet, "attach", "pipes")
    assert user.exit_code() == 1 and "has no terminal" in user.text()
