"""When a series of exits counts as a new crash loop."""

import time

import pytest

from cotal_keeper.protocol import ProcessExit
from cotal_keeper.restarts import STABLE_RUN_S, Progress

CRASH, SLOW_CRASH, LONG_RUN, FINISHED_WORK = (1, 0), (1, 60), (1, STABLE_RUN_S), (0, 60)


@pytest.mark.parametrize(
    ("exits", "loops_at"),
    [
        ([CRASH] * 20, [5]),
        ([SLOW_CRASH] * 20, [5]),
        ([(0, 0)] * 20, [5]),
        ([FINISHED_WORK] * 20, []),
        ([LONG_RUN] * 20, []),
        ([*[CRASH] * 7, LONG_RUN, *[CRASH] * 7], [5, 12]),
        ([*[CRASH] * 4, FINISHED_WORK, *[CRASH] * 4], []),
    ],
)
def test_a_loop_begins_once_and_ends_with_a_good_run(exits, loops_at):
    progress, found = Progress(), []
    for number, (code, ran_s) in enumerate(exits, 1):
        progress.spawned_at = time.monotonic() - ran_s
        if progress.count_exit(ProcessExit(time.time(), code)):
            found.append(number)
    assert found == loops_at
