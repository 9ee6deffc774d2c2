"""Jobs that note when they run, and wait until they are let go."""

from smoke.rig.processes import until

NOTING = (
    'echo "+ $COTAL_NAME $COTAL_SHARD_INDEX" >> marks; {}; '
    'echo "- $COTAL_NAME $COTAL_SHARD_INDEX" >> marks'
)
GATED = NOTING.format("until [ -e go ] || [ -e go.$COTAL_RUN_ID ]; do sleep 0.02; done")


def request(site, script=GATED, launch=None, **fields):
    return {"launch": site.launch(["sh", "-c", script], restart="never", **launch or {}), **fields}


def submit(site, script=GATED, launch=None, **fields):
    return site.call("run", **request(site, script, launch, **fields))["id"]


def marks(site):
    path = site.folder / "marks"
    return [line.split() for line in path.read_text().splitlines()] if path.exists() else []


def begun(site):
    """Return the runs' ids, in the order in which their shards began."""
    return [name.rpartition("-")[0] for sign, name, _ in marks(site) if sign == "+"]


def overlap(site, index=None):
    """Return the most jobs that ran at once, by the processes' own account."""
    level = most = 0
    for sign, _, shard in marks(site):
        if index in (None, int(shard)):
            most = max(most, level := level + (1 if sign == "+" else -1))
    return most


def look(site, run):
    return site.call("follow", run=run)["run"]


def outcome(site, run):
    """Wait for a run's outcome. This avoids `gate`, which would nudge the run along."""

    def found():
        return next(r.get("outcome") for r in site.call("runs")["runs"] if r["id"] == run)

    return until(found, f"{run} has finished")
