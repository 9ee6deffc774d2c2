"""Real power cuts under load. `POWER_CUTS` sets how many."""

import os
from collections import Counter

from smoke.vm import images
from smoke.vm.guest import eventually
from smoke.vm.installation import Installation

CUTS = int(os.environ.get("POWER_CUTS", "3"))
ACKNOWLEDGEMENTS = ("spawned", "stopped", "spawned-once", "submitted", "added")
LOAD = f"{images.PREFIX}/bin/python {images.PREFIX}/guest_files/load.py"


def noted(guest, kind):
    return [words[0] for words in guest.notes(kind)]


def acknowledged(guest):
    return sum(len(noted(guest, kind)) for kind in ACKNOWLEDGEMENTS)


def cut_under_load(fleet, number):
    """Cut just after a job has started, just after an acknowledgement, or just after the load."""
    guest = fleet.guest
    enough, submitted = acknowledged(guest) + 12 + number, len(noted(guest, "submitted"))
    load = fleet.sh(f"{LOAD} c{number} > load.log 2>&1 & echo $!")
    eventually(lambda: acknowledged(guest) >= enough, "the load is under way")

    def jobs_started():
        return sum(not name.startswith("c") for name in noted(guest, "started"))

    if number % 3 == 0:
        before = jobs_started()
        eventually(lambda: jobs_started() > before, "another job starts")
    elif number % 3 == 2:
        # The kernel writes files back in any order. This is the one in which the home is ahead.
        fleet.sh(f"kill {load}")
        await_jobs(fleet)
        lease = f"{fleet.home}/mirror/lease.json"
        first = fleet.sh(f"cat {lease}")
        eventually(lambda: fleet.sh(f"sleep 1; cat {lease}") != first)
        fleet.sh(f"sync {lease}")
    guest.cut_power()
    assert len(noted(guest, "submitted")) > submitted


def await_jobs(fleet):
    def finished():
        runs = fleet.json("runs --lines 1000")["runs"]
        return all(run.get("outcome") for run in runs) and runs

    return {run["id"]: run for run in eventually(finished, "every run has finished")}


def check_nothing_is_lost_or_repeated(fleet):
    guest = fleet.guest
    runs = await_jobs(fleet)
    assert set(noted(guest, "submitted")) <= runs.keys()
    assert {runs[run]["outcome"] for run in noted(guest, "submitted")} <= {"succeeded", "lost"}

    def settled():
        agents = fleet.agents()
        busy = {agent["state"] for agent in agents.values()} & {"starting", "stopping", "backoff"}
        return not busy and agents

    states = {name: agent["state"] for name, agent in eventually(settled).items()}
    assert {*noted(guest, "spawned"), *noted(guest, "spawned-once")} <= states.keys()
    assert {states[name] for name in noted(guest, "stopped")} <= {"stopped"}
    left_running = set(noted(guest, "spawned")) - set(noted(guest, "stopping"))
    assert {states[name] for name in left_running} == {"running"}
    titles = {task["title"] for task in fleet.json("task ls")["tasks"]}
    assert set(noted(guest, "added")) <= titles
    assert [name for name, starts in Counter(noted(guest, "started")).items() if starts > 1] == []


def test_a_cut_loses_nothing_acknowledged_starts_no_job_twice_and_raises_no_alarm(guest):
    fleet = Installation(guest, "system").install()
    fleet.sh("cotal queue set q --limit 2 --max-waiting 1000")
    guest.sh("sync")  # What the test itself has set up.
    went_back = 0
    for number in range(CUTS):
        cut_under_load(fleet, number)
        guest.boot()
        check_nothing_is_lost_or_repeated(fleet.await_serving())
        fleet.check_no_alarm()
        went_back += "the store has lost only unsynced writes" in fleet.journal()
    lost = sum(run["outcome"] == "lost" for run in await_jobs(fleet).values())
    print(
        f"{CUTS} cuts, {acknowledged(guest)} acknowledged operations, "
        f"{len(noted(guest, 'started'))} one-shot starts, {lost} runs cut off, "
        f"{went_back} stores that went back"
    )
    assert lost and went_back, "the cuts were too gentle to show anything"
