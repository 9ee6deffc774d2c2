"""Reconnecting to the keeper, in virtual time."""

import anyio
import pytest

from cotal.home import Home
from cotal_manager.seats.link import KeeperLink

pytestmark = pytest.mark.anyio


async def test_a_keeper_that_greets_and_hangs_up_is_not_dialled_in_a_spin(tmp_path):
    link, dialled_at = KeeperLink(Home(tmp_path), 1), []

    async def adopt_and_lose(listener):
        link._adoptions += 1
        dialled_at.append(anyio.current_time())
        if len(dialled_at) == 3:
            scope.cancel()
        await anyio.lowlevel.checkpoint()

    link._connect = adopt_and_lose
    with anyio.CancelScope() as scope:
        await link.run(None)
    assert dialled_at[0] < dialled_at[1] < dialled_at[2]
