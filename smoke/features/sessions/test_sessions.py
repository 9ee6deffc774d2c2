"""Which session a connector's next lifecycle resumes. smoke/agents/ has the real tools."""

import json

import pytest

from smoke.rig import fleets
from smoke.rig.healing import cut_power
from smoke.rig.ladder import Row
from smoke.rig.processes import kill, until
from smoke.rig.resumable import SCRIPT
from smoke.store.test_power_cuts import lose_unsynced_writes, start_with_a_disk

RECIPE = {"command": ["sh", "-c", SCRIPT, "tool"], "start": ["begin"]}
RECIPE |= {"resume": ["resume", "{session}"]}


def spawn(site, **options):
    options = {"connector": "tool", "recipe": RECIPE, "tty": True, **options}
    return site.spawn("a", [], **options)


def move_to(site, session):
    site.type("a", f"touch saved.{session}; report {session}")
    site.await_agent("a", sessionId=session)


def nth_start(site, number):
    path = site.flag("starts")
    until(lambda: path.exists() and path.read_text().count("\n") >= number)
    return path.read_text().splitlines()[number - 1]


def apply(site, **keys):
    fleet = {"connectors": {"tool": RECIPE, "other": RECIPE}}
    fleet["agents"] = {"a": {"connector": "tool", **keys}}
    lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in fleet.items())
    site.flag("fleet.yaml").write_text(fleets.HEADER + lines)
    site.cotal("apply", "-f", "fleet.yaml")


@pytest.mark.slow_except(tool="gemini")
def test_each_tool_begins_anew_if_it_has_saved_nothing_and_resumes_once_it_has(tool):
    site = tool.site
    tool.spawn("a", "--trust-folder")
    for prompt in ("one", "two"):
        site.cotal("wait", "a", "--until", "idle")
        pid = site.agent("a")["pid"]
        kill(pid)
        until(lambda pid=pid: site.agent("a").get("pid") != pid)
        site.cotal("prompt", "a", prompt, "--wait")
    assert tool.model.conversations() == [["one", "two"]]
    were_named = tool.name in ("claude", "gemini")
    until(lambda: site.kinds("a").count("session-given-up") == were_named)


def test_a_session_reported_with_no_manager_is_resumed_after_a_reboot(site):
    spawn(site.start())
    site.type("a", "until [ -e go ]; do sleep 0.01; done; touch saved.one; report one")
    site.kill_manager()
    site.flag("go").touch()
    until(lambda: site.json("ps", code=4)["agents"][0].get("sessionId") == "one")
    site.lose_keeper()
    kill(*site.agent_pids())
    assert nth_start(site.start(), 2) == "resume one"


@pytest.mark.slow
def test_a_session_outlasts_the_seats_record(site):
    spawn(site.start())
    move_to(site, "one")
    until(lambda: "lastSession" in site.rows().get("slot.a"))
    site.lose_seats()
    next(site.home.seats.iterdir()).unlink()
    assert nth_start(site.start(), 2) == "resume one"
    until(lambda: site.call("journal-verify")["parity"])
    assert "updated" not in site.kinds("a")


def test_keep_session_lasts_until_the_user_asks_for_a_new_one_or_removes_the_agent(fleet):
    apply(fleet)
    move_to(fleet, "dropped")
    fleet.cotal("stop", "a")
    assert "sessionId" not in fleet.agent("a")
    fleet.cotal("start", "a")
    assert nth_start(fleet, 2) == "begin"
    move_to(fleet, "one")
    pid = fleet.agent("a")["pid"]
    apply(fleet, keepSession=True)
    assert fleet.agent("a")["pid"] == pid
    fleet.cotal("restart", "a")
    assert nth_start(fleet, 3) == "resume one"
    apply(fleet, keepSession=True, env={"NEW": "1"})
    assert nth_start(fleet, 4) == "resume one"
    fleet.cotal("stop", "a")
    assert fleet.json("inspect", "a")["sessionId"] == "one"
    fleet.cotal("start", "a")
    assert nth_start(fleet, 5) == "resume one"

    fleet.cotal("restart", "a", "--new-session")
    assert nth_start(fleet, 6) == "begin"
    said = "it gives up the session one, as was asked"
    until(lambda: said in [event.get("detail") for event in fleet.history("a")])
    move_to(fleet, "two")
    fleet.cotal("rm", "a")
    apply(fleet, keepSession=True)
    assert nth_start(fleet, 7) == "begin"


def test_a_launch_that_cannot_start_loses_no_session(fleet):
    spawn(fleet, keep_session=True)
    move_to(fleet, "one")
    fleet.call("stop", names=["a"])
    fleet.flag("no-program").touch(mode=0o755)  # Only trying it shows that it cannot run.
    recipe = {"command": [str(fleet.flag("no-program"))]}
    fleet.refusal("spawn", name="a", launch=fleet.launch([], connector="other", recipe=recipe))
    assert fleet.rows().get("slot.a")["cause"] == "cannot-start"
    fleet.call("start", names=["a"])
    assert nth_start(fleet, 2) == "resume one"


def test_a_session_is_on_the_disk_before_its_record_is_removed(site):
    spawn(start_with_a_disk(site))
    move_to(site, "one")
    site.lose_keeper()
    assert nth_start(site, 2) == "resume one"
    cut_power(site)
    lose_unsynced_writes(site)
    (record,) = site.home.seats.iterdir()
    record.unlink()  # The new seat's record may not have reached the disk either.
    assert nth_start(site.start(), 3) == "resume one"


@pytest.mark.slow_except(step="write-retired", when="before")
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize(
    "step", ["write-session", "end-seat", "write-retired", "forget-seat", "write-provisioning"]
)
def test_a_killed_manager_loses_no_session(site, step, when):
    row = Row(site)
    row.start(row.wired(step, when))
    spawn(site, keep_session=True)
    if step == "write-session":
        row.arm()
        site.type("a", "until [ -e go ]; do sleep 0.01; done; touch saved.one; report one")
        site.flag("go").touch()
    else:
        move_to(site, "one")
        row.arm()
        site.send("restart", names=["a"])
    row.await_kill()
    row.start()
    if step == "write-session":
        site.call("restart", names=["a"])
    assert nth_start(site, 2) == "resume one"
    row.check_fleet(a="running")
