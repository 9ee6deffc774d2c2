"""Many agents exit at once, and the keeper reaps them a few at a time."""

import time

import psutil
import pytest

from cotal_keeper import client
from cotal_keeper.outbox import Outbox
from cotal_keeper.protocol import Refused
from smoke.rig.keepers import AWAIT_GO, Manager, copy_of_the_keeper, go, pair
from smoke.rig.processes import frozen, until

ALIASES = "bcdef"
SLOW_EXITS = """
import pathlib, sys, time

def _slowly(*arguments, exited=Leaders._exited, home=pathlib.Path(sys.argv[1])):
    (home / "reaping").touch()
    while not (home / "asked").exists():
        time.sleep(0.01)
    time.sleep(0.05)
    exited(*arguments)

Leaders._exited = _slowly
"""


@pytest.fixture
def manager(home, tmp_path_factory, monkeypatch):
    """Return a keeper that holds its first exit until `asked` exists, and is slow with each."""
    code = copy_of_the_keeper(tmp_path_factory.mktemp("k"), leaders=SLOW_EXITS)
    monkeypatch.setenv("PYTHONPATH", code)
    client.start(home)
    return Manager(home)


def exit_together(manager, frozen_s=0, **options):
    for alias in ALIASES:
        manager.start(["sleep", "3600"], alias=alias, **options)
    agents = [psutil.Process(manager.seat(alias)["pid"]) for alias in ALIASES]
    with frozen(pair(manager.home)["keeper"]):
        for agent in agents:
            agent.kill()
        until(lambda: all(agent.status() == psutil.STATUS_ZOMBIE for agent in agents))
        time.sleep(frozen_s)
    for alias in ALIASES:
        manager.finished(alias)


def test_a_question_does_not_wait_for_all_the_exits(home, manager):
    ask = r"printf '\033]7501;state=blocked\007'; touch asked"
    manager.start(f"until [ -e reaping ]; do sleep 0.01; done; {ask}; sleep 3600", tty=True)
    exit_together(manager)
    kinds = [entry.fields()["kind"] for entry in Outbox(home.outbox, "test").unsent()]
    assert "exited" in kinds[kinds.index("blocked") :]


@pytest.mark.slow
def test_an_exit_that_waits_to_be_reaped_has_missed_no_deadline(home, manager):
    (home.root / "asked").touch()
    exit_together(manager, frozen_s=5, deadline_s=5)
    assert {manager.seat(alias)["last_exit"].get("cause") for alias in ALIASES} == {None}


@pytest.mark.slow
def test_a_cleanup_that_ended_in_time_behind_another_exit_has_not_timed_out(home, manager):
    (home.root / "asked").touch()
    keeper = psutil.Process(pair(home)["keeper"])
    manager.start(AWAIT_GO, alias="b")
    cleaned = manager.clean(f"touch began; {AWAIT_GO}", timeout_s=5)
    until((home.root / "began").exists)
    with frozen(keeper.pid):
        go(home)
        until(lambda: all(each.status() == psutil.STATUS_ZOMBIE for each in keeper.children()))
        time.sleep(5)
    try:
        cleaned()
    except Refused as refusal:
        raise AssertionError(refusal) from None
