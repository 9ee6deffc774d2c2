"""`python -m smoke.bench`: each round measures everything once, in a shuffled order."""

import argparse
import contextlib
import os
import random
import resource
import sys
import tempfile
import time
import traceback
from collections import defaultdict
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

from smoke.bench import (
    contenders,
    floors,
    handover,
    jobs,
    race,
    recovery,
    report,
    sandboxes,
    tasks,
    typing_in,
)
from smoke.rig import processes
from smoke.rig.outcomes import NotMeasured
from smoke.rig.site import Site

_PAGE = Path(__file__).parents[2] / "docs/performance.md"
_JOBS = 200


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


def races(counts):
    """By name: a function of a scratch folder and its homes, which returns figures by name."""

    def fleet(kind, count, folder, _):
        return {(row, kind.name, count): v for row, v in race.race(kind(folder, count)).items()}

    def typing(kind, folder, _):
        return {(row, kind.name, 1): v for row, v in typing_in.latencies(kind, folder).items()}

    found = {
        f"{kind.__name__.lower()}-{count}": partial(fleet, kind, count)
        for count in counts
        for kind in contenders.RACERS
        if kind.rows != {"rest"}
    }
    return found | {f"typing-{kind.name}": partial(typing, kind) for kind in typing_in.ALL}


def others(counts):
    largest = max(counts)

    def rest(folder, _):
        kinds = [kind for kind in contenders.ALL if "rest" in kind.rows]
        return race.rest(
            [kind(Path(tempfile.mkdtemp(dir=folder)), n) for n in counts for kind in kinds]
        )

    return {
        "rest": rest,
        "sweep": lambda _, sites: recovery.sweep(sites(), largest),
        "bare-sweep": lambda _, sites: recovery.bare_sweep(sites(), largest),
        "probed-sweep": lambda _, sites: recovery.sweep(sites(), largest, probed=True),
        "tenfold-sweep": lambda _, sites: {
            "sweep-tenfold": recovery.sweep(sites(), 10 * largest)["sweep"]
        },
        "bare-tenfold-sweep": lambda _, sites: {
            "bare-tenfold": recovery.bare_sweep(sites(), 10 * largest)["bare-sweep"]
        },
        "handover": lambda _, sites: handover.kills(sites(), largest),
        "living": lambda _, sites: recovery.living(sites(), largest),
        "retired": lambda _, sites: recovery.retired(sites(), largest, 100 * largest),
        "one-host": lambda _, sites: recovery.spread(sites, largest, "a"),
        "three-hosts": lambda _, sites: recovery.spread(sites, largest, "abc"),
        "bare-writes": lambda _, sites: floors.writes(sites, largest, 1),
        "bare-writes-on-three": lambda _, sites: floors.writes(sites, largest, 3),
        "jobs": lambda _, sites: jobs.queued(sites, _JOBS, "a"),
        "jobs-on-two": lambda _, sites: jobs.queued(sites, _JOBS, "ab"),
        "bare-jobs": lambda folder, _: jobs.bare(folder, _JOBS),
        "claims": lambda _, sites: tasks.claims(sites(), 10 * largest),
        "sandbox": lambda _, sites: sandboxes.starts(sites()),
    }


class Run:
    """The samples so far. A trial that fails is reported, and costs only its own figures."""

    def __init__(self, patterns):
        self.samples, self.failed, self.rounds = defaultdict(list), [], 0
        self._patterns, self._took_s = patterns, {}

    def last_took_s(self, trials):
        return sum(self._took_s.get(name, 0) for name in trials)

    def round(self, trials):
        self.rounds += 1
        names = [name for name in trials if any(fnmatch(name, p) for p in self._patterns)]
        for name in random.Random(self.rounds).sample(names, len(names)):
            os.sync()  # No trial pays for writing the last one's files.
            began = time.monotonic()
            figures = self._attempt(name, trials[name])
            self._took_s[name] = time.monotonic() - began
            shown = " ".join(f"{_label(key)}={value:.4g}" for key, value in figures.items())
            _say(f"round {self.rounds}, {name}, {self._took_s[name]:.0f} s: {shown}")
            for key, value in figures.items():
                self.samples[key].append(value)

    def _attempt(self, name, trial):
        try:
            with scratch() as place:
                return trial(*place)
        except NotMeasured as why:
            _say(f"{name} is not measured: {why}")
        except Exception:
            traceback.print_exc()
            self.failed.append(name)
        return {}


def _label(key):
    return key if isinstance(key, str) else "/".join(map(str, key))


def _say(text):
    print(text, file=sys.stderr, flush=True)


def _options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--minutes",
        type=float,
        default=20,
        help="race the peers in up to two more rounds, if those end within this time",
    )
    parser.add_argument("--agents", type=int, nargs="+", default=[10, 100, 1000])
    parser.add_argument(
        "--only", nargs="+", default=["*"], metavar="TRIAL", help="such as sweep or '*-1000'"
    )
    parser.add_argument("--write", action="store_true", help=f"put the tables in docs/{_PAGE.name}")
    options = parser.parse_args()
    names = [*races(options.agents), *others(options.agents)]
    for pattern in options.only:
        if not any(fnmatch(name, pattern) for name in names):
            parser.error(f"no trial matches {pattern}; there are {', '.join(names)}")
    return options


def main():
    options, began = _options(), time.monotonic()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 20_000), most))
    run, with_peers = Run(options.only), races(options.agents)
    for _ in range(options.rounds):
        run.round(with_peers | others(options.agents))
    for _ in range(2):
        if 0 < run.last_took_s(with_peers) < began + 60 * options.minutes - time.monotonic():
            run.round(with_peers)
    tables = report.tables(run.samples, options.agents)
    print("\n".join(tables))
    minutes = (time.monotonic() - began) / 60
    _say(f"{options.rounds} rounds, and {run.rounds} of the races, in {minutes:.0f} minutes.")
    if options.write:
        _PAGE.write_text(report.pasted(_PAGE.read_text(), tables))
    if run.failed:
        sys.exit(f"These trials failed, so their rows have fewer samples: {', '.join(run.failed)}")


if __name__ == "__main__":
    main()
