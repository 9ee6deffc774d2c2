"""Doing the same work for many names, in virtual time."""

import anyio
import pytest
from anyio.lowlevel import checkpoint

from cotal_manager.pipeline import pipelined

pytestmark = pytest.mark.anyio

NAMES = [f"a-{number}" for number in range(1000)]


async def test_the_first_name_is_done_before_most_have_begun():
    begun, begun_at_each_end = [], []

    async def act(name):
        begun.append(name)
        for _ in range(10):
            await checkpoint()
        begun_at_each_end.append(len(begun))

    await pipelined(NAMES, act)
    assert sorted(begun) == sorted(NAMES)
    assert begun_at_each_end[0] < len(NAMES) / 2


@pytest.mark.parametrize(("at_once", "most"), [(None, 1000), (50, 50), (5000, 1000)])
async def test_only_a_limit_makes_one_name_wait_for_another(at_once, most):
    busy, done, sizes = set(), [], []

    async def act(name):
        busy.add(name)
        sizes.append(len(busy))
        await anyio.sleep(1)
        busy.remove(name)
        done.append(name)

    await pipelined(NAMES, act, at_once)
    assert (max(sizes), sorted(done)) == (most, sorted(NAMES))
