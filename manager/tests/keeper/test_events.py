"""A manager plans from the keeper's events, so they must tell of every change to a seat."""

import anyio
import pytest

from cotal_keeper import client
from cotal_keeper.protocol import EndReason, Refusal, Refused
from cotal_manager.seats.link import KeeperLink, Listener
from smoke.rig.keepers import AWAIT_GO, UID, Manager, kill_both, pair
from smoke.rig.processes import frozen, until

DEAF_CHILD = "sh -c \"trap '' TERM; touch ready; exec sleep 3600\" & wait"


def heard_of_seat(manager):
    manager.ask("catch-up")
    return [frame["seat"] for frame in manager.told if "seat" in frame][-1]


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


def test_catching_up_leaves_news_of_output_to_the_next_ping(manager):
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


def test_catching_up_waits_for_a_start_that_was_asked_for_before(manager):
    with frozen(pair(manager.home)["keeper"]):
        started, caught_up = manager.begin_start(AWAIT_GO), manager.send("catch-up")
    started(), caught_up()
    assert [frame.get("event", frame.get("id")) for frame in manager.told[-3:]] == ["seat", 0, 1]


def test_a_replaced_manager_cannot_catch_up_since_it_gets_no_events(manager):
    Manager(manager.home, epoch=2)
    with pytest.raises(Refused) as refusal:
        manager.ask("catch-up")
    assert refusal.value.code == Refusal.STALE_EPOCH


def test_of_two_records_for_one_name_only_the_seat_that_is_kept_has_events(manager):
    home, kept = manager.home, "f" * 32
    manager.start(f"trap '' TERM HUP; touch ready; {AWAIT_GO}", uid=UID, grace_s=3600)
    until((home.root / "ready").exists)
    kill_both(home)
    (home.seats / f"a.{kept}.json").write_text("")
    client.start(home)
    manager = Manager(home, epoch=2)
    ended = manager.end(uid=UID)
    (home.root / "go").touch()
    ended()
    manager.ask("catch-up")
    assert manager.seat()["uid"] == kept
    assert {event["seat"]["uid"] for event in manager.told if "seat" in event} <= {kept}
