"""`cotal run`, `gate`, `cancel` and `runs`."""

import signal
import subprocess
import urllib.request

import pytest

from smoke.rig import fleets, hosts, jobs
from smoke.rig.processes import alive, kill, until
from smoke.rig.site import BIN


def test_attached_it_streams_the_output_and_exits_with_the_jobs_code(fleet):
    def run(script, *flags, code=0):
        return fleet.cotal("run", *flags, "--", "sh", "-c", script, code=code)

    assert run("cat; seq 200000; exit 7", code=7).stdout.split() == [*map(str, range(1, 200001))]
    assert "failed (SIGKILL)" in run("kill -9 $$", code=137).stderr
    sharded = run(
        "echo $COTAL_SHARD_INDEX of $COTAL_SHARD_COUNT $A", "--shards", "2", "--env", "A=b"
    )
    assert sorted(sharded.stdout.splitlines()) == ["0 | 0 of 2 b", "1 | 1 of 2 b"]
    late = run("trap 'exit 0' TERM; sleep 3600 & wait", "--deadline", "100ms", code=1)
    assert "past-deadline" in late.stderr
    assert fleet.json("run", "--", "echo", "not json")["outcome"] == "succeeded"
    assert "no such program" in fleet.cotal("run", "--", "nope", code=1).stderr
    assert "go together" in fleet.cotal("run", "--key", "k", "--", "true", code=2).stderr
    assert [run["outcome"] for run in fleet.json("runs")["runs"]] == [
        "failed", "failed", "succeeded", "past-deadline", "succeeded"
    ]  # fmt: skip
    assert fleet.json("ps", "--all")["agents"] == []


def test_attached_it_sees_a_restart_through_and_ctrl_c_cancels(fleet):
    script = "echo one; until [ -e go ]; do sleep 0.02; done; echo two; sleep 3600"
    with (out := fleet.folder / "out").open("w") as file:
        argv = [BIN / "cotal", "run", "--", "sh", "-c", script]
        user = subprocess.Popen(argv, env=fleet.env, cwd=fleet.folder, stdout=file)
    until(lambda: out.read_text() == "one\n")
    fleet.kill_manager()
    fleet.flag("go").touch()
    fleet.start()
    until(lambda: out.read_text() == "one\ntwo\n")
    user.send_signal(signal.SIGINT)
    assert user.wait(60) == 130
    assert [run["outcome"] for run in fleet.call("runs")["runs"]] == ["cancelled"]


def test_the_gate_names_each_shard_that_did_not_succeed(fleet):
    script = "case $COTAL_SHARD_INDEX in 0) exit 0;; 1) exit 3;; esac; exec sleep 3600"
    run = fleet.cotal("run", "--detach", "--shards", "4", "--", "sh", "-c", script).stdout.strip()
    assert "has not finished" in fleet.cotal("gate", run, "--timeout", "0.5", code=3).stderr
    until(lambda: [s["state"] for s in jobs.look(fleet, run)["shards"]][:2] == ["finished"] * 2)
    for index in (2, 3):
        fleet.await_agent(f"{run}-{index}", state="running")
    fleet.call("stop", names=[f"{run}-2"])
    for command in ("restart", "rm"):
        assert "is a job" in fleet.refusal(command, names=[f"{run}-3"]).message
    fleet.cotal("down", "--with-agents")
    fleet.manager.wait()
    assert fleet.start().cotal("gate", run, code=1).stdout.splitlines() == [
        f"{run}-0: succeeded",
        f"{run}-1: failed (code 3)",
        f"{run}-2: cancelled (SIGTERM)",
        f"{run}-3: lost (SIGTERM, its host was shut down)",
        f"{run}: failed",
    ]
    assert fleet.kinds(f"{run}-3").count("started") == 1
    assert "no run" in fleet.cotal("gate", "run-000000000000", code=1).stderr


def test_a_shard_that_nothing_accounts_for_is_missing(fleet):
    run = jobs.submit(fleet, "true")
    assert fleet.cotal("gate", run).stdout == f"{run}: succeeded\n"
    rows = fleet.rows()
    rows.update(f"run.{run}", results=[*rows.get(f"run.{run}")["results"], None])
    assert f"{run}-1: missing" in fleet.cotal("gate", run, code=1).stdout


def test_a_new_head_cancels_only_its_own_keys_older_runs(fleet):
    fleet.call("set-queue", name="q", limit=2, max_waiting=2)
    runs = {
        name: jobs.submit(fleet, queue="q", key=name[0], head=name[1])
        for name in ("a1", "b1", "c1", "d1")
    }
    until(lambda: len(jobs.begun(fleet)) == 2)
    # A refused submission displaces nobody; one that displaces a waiting run takes its room.
    refused = fleet.refusal("run", **jobs.request(fleet, queue="q", key="a", head="2"))
    assert "is full" in refused.message and jobs.look(fleet, runs["a1"])["state"] == "running"
    runs["c2"] = jobs.submit(fleet, queue="q", key="c", head="2")
    assert jobs.outcome(fleet, runs["c1"]) == "superseded"
    fleet.call("set-queue", name="q", limit=2)
    for name in ("a2", "b1 again"):
        runs[name] = jobs.submit(fleet, queue="q", key=name[0], head=name[1])
    runs["elsewhere"] = jobs.submit(fleet, key="b", head="2")
    assert f"by {runs['a2']}" in fleet.cotal("gate", runs["a1"], code=1).stdout
    fleet.flag("go").touch()
    outcomes = {name: jobs.outcome(fleet, run) for name, run in runs.items()}
    assert [name for name in runs if outcomes[name] != "succeeded"] == ["a1", "c1"]
    assert runs["c1"] not in jobs.begun(fleet)


def test_cancel_returns_once_the_end_is_read_back(fleet):
    fleet.call("set-queue", name="q", limit=1)
    running = jobs.submit(
        fleet, "trap '' TERM; echo $$ > pid; sleep 3600", {"grace_ms": 500}, queue="q"
    )
    waiting, last = (jobs.submit(fleet, queue="q") for _ in range(2))
    pid = int(until(lambda: fleet.flag("pid").exists() and fleet.flag("pid").read_text()))
    assert fleet.cotal("cancel", waiting).stdout == f"{waiting}: cancelled\n"
    assert fleet.json("cancel", running)["shards"][0]["signal"] == "SIGKILL"
    assert not alive(pid) and fleet.json("cancel", running)["outcome"] == "cancelled"
    until(lambda: jobs.begun(fleet) == [last])
    never = jobs.submit(fleet, queue="q")
    fleet.call("stop", all=True)
    assert [jobs.outcome(fleet, run) for run in (last, never)] == ["cancelled"] * 2
    assert (fleet.call("start", all=True)["agents"], jobs.begun(fleet)) == ([], [last])


def test_only_a_job_that_asks_for_subjects_has_a_credential(fleet):
    def revoked():
        return fleet.rows().get("revocations.agents")["actors"]

    assert jobs.outcome(fleet, jobs.submit(fleet, '[ -z "$NATS_CREDS" ]')) == "succeeded"
    assert until(lambda: "revocations.agents" in fleet.rows().names()) and revoked() == {}
    run = jobs.submit(fleet, 'cp "$NATS_CREDS" kept', {"publish": ["results"]})
    assert (jobs.outcome(fleet, run), len(revoked())) == ("succeeded", 1)
    assert not fleet.accepts(fleet.flag("kept").read_text())


def test_finished_runs_are_pruned_with_their_slots_and_logs(site):
    site.start("--retention", "1h")
    run = jobs.submit(site, "echo hi", shards=2)
    jobs.outcome(site, run)
    site.call("reconcile")
    assert [log["text"] for log in site.json("logs", run)["logs"]] == ["hi\n"] * 2
    site.kill_manager()
    site.start("--retention", "0").call("reconcile")
    assert [key for key in site.rows().names() if run in key] == []
    assert (list(site.home.logs.iterdir()), site.call("runs")["runs"]) == ([], [])
    assert site.call("journal-verify")["parity"]


def test_time_waited_and_time_run_are_apart_and_are_metrics(site):
    (port,) = hosts.free_ports(1)
    site.start("--metrics-port", str(port)).call("set-queue", name="q", limit=1)
    runs = [jobs.submit(site, queue="q"), jobs.submit(site, "true", queue="q")]
    until(lambda: jobs.look(site, runs[1])["waitedMs"] > 500)
    site.flag("go").touch()
    jobs.outcome(site, runs[1])
    first, second = site.call("runs")["runs"]
    assert second["waitedMs"] > 500 and first["waitedMs"] + first["ranMs"] > 500
    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as reply:
        metrics = dict(line.rsplit(" ", 1) for line in reply.read().decode().splitlines())
    assert metrics['cotal_jobs_total{outcome="succeeded",queue="q"}'] == "2.0"
    for word, key in (("wait", "waitedMs"), ("run", "ranMs")):
        total_s = float(metrics[f'cotal_job_{word}_seconds_sum{{queue="q"}}'])
        assert total_s == pytest.approx((first[key] + second[key]) / 1000)


def test_an_agent_submits_as_itself_and_with_no_more_rights_than_it_has(fleet):
    for name in ("mine", "other"):
        fleet.call("set-queue", name=name, limit=5)
    theirs = jobs.submit(fleet, queue="mine", key="k", head="1")
    attempts = [
        "run --queue mine --key k --head 2 --publish out.a -- sh -c 'echo inner; exit 5'",
        "run --queue other -- true",
        "run -- true",
        "run --queue mine --publish 'out.>' -- true",
        "run --queue mine --user nobody -- true",
        f"cancel {theirs}",
        f"gate {theirs}",
    ]
    script = "".join(f"{BIN}/cotal {attempt}; echo exit $?\n" for attempt in attempts)
    fleet.flag("agent.sh").write_text(f"{script}{BIN}/cotal runs; echo done")
    fleets.apply(fleet, "w: {command: 'sh agent.sh; sleep 3600', queues: mine, publish: 'out.*'}")
    said = until(lambda: "done" in fleet.output("w") and fleet.output("w"))
    assert [line for line in said.splitlines() if line.startswith("exit")] == ["exit 5"] + [
        "exit 1"
    ] * 6
    assert "inner" in said and said.count("may submit only to mine") == 2
    assert "publishing to out.>" in said and "another account" in said
    assert said.count(f"no run {theirs} of w") == said.count(theirs) == 2
    found = [(run["requester"], run["state"]) for run in fleet.call("runs")["runs"]]
    assert (found[0][1], found[1:]) == ("running", [("agent w", "finished")])


def test_a_job_that_is_lost_with_its_host_keeps_its_place_until_that_is_evicted(sites):
    a, b = hosts.fleet_of(sites, "a", "b")
    a.call("set-queue", name="q", limit=1)
    a.call("cordon", name="a")
    lost = jobs.submit(a, queue="q")
    until(lambda: jobs.begun(a) == [lost])
    a.call("uncordon", name="a")
    after = jobs.submit(a, "true", queue="q")
    pid = a.await_agent(f"{lost}-0", state="running")["pid"]
    b.kill_manager()
    b.lose_keeper()
    kill(pid)
    until(lambda: hosts.state_of(a, "b") == "expired")
    assert "cotal host evict b" in a.cotal("queue", "show", "q").stdout
    assert jobs.look(a, after)["state"] == "waiting"
    a.call("evict", name="b")
    assert (jobs.outcome(a, lost), jobs.outcome(a, after)) == ("lost", "succeeded")
    b.start().call("reconcile")
    assert jobs.begun(a) == [lost]
