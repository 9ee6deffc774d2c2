"""`python -m smoke.simulation --seeds 10000`, or `--replay SEED` for one seed's whole trace."""

import argparse
import multiprocessing
import sys

from smoke.simulation.scenario import simulate


def violations_of(seed):
    return seed, simulate(seed).violations


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--replay", type=int, metavar="SEED")
    options = parser.parse_args()
    if options.replay is not None:
        result = simulate(options.replay)
        print(*result.trace, *result.violations, sep="\n")
        sys.exit(bool(result.violations))
    failed = 0
    with multiprocessing.Pool() as pool:
        seeds = range(options.first, options.first + options.seeds)
        for seed, violations in pool.imap(violations_of, seeds, chunksize=20):
            if violations:
                failed += 1
                print(f"`make simulate ARGS='--replay {seed}'` breaks: {violations[0]}", flush=True)
    print(f"{options.seeds - failed} passed, {failed} failed")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
