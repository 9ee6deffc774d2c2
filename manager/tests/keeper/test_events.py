"""A manager plans from the keeper's events, so they must tell of every change to a seat."""

import anyio

from cotal_keeper.protocol import EndReason
from cotal_manager.seats.link import KeeperLink, Listener
from smoke.rig.keepers import AWAIT_GO
from smoke.rig.processes import until

DEAF_CHILD = "sh -c \"trap '' TERM; touch ready; exec sleep 3600\" & wait"


def heard_of_seat(manager):
    manager.ask("ping", quiet=True)
    return manager.told[-1]["seat"]


def test_a_confirmed_seat_shows_a_change_whose_event_had_not_been_read(manager):
    async def read_both():
        link = KeeperLink(manager.home, epoch=2)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(link.run, Listener(lambda: None, lambda alias: None, int))
            await link.wait_until_adopted()
            (manager.home.root / "go").touch()
            manager.finished()  # This blocks the event loop, so the link has heard nothing yet.
            seats = await link.confirmed_seat("a"), await link.seat("a")
            tasks.cancel_scope.cancel()
        return seats

    manager.start(AWAIT_GO)
    confirmed, asked = anyio.run(read_both)
    assert (confirmed, asked.fate) == (asked, EndReason.FINISHED)


def test_a_quiet_ping_leaves_news_of_output_to_the_next_ping(manager):
    manager.start(f"echo hi; {AWAIT_GO}")
    until(lambda: "output_at" in manager.seat())
    assert "output_at" not in heard_of_seat(manager)
    manager.ask("ping")
    assert "output_at" in heard_of_seat(manager)


def test_the_exit_of_an_ended_seat_is_told_while_its_other_processes_linger(manager):
    manager.start(DEAF_CHILD, grace_s=3600)
    until((manager.home.root / "ready").exists)
    manager.end()
    seat = until(lambda: "last_exit" in (seat := heard_of_seat(manager)) and seat)
    assert (seat["activity"], "pid" in seat) == ("ending", False)
