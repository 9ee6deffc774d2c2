"""A fleet file, applied and scaled."""

import os
import pty
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from smoke.rig import fleets
from smoke.rig.fleets import apply, pids
from smoke.rig.processes import until
from smoke.rig.site import BIN

DB = "db: {SERVER(v1), ready: {log: serving}}\n"


def workers(replicas, version="v1", more=""):
    return f"worker: {{SERVER({version}), ready: {{log: serving}}, replicas: {replicas}{more}}}\n"


def test_up_with_the_example_file_runs_agents_that_talk_over_nats(site):
    shutil.copytree(Path(__file__).parents[3] / "deploy/example", site.folder / "example")
    site.env["PATH"] = f"{BIN}:{site.env['PATH']}"
    shown = site.cotal("up", "-f", "example/fleet.yaml").stdout.splitlines()
    assert shown[1:] == [
        "+ create  worker-1, worker-2, worker-3",
        "+ create  dispatcher",
        "4 ready",
    ]
    assert all(agent["ready"] for agent in site.call("ps")["agents"])
    until(lambda: "job 2 answered: 4, from worker-" in site.output("dispatcher"))
    assert "failed" not in site.output("dispatcher")


def test_a_second_apply_writes_nothing_and_a_stopped_agent_stays_stopped(fleet):
    apply(fleet, DB + workers(3))
    fleet.call("stop", names=["worker-2"])
    before, rows = pids(fleet), fleet.rows()
    keys = [key for key in rows.names() if key.startswith(("spec", "slot", "set"))]
    revisions = list(map(rows.revision, keys))

    again = fleet.json("apply", "-f", "fleet.yaml")
    assert {change["action"] for change in again["changes"]} == {"unchanged"}
    assert (pids(fleet), list(map(rows.revision, keys))) == (before, revisions)

    changes = apply(fleet, DB + workers(3, "v2"))
    assert list(changes.values()) == ["unchanged", "replace", "update", "replace"]
    assert (pids(fleet)["db"], "worker-2" in pids(fleet)) == (before["db"], False)
    fleet.call("start", names=["worker"])
    until(lambda: fleets.versions(fleet)["worker-2"] == "v2")


def test_a_dry_run_shows_the_difference_and_changes_nothing(fleet):
    apply(fleet, DB + workers(1) + "old: {SERVER(v1), ready: {log: serving}}")
    before = pids(fleet)
    fleets.write(fleet, DB + workers(9, "v2", ", after: db, env: {TOKEN: hunter2}"))
    shown = fleet.cotal("apply", "-f", "fleet.yaml", "--dry-run").stdout
    assert [" ".join(line.split()) for line in shown.splitlines()] == [
        "= unchanged db",
        "~ replace worker-1 command, env, after",
        "+ create worker-2 ... worker-9 (8)",
        "? keep old not in the file; --prune removes it",
    ]
    assert pids(fleet) == before


def test_only_prune_removes_and_never_what_another_file_or_spawn_made(fleet):
    fleet.spawn("manual")
    apply(fleet, "theirs: {SERVER(v1), ready: {log: serving}}", name="other.yaml")
    apply(fleet, DB + workers(2))
    before = pids(fleet)
    assert apply(fleet, DB) == {"db": "unchanged", "worker-1": "keep", "worker-2": "keep"}
    assert pids(fleet) == before

    fleet.cotal("apply", "-f", "fleet.yaml", "--prune")
    assert pids(fleet) == {name: before[name] for name in ("db", "manual", "theirs")}
    assert len(fleet.call("ps", all=True)["agents"]) == 3
    assert fleet.refusal("scale", name="worker", replicas=1).code == "not-found"


def test_a_name_that_is_anothers_refuses_the_whole_file_unless_adopted(fleet):
    manual = fleet.spawn("manual")
    apply(fleet, workers(1), name="other.yaml")
    mine = DB + workers(1) + 'manual: {command: [sleep, "3600"]}'
    error = fleet.refusal("apply", **fleets.request(fleet, mine, prune=True))
    assert "manual was made by `cotal spawn`" in error.message and "other.yaml" in error.message
    assert "db" not in pids(fleet)
    assert (
        "belongs to the fleet"
        in fleet.refusal("spawn", name="worker-1", launch=fleet.launch()).message
    )
    assert "replica set" in fleet.refusal("spawn", name="worker", launch=fleet.launch()).message

    assert apply(fleet, mine, adopt=True) == {
        "db": "create",
        "worker-1": "update",
        "manual": "update",
    }
    assert pids(fleet)["manual"] == manual["pid"]


def test_a_file_that_is_invalid_or_cannot_run_changes_nothing(site):
    fleets.write(site, DB + "b: {comand: x}")
    assert "fleet.yaml:5: unknown key" in site.cotal("up", "-f", "fleet.yaml", code=2).stderr
    assert not site.home.root.exists()

    site.start("--max-agents", "3")
    for cause, rest in {
        "no such program": "b: {command: [no-such-program]}",
        "no such envFile": "b: {command: x, envFile: .env}",
        "would make 4 agents": workers(3),
    }.items():
        assert cause in site.refusal("apply", **fleets.request(site, DB + rest)).message
    assert site.call("ps", all=True)["agents"] == []


def test_scale_starts_or_stops_exactly_the_difference(fleet):
    apply(fleet, DB + workers(2))
    before = pids(fleet)
    assert fleet.cotal("scale", "worker", "4").stdout == "+ create  worker-3, worker-4\n"
    assert pids(fleet).items() > before.items() and len(pids(fleet)) == 5

    assert fleet.cotal("scale", "worker", "1").stdout == "- stop  worker-2, worker-3, worker-4\n"
    fleet.call("start", all=True)
    assert pids(fleet) == {name: before[name] for name in ("db", "worker-1")}
    fleet.call("scale", name="worker", replicas=0)
    assert list(pids(fleet)) == ["db"]
    assert "cotal scale worker 1" in fleet.refusal("start", names=["worker"]).remedy
    assert "no replica set is named db" in fleet.cotal("scale", "db", "2", code=1).stderr

    assert list(apply(fleet, DB + workers(2)).values()) == [
        "unchanged",
        "create",
        "create",
        "keep",
        "keep",
    ]
    assert apply(fleet, DB + workers(1))["worker-2"] == "stop"
    assert list(pids(fleet)) == ["db", "worker-1"]


def test_a_replica_sets_name_works_wherever_a_name_does(fleet):
    apply(fleet, DB + workers(2))
    names, before = ["worker-1", "worker-2"], pids(fleet)
    assert fleet.cotal("logs", "worker").stdout == "worker-1 | serving\nworker-2 | serving\n"
    for command in ("inspect", "hold", "release", "restart", "stop", "start"):
        assert [agent["name"] for agent in fleet.json(command, "worker")["agents"]] == names
    fleet.cotal("reconcile", "worker")
    assert pids(fleet).items() & before.items() == {("db", before["db"])}

    fleet.kill_manager()
    assert [log["name"] for log in fleet.json("logs", "worker", code=4)["logs"]] == names
    fleet.start().cotal("rm", "worker")
    assert (list(pids(fleet)), fleet.spawn("worker")["state"]) == (["db"], "running")


def test_an_env_files_secrets_reach_the_agent_and_nothing_else(fleet):
    saved = '# Zoë\r\nexport TOKEN="hunter2 $HOME"\r\nBOTH=file\r\nNATS_URL=elsewhere\r\n'
    (fleet.folder / ".env").write_bytes(saved.encode("utf-16"))
    agents = "a: {SERVER(v1), ready: {log: serving}, envFile: .env, env: {BOTH: 007}}"
    apply(fleet, agents)
    given = set(Path(f"/proc/{pids(fleet)['a']}/environ").read_text().split("\0"))
    assert {"TOKEN=hunter2 $HOME", "BOTH=007", f"NATS_URL={fleet.home.identity().url}"} <= given

    (fleet.folder / ".env").write_text("FINE=1\n\nhunter2 oops\n")
    error = fleet.refusal("restart", names=["a"])
    assert ".env:3: not NAME=value" in error.message
    stored = [path.read_bytes() for path in fleet.home.root.rglob("*") if path.is_file()]
    assert b"hunter2" not in b"".join(stored) + (fleet.log() + error.message).encode()


def test_apply_shows_a_progress_bar_on_a_terminal(fleet):
    fleet.flag("unready.db").touch()
    ours, theirs = pty.openpty()
    command = [BIN / "cotal", "apply", "-f", fleets.write(fleet, DB + workers(2))]
    environment = fleet.env | {"TERM": "xterm", "COLUMNS": "120"}
    cli = subprocess.Popen(command, env=environment, cwd=fleet.folder, stderr=theirs)
    os.close(theirs)
    screen = b""
    while not (b"2/3" in screen and b"db: not ready: waiting for its log pattern" in screen):
        screen += os.read(ours, 4096)
    fleet.flag("unready.db").unlink()
    assert (cli.wait(30), "━".encode() in screen) == (0, True)
    os.close(ours)


def test_a_hold_refuses_a_change_to_its_agent_before_anything_is_written(fleet):
    apply(fleet, workers(2))
    fleet.call("hold", name="worker-2")
    for agents in (DB + workers(2, "v2"), DB + workers(1)):
        assert "worker-2 is held" in fleet.refusal("apply", **fleets.request(fleet, agents)).message
    assert set(apply(fleet, workers(2)).values()) == {"unchanged"}
    assert "db" not in pids(fleet)


def test_scaling_down_and_up_does_not_start_what_was_stopped_on_purpose(fleet):
    apply(fleet, workers(2))
    fleet.call("stop", names=["worker-1"])
    fleet.call("scale", name="worker", replicas=0)
    fleet.call("scale", name="worker", replicas=2)
    assert list(pids(fleet)) == ["worker-2"]
    fleet.call("start", names=["worker"])
    assert list(pids(fleet)) == ["worker-1", "worker-2"]


def test_a_failing_probe_does_not_show_a_secret_that_it_prints(fleet):
    (fleet.folder / ".env").write_text("TOKEN=hunter2")
    probe = "{command: 'echo db://$TOKEN; exit 1', timeout: 1s}"
    fleet.send(
        "apply", **fleets.request(fleet, f"a: {{SERVER(v1), envFile: .env, ready: {probe}}}")
    )
    assert "db://***" in until(lambda: "db://" in (shown := str(fleet.call("ps"))) and shown)


def test_what_import_prints_can_be_piped_into_apply(fleet):
    (fleet.folder / "Procfile").write_text("web: echo serving on $PORT; exec sleep 3600\n")
    pipeline = "$0 import Procfile | $0 apply -f -"
    subprocess.run(
        ["sh", "-c", pipeline, BIN / "cotal"], env=fleet.env, cwd=fleet.folder, check=True
    )
    assert until(lambda: fleet.output("web")) == "serving on 5000\n"


def test_a_group_is_adopted_whole_though_its_count_differs(fleet):
    sleeps = "%s: {command: [sleep, '3600']%s}\n"
    apply(fleet, sleeps % ("a", "") + sleeps % ("b", ", replicas: 2"), name="old.yaml")
    fleet.spawn("c")
    new = sleeps % ("a", ", replicas: 1") + sleeps % ("b", "") + sleeps % ("c", ", replicas: 1")
    apply(fleet, new, adopt=True)
    assert pids(fleet).keys() == {"a-1", "b", "c-1"}
    assert set(apply(fleet, new).values()) == {"unchanged", "keep"}


def test_a_name_that_is_taken_after_the_plan_is_not_overwritten(fleet):
    waits = "touch waiting; until [ -e go ]; do sleep 0.02; done"
    fleets.write(
        fleet,
        f"gate: {{command: [sh, -c, '{waits}'], oneShot: true}}\n"
        "late: {command: [sleep, '3600'], after: gate}",
    )
    with ThreadPoolExecutor() as pool:
        applying = pool.submit(fleet.cotal, "apply", "-f", "fleet.yaml", code=1)
        until((fleet.folder / "waiting").exists)
        manual = fleet.spawn("late")
        (fleet.folder / "go").touch()
        assert "late was made by `cotal spawn`" in applying.result().stderr
    assert pids(fleet)["late"] == manual["pid"]


def test_agents_that_share_a_program_are_each_checked_for_what_differs(fleet):
    alike = "".join(f"a{number}: {{command: [sleep, '{number + 99}']}}\n" for number in range(40))
    odd = "b: {command: [sleep, 1d], cwd: nowhere}\nc: {command: [sleep, 1d], env: {PATH: /none}}"
    message = fleet.refusal("apply", **fleets.request(fleet, alike + odd)).message
    assert "b cannot start: no such directory" in message
    assert "c cannot start: no such program" in message
    assert pids(fleet) == {}
