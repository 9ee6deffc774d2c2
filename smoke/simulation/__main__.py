"""`python -m smoke.simulation --seeds 10000`, or `--replay SEED` for one seed's whole trace."""

import argparse
import contextlib
import gc
import multiprocessing
import sys
from collections import Counter
from functools import partial

from smoke.simulation.run import SCENARIOS, simulate


def verdict_of(hosts, seed):
    result = simulate(seed, hosts)
    return seed, result.violations, set(result.excused)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hosts", type=int, choices=SCENARIOS, default=1)
    parser.add_argument("--seeds", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, help="processes; one for each core by default")
    parser.add_argument("--replay", type=int, metavar="SEED")
    options = parser.parse_args()
    if options.replay is not None:
        result = simulate(options.replay, options.hosts)
        print(*result.trace, *result.violations, sep="\n")
        sys.exit(bool(result.violations))
    gc.freeze()  # What was imported need not be searched for garbage in every seed.
    failed, excused = 0, Counter()
    with contextlib.ExitStack() as stack:
        each = map
        if options.jobs != 1:
            each = partial(
                stack.enter_context(multiprocessing.Pool(options.jobs)).imap, chunksize=5
            )
        seeds = range(options.first, options.first + options.seeds)
        for seed, violations, excuses in each(partial(verdict_of, options.hosts), seeds):
            excused.update(excuses)
            if violations:
                failed += 1
                replay = f"make simulate ARGS='--hosts {options.hosts} --replay {seed}'"
                print(f"`{replay}` breaks: {violations[0]}", flush=True)
    for excuse, count in excused.most_common():
        print(f"excused in {count} seeds, {excuse.name}: {excuse.value}")
    print(f"{options.seeds - failed} passed, {failed} failed")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
