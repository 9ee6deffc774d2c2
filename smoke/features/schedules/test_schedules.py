"""Schedules on one host, as an operator uses them."""

import pytest

from cotal.models.messages import LogChunk
from cotal_manager.features.schedules.rules import KEPT_RUNS
from smoke.rig import fleets, jobs, schedules
from smoke.rig.processes import until
from smoke.rig.schedules import EVERY_SECOND, RARELY, last_run, status


def test_each_tick_runs_as_a_job_with_the_agents_settings(fleet):
    script = 'echo "$COTAL_SCHEDULE $MODE $PWD"; [ ! -e fail ] || exit 3'
    flags = "--schedule", EVERY_SECOND, "--time-zone", "Asia/Tokyo", "--env", "MODE=fast"
    spawned = fleet.cotal("spawn", "s", *flags, "--", "sh", "-c", script)
    assert spawned.stdout.startswith("s: scheduled (")
    until(lambda: status(fleet).get("earlierRuns"))
    agent = fleet.agent("s")
    run = agent["schedule"]["lastRun"]
    assert (agent["state"], run["outcome"], "pid" in agent) == ("exited", "succeeded", False)
    assert fleet.output(f"{run['id']}-0") == f"s fast {fleet.folder}\n"
    assert jobs.look(fleet, run["id"])["schedule"] == "s"
    assert "`run` by schedule s" in fleet.cotal("history", "s").stdout
    assert fleet.cotal("status", "--components").returncode == 0

    fleet.flag("fail").touch()
    fleet.await_agent("s", state="failed")
    table = fleet.cotal("ps", "s").stdout
    assert all(words in table for words in ("NEXT RUN", "failed (code 3)", "(Asia/Tokyo)"))
    assert " JST" in fleet.cotal("inspect", "s").stdout
    fleet.flag("fail").unlink()
    fleet.await_agent("s", state="exited")
    assert fleet.call("list-queues")["queues"] == []


def test_logs_joins_the_runs_output_and_follows_into_the_next_run(fleet):
    def run_again():
        fleet.call("start", names=["s"])
        return last_run(fleet)["id"]

    schedules.add(fleet, script="seq $(cat count); printf $COTAL_RUN_ID")
    assert fleet.cotal("logs", "s").stdout == ""
    whole = []
    for count in (2, 60_000, 1):  # The second run's output is more than one chunk.
        fleet.flag("count").write_text(str(count))
        whole += [*map(str, range(1, count + 1)), run_again()]
    for lines in (3, 60_004, 100_000):
        assert fleet.cotal("logs", "s", "-n", str(lines)).stdout.split() == whole[-lines:]
    timed = fleet.cotal("logs", "s", "--timestamps", "--since", "1h").stdout.splitlines()
    assert [line.split()[-1] for line in timed if line.startswith("20")] == whole

    cursor = fleet.call("logs", name="s", lines=0)["cursor"]
    waiting = fleet.send("logs", name="s", cursor=cursor, wait=True)
    run = run_again()
    news = LogChunk(**waiting.result())
    rest = LogChunk(**fleet.call("logs", name="s", cursor=news.cursor))
    assert (news.data() + rest.data()).decode().split() == ["1", run]


def test_a_tick_is_skipped_while_a_run_is_in_progress(fleet):
    schedules.add(fleet, script=jobs.GATED, schedule=EVERY_SECOND)
    until(lambda: status(fleet).get("currentRun", {}).get("skippedTicks", 0) >= 2)
    assert "ticks skipped" in fleet.cotal("ps", "s").stdout
    fleet.call("start", names=["s"])
    assert len(jobs.begun(fleet)) == 1
    fleet.flag("go").touch()
    until(lambda: len(jobs.begun(fleet)) > 1)
    assert jobs.overlap(fleet) == 1


def test_only_start_by_name_runs_it_now_and_stop_and_rm_end_its_run(fleet):
    def current():
        return status(fleet).get("currentRun", {}).get("id")

    assert schedules.add(fleet, script=jobs.GATED)["changed"]
    assert not schedules.add(fleet, script=jobs.GATED)["changed"]
    fleet.call("restart", all=True)
    fleet.call("restart", names=["s"])
    fleet.call("stop", all=True)
    assert (fleet.agent("s")["state"], "nextRunAt" in status(fleet)) == ("stopped", False)
    schedules.miss_ticks(fleet)  # Time that it spends stopped is not caught up.
    fleet.call("start", all=True)
    assert (current(), fleet.call("runs")["runs"]) == (None, [])
    assert status(fleet)["nextRunAt"] > "2024"

    assert "is in progress" in fleet.cotal("start", "s").stdout
    first = current()
    until(lambda: jobs.begun(fleet) == [first])
    fleet.call("restart", names=["s"])
    assert (status(fleet)["lastRun"]["id"], jobs.outcome(fleet, first)) == (first, "cancelled")
    until(lambda: jobs.begun(fleet) == [first, current()])
    fleet.call("stop", names=["s"])
    assert (fleet.agent_pids(), status(fleet)["lastRun"]["outcome"]) == ([], "cancelled")

    fleet.call("start", names=["s"])
    until(lambda: len(jobs.begun(fleet)) == 3)
    fleet.call("rm", names=["s"])
    assert (fleet.agent_pids(), fleet.call("ps", all=True)["agents"]) == ([], [])
    until(lambda: not {"schedule.s", "queue._s"} & set(fleet.rows().names()))


def test_ticks_missed_without_a_manager_run_once_though_the_last_run_ended_unseen(fleet):
    schedules.add(fleet, script=jobs.GATED)
    fleet.call("start", names=["s"])
    until(lambda: jobs.begun(fleet))
    fleet.kill_manager()
    fleet.flag("go").touch()
    until(lambda: not fleet.agent_pids())
    schedules.miss_ticks(fleet)
    fleet.start()
    last = last_run(fleet)
    (earlier,) = status(fleet)["earlierRuns"]
    assert jobs.begun(fleet) == [earlier["id"], last["id"]]
    assert (earlier["outcome"], earlier["skippedTicks"]) == ("succeeded", 0)


def test_apply_changes_a_schedule_without_running_it_and_a_run_waits_for_its_after(fleet):
    def apply(keys, **options):
        return fleets.apply(
            fleet,
            f"""
            db: {{command: [sleep, 1h]}}
            s: {{after: [db], {keys}}}
            web: {{command: [sleep, 1h], after: [s]}}
            """,
            **options,
        )["s"]

    assert apply(f"SERVER(v1), schedule: '{RARELY}'") == "create"
    assert apply("SERVER(v2), schedule: '1 1 29 2 *'") == "update"
    assert apply("SERVER(v2), schedule: '1 1 29 2 *'") == "unchanged"
    assert (fleet.call("runs")["runs"], bool(fleet.agent_pids("web"))) == ([], True)
    assert status(fleet)["nextRunAt"].endswith("02-29T01:01:00Z")

    fleet.call("stop", names=["db"])
    (agent,) = fleet.call("start", names=["s"])["agents"]
    job = f"{agent['schedule']['currentRun']['id']}-0"
    until(lambda: fleets.pids(fleet).get(job, 0) is None)
    fleet.await_agent(job, blocker="waiting for db (stopped)")
    fleet.call("start", names=["db"])
    until(lambda: fleets.versions(fleet) == {job: "v2"})

    assert apply("SERVER(v3)") == "replace"
    until(lambda: fleet.agent_pids("s") and not fleet.agent_pids(job))
    assert apply(f"SERVER(v3), schedule: '{RARELY}'") == "replace"
    assert (fleet.agent_pids("s"), fleet.agent("s")["state"]) == ([], "exited")
    assert fleets.apply(fleet, "db: {command: [sleep, 1h]}", prune=True)["s"] == "remove"
    until(lambda: "schedule.s" not in fleet.rows().names())


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ("schedule: '@daily', replicas: 2", "leave out `replicas`"),
        ("schedule: '@daily', restart: on-failure", "leave out `restart`"),
    ],
)
def test_keys_that_a_schedule_has_no_use_for_are_refused(site, keys, problem):
    file = fleets.write(site, f"s: {{command: [true], {keys}}}")
    assert problem in site.cotal("apply", "-f", file, code=2).stderr


def test_a_schedule_takes_no_room_but_must_be_able_to_start(site):
    site.start("--max-agents", "1").spawn("web")
    schedules.add(site)
    launch = site.launch(["no-such-program"], restart="never", schedule=RARELY)
    assert site.refusal("spawn", name="typo", launch=launch).code == "cannot-start"


@pytest.mark.slow
def test_only_the_latest_runs_and_failures_are_kept(fleet):
    schedules.add(fleet, script="echo ran; ! rm fail")
    fleet.flag("fail").touch()
    runs = []
    for _ in range(KEPT_RUNS + 3):
        fleet.call("start", names=["s"])
        runs.append(last_run(fleet)["id"])
    kept = [runs[0], *runs[3:]]
    assert [run["id"] for run in fleet.call("runs")["runs"]] == kept
    until(lambda: sorted(log.stem[:-2] for log in fleet.home.logs.glob("run-*.log")) == kept)
    until(lambda: not any(runs[1] in key for key in fleet.rows().names()))


def test_the_last_runs_output_outlasts_the_retention_until_the_next_tick(site):
    site.start("--retention", "0s")
    schedules.add(site, script="echo ran")
    site.call("start", names=["s"])
    run = last_run(site)["id"]
    site.call("reconcile")
    assert (site.call("runs")["runs"], site.output(f"{run}-0")) == ([], "ran\n")
    site.call("rm", names=["s"])
    until(lambda: "schedule.s" not in site.rows().names())
    site.call("reconcile")
    assert [key for key in site.rows().names() if run in key] == []
