"""Extended keys, the clipboard, and the answers to a program's queries."""

import pytest

from smoke.rig.processes import until
from smoke.rig.terminal import Terminal
from smoke.rig.tmux import Tmux

COPY = r"\033]52;c;aGVsbG8=\007"


def recorder(site, output, **options):
    """Spawn a program that prints `output` and then records what it reads."""
    script = f"stty raw -echo; printf '{output}'; exec cat >> keys"
    site.spawn("a", ["sh", "-c", script], tty=True, **options)
    until(lambda: site.flag("keys").exists())
    return site.flag("keys").read_bytes


def printer(site, *flags):
    """Spawn a program that prints each line that it is given, with its escapes."""
    script = 'stty -echo; echo up; while read -r line; do printf "$line"; done'
    site.cotal("spawn", "a", "--tty", *flags, "--", "sh", "-c", script)
    until(lambda: "up" in site.screen("a"))


@pytest.mark.slow
def test_shift_enter_reaches_a_program_that_asked_before_anyone_attached(fleet):
    keys = recorder(fleet, r"\033[>1uup")
    fleet.kill_manager()
    user = Tmux(fleet.start(), "a")
    user.sees("up")
    user.run("send-keys", "S-Enter")
    assert until(keys) == b"\x1b[13;2u"
    user.run("send-keys", "C-]")
    user.sees("left")
    user.run("send-keys", "S-Enter", "done")
    user.sees("done")
    assert "13" not in user.screen()


@pytest.mark.slow_except(request_=r"\033[>1u")
@pytest.mark.parametrize(
    ("request_", "expected"), [(r"\033[>1u", b"\x1b[13;2u"), (r"\033[>4;2m", b"\x1b[27;2;13~")]
)
def test_xterms_shift_enter_arrives_in_the_form_that_was_asked_for(fleet, request_, expected):
    keys = recorder(fleet, request_)
    user = Terminal.cotal(fleet, "attach", "a")
    until(lambda: user.text() and user.extended_keys()[1])
    user.press("\x1b[27;2;13~\x1b[27;5;93~")
    assert (user.exit_code(), until(keys)) == (0, expected)


def test_a_viewers_keys_follow_the_program_and_are_restored_on_both_screens(fleet):
    printer(fleet)
    user = Terminal.cotal(fleet, "attach", "a")
    onlooker = Terminal.cotal(fleet, "attach", "a", "--read-only")
    user.sees("up")
    assert b"\x1b[>" not in user.received and b"\x1b[<" not in user.received
    steps = [
        (r"\033[>1u\033[>5u", (5, 1)),
        (r"\033[?1049h", (0, 0)),
        (r"\033[>7u\033[>4;2m", (7, 2)),
        (r"\033[?1049l\033[<u", (1, 2)),
        (r"\033[?1049h", (7, 2)),
    ]
    for number, (request, expected) in enumerate(steps):
        fleet.type("a", f"{request}step{number}")
        user.sees(f"step{number}")
        until(lambda expected=expected: user.text() and user.extended_keys() == expected)
    user.press("\x1b[93;5u")
    assert user.exit_code() == 0
    assert user.extended_keys() == user.extended_keys(b"\x1b[?1049h") == (0, 0)
    onlooker.sees("step4")
    assert b"\x1b[>" not in onlooker.received


@pytest.mark.slow
def test_queries_are_answered_once_and_in_order_however_they_are_cut(fleet):
    script = r"""stty raw -echo; printf '\033]11;'; sleep 0.1; printf '?\033'; printf '\\'
        head -c 25 > keys; printf '\033[?u\033[c\033[18t\033[?2026$p'; exec cat >> keys"""
    fleet.spawn("a", ["sh", "-c", script], tty=True)
    keys = fleet.flag("keys")
    until(lambda: keys.exists() and keys.read_bytes().endswith(b"y"))
    fleet.kill_manager()
    fleet.start().screen("a")
    fleet.type("a", "!", enter=False)
    assert until(lambda: keys.read_bytes().endswith(b"!") and keys.read_bytes()) == (
        b"\x1b]11;rgb:0000/0000/0000\x1b\\\x1b[?0u\x1b[?62;22c\x1b[8;24;80t\x1b[?2026;2$y!"
    )


def test_a_program_learns_of_extended_keys_with_no_manager(fleet):
    script = r"""stty raw -echo; until [ -e go ]; do sleep 0.02; done
        printf '\033[?u\033]11;?\007\033[c'; exec cat > keys"""
    fleet.spawn("a", ["sh", "-c", script], tty=True)
    fleet.kill_manager()
    fleet.flag("go").touch()
    keys = fleet.flag("keys")
    until(lambda: keys.exists() and keys.read_bytes())
    fleet.start().screen("a")
    fleet.type("a", "!", enter=False)
    until(lambda: keys.read_bytes().endswith(b"!"))
    assert keys.read_bytes() == b"\x1b[?0u\x1b[?62;22c!"


def test_the_clipboard_is_written_only_while_allowed_and_attached(fleet):
    printer(fleet, "--clipboard")
    fleet.type("a", r"\033]52;c;ZWFybHk=\007before")
    until(lambda: "before" in fleet.screen("a"))
    user = Terminal.cotal(fleet, "attach", "a")
    onlooker = Terminal.cotal(fleet, "attach", "a", "--read-only", rows=10)
    for viewer in (user, onlooker):
        viewer.sees("before")
    fleet.type("a", COPY + r"\033]52;c;?\007copied")
    for viewer in (user, onlooker):
        viewer.sees("copied")
    fleet.type("a", "after")
    for viewer in (user, onlooker):
        viewer.sees("after")
        assert viewer.received.count(b"]52") == viewer.received.count(b"]52;c;aGVsbG8=\x07") == 1


@pytest.mark.slow
def test_allowing_the_clipboard_needs_no_new_process(fleet):
    def apply(allowed):
        script = 'stty -echo; echo up; while read -r line; do printf \\"$line\\"; done'
        agent = f'{{command: [sh, -c, "{script}"], tty: true, clipboard: {allowed}}}'
        (fleet.folder / "fleet.yaml").write_text(
            f"apiVersion: cotal/v1\nkind: Fleet\nagents:\n  a: {agent}\n"
        )
        fleet.cotal("apply", "-f", "fleet.yaml")
        return fleet.agent("a")["pid"]

    pid = apply("false")
    user = Tmux(fleet, "a")
    user.sees("up")
    for allowed, copies in (("false", 0), ("true", 1), ("false", 1)):
        assert apply(allowed) == pid
        fleet.type("a", f"{COPY}{allowed}{copies}")
        user.sees(f"{allowed}{copies}")
        until(lambda copies=copies: user.run("list-buffers").count('"hello"') == copies)
