"""A host that has been removed from the fleet exits, and leaves nothing behind."""

from smoke.rig import hosts
from smoke.rig.processes import alive


def test_a_removed_host_never_says_that_it_serves_and_ends_an_earlier_managers_keeper(sites):
    a, b = hosts.fleet_of(sites, "a", "b")
    keeper = b.pid("keeper")
    b.manager.terminate()
    b.manager.wait(30)
    a.call("remove-host", name="b")

    assert b.launch_manager().wait(30) == 1
    assert len(b.events("serving")) == 1 and "has been removed" in b.log()
    assert (alive(keeper), b.pid("keeper")) == (False, None)

    assert "has been removed" in b.cotal("up", code=1).stderr
    assert b.pid("keeper") is None


def test_a_host_that_is_removed_while_it_runs_ends_a_keeper_that_it_adopted(sites):
    a, b = hosts.fleet_of(sites, "a", "b")
    b.kill_manager()
    b.start()
    a.call("remove-host", name="b")
    assert (b.manager.wait(30), b.pid("keeper")) == (1, None)
