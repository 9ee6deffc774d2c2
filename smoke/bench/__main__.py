"""`python -m smoke.bench`: each round measures everything once, in a shuffled order."""

import argparse
import contextlib
import random
import resource
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from smoke.bench import contenders, handover, jobs, race, recovery, report, sandboxes, tasks
from smoke.rig import processes
from smoke.rig.site import Site


@contextlib.contextmanager
def scratch():
    """A folder, and a way to make homes in it. Whatever was started is ended afterwards."""
    made = []
    with tempfile.TemporaryDirectory(prefix="bench") as folder, processes.contained():
        try:
            yield (
                Path(folder),
                lambda home="home": made.append(Site(Path(folder), home)) or made[-1],
            )
        finally:
            for site in made:
                site.close()


def trials(options):
    """By name: a function of a scratch folder and its homes, which returns figures by name."""
    largest, found = max(options.agents), {}
    for count in options.agents:
        for kind in contenders.ALL:

            def run(folder, _, kind=kind, count=count):
                return {
                    (row, kind.name, count): v for row, v in race.race(kind(folder, count)).items()
                }

            found[f"{kind.name}-{count}"] = run
    found |= {
        "sweep": lambda _, sites: recovery.sweep(sites(), largest),
        "bare-sweep": lambda _, sites: recovery.bare_sweep(sites(), largest),
        "probed-sweep": lambda _, sites: recovery.sweep(sites(), largest, probed=True),
        "tenfold-sweep": lambda _, sites: {
            "sweep-tenfold": recovery.sweep(sites(), 10 * largest)["sweep"]
        },
        "handover": lambda _, sites: handover.kills(sites(), largest),
        "with-standby": lambda folder, _: handover.costs(contenders.Cotal(folder, largest)),
        "released": lambda folder, _: handover.costs(contenders.Released(folder, largest)),
        "living": lambda _, sites: recovery.living(sites(), largest),
        "retired": lambda _, sites: recovery.retired(sites(), largest, 100 * largest),
        "one-host": lambda _, sites: recovery.spread(sites, largest, "a"),
        "three-hosts": lambda _, sites: recovery.spread(sites, largest, "abc"),
        "jobs": lambda _, sites: jobs.queued(sites, largest, "a"),
        "jobs-on-two": lambda _, sites: jobs.queued(sites, largest, "ab"),
        "claims": lambda _, sites: tasks.claims(sites(), 10 * largest),
        "sandbox": lambda _, sites: sandboxes.starts(sites()),
        "bare-jobs": lambda folder, _: jobs.bare(folder, largest),
    }
    return {name: run for name, run in found.items() if not options.only or name in options.only}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--agents", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--only", nargs="+", metavar="TRIAL", help="such as cotal-1000 or sweep")
    options, samples = parser.parse_args(), defaultdict(list)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 20_000), most))
    chosen = trials(options)
    for number in range(options.rounds):
        for name in random.Random(number).sample(list(chosen), len(chosen)):
            with scratch() as place:
                figures = chosen[name](*place)
            shown = " ".join(
                f"{k[0] if isinstance(k, tuple) else k}={v:.4g}" for k, v in figures.items()
            )
            print(f"round {number + 1}, {name}: {shown}", file=sys.stderr, flush=True)
            for key, value in figures.items():
                samples[key].append(value)
    print(report.tables(samples, options.agents))


if __name__ == "__main__":
    main()
