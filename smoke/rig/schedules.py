"""Schedules that tick when a test says so."""

from smoke.rig import jobs
from smoke.rig.processes import until

RARELY = "0 0 29 2 *"
EVERY_SECOND = "* * * * * *"
QUICK = jobs.NOTING.format("true")


def add(site, name="s", script=QUICK, schedule=RARELY, **options):
    return site.spawn(name, ["sh", "-c", script], restart="never", schedule=schedule, **options)


def miss_ticks(site, name="s"):
    """Leave the row as many years without a manager would."""
    site.rows().update(f"schedule.{name}", through="2001-01-01T00:00:00Z")


def tick(site, name="s"):
    miss_ticks(site, name)
    site.send("reconcile")


def status(site, name="s"):
    return site.agent(name)["schedule"]


def last_run(site, name="s"):
    """Wait until no run is in progress and no tick is due, and return the last run."""

    def at_rest():
        found = status(site, name)
        is_due = found.get("nextRunAt", "").startswith("2004")
        return "currentRun" not in found and not is_due and found.get("lastRun")

    return until(at_rest, f"{name} has run")
