"""`cotal top` and completion, in a real terminal."""

import re

from smoke.rig.processes import until
from smoke.rig.site import BIN
from smoke.rig.terminal import Terminal


def test_top_shows_who_needs_a_person_and_acts_on_the_selection(fleet):
    fleet.spawn("alpha", ["sh", "-c", r"printf '[red]plain[/]\033]0;pwned\007\n'; sleep 3600"])
    asking = ["sh", "-c", "printf 'Proceed? '; read answer; clear; echo got $answer; sleep 3600"]
    fleet.spawn("zeta", asking, tty=True, waiting_when=["Proceed?"])
    until(lambda: fleet.agent("zeta").get("conditions"))
    user = Terminal.cotal(fleet, "top", rows=30, columns=130)
    shown = user.sees("─zeta─")
    assert "1 waiting-for-input" in shown and shown.index("zeta") < shown.index("alpha")

    user.press("a")
    until(lambda: "2 agents" not in user.text() and "Proceed?" in user.text())
    user.press("yes\r")
    user.sees("got yes")
    user.press("\x1d")
    user.sees("2 running")
    user.press("k")
    user.sees("[red]plain[/]")
    before = fleet.agent("alpha")["lifecycleUid"]
    user.press("r")
    user.sees("Restart alpha?")
    user.press("y")
    user.sees("alpha: running")
    assert fleet.agent("alpha")["lifecycleUid"] != before
    user.press("s")
    user.sees("Stop alpha?")
    user.press("y")
    user.sees("1 stopped")
    user.sees("retired (stopped)")

    fleet.kill_manager()
    user.sees("zeta   unknown")
    user.sees("no manager serves")
    user.press("q")
    assert user.exit_code() == 0 and b"pwned" not in user.received
    assert user.modes() == user.modes_at_start


def test_top_puts_a_blocked_agent_first_with_its_question(fleet):
    reports = {"alpha": "working", "zeta": "blocked:kind=permission:msg=TWF5IEk/"}
    for name, report in reports.items():
        fleet.spawn(name, ["sh", "-c", rf"printf '\033]7501;state={report}\a'; exec cat"])
        fleet.run(fleet.client.wait(name, report.partition(":")[0], timeout_s=60))
    shown = Terminal.cotal(fleet, "top", rows=30, columns=130).sees("─zeta─")
    words = ["1 blocked", "zeta", "blocked (permission)", "May I?", "alpha", "working"]
    assert re.search(".*".join(map(re.escape, words)), shown, re.DOTALL), shown


def test_bash_completes_names_with_and_without_a_manager(fleet):
    fleet.spawn("reviewer")
    fleet.spawn("writer")
    fleet.call("stop", names=["writer"])
    fleet.env["PATH"] = f"{BIN}:{fleet.env['PATH']}"
    user = Terminal(fleet, "bash", "--norc")
    user.press('eval "$(cotal completion bash)"; echo set $?\r')
    user.sees("set 0")
    user.press("cotal start wr\t")
    user.sees("cotal start writer")
    fleet.kill_manager()
    user.press("\x15cotal attach r\t")
    user.sees("cotal attach reviewer")


def test_bash_completes_after_an_option_with_an_equals_sign(fleet):
    fleet.spawn("reviewer")
    fleet.env["PATH"] = f"{BIN}:{fleet.env['PATH']}"
    user = Terminal(fleet, "bash", "--norc")
    user.press('unset COTAL_HOME; eval "$(cotal completion bash)"; echo set $?\r')
    user.sees("set 0")
    for typed, completed in [
        ("cotal --home=home atta", "cotal --home=home attach"),
        ("cotal logs --home=home --timeout=5 r", "--timeout=5 reviewer"),
        ("cotal ps --home=home --wi", "--home=home --wide"),
        ("cotal who --home=home.s", "--home=home.stderr"),
    ]:
        user.press(f"\x15{typed}\t")
        user.sees(completed)
