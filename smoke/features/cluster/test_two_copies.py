"""A name that a loss of data and an eviction have left running on two hosts."""

from smoke.features.backup.test_data_loss import rebuilt, wipe
from smoke.rig import hosts
from smoke.rig.hosts import copies
from smoke.rig.processes import frozen, until


def test_the_copy_without_the_slot_is_ended_when_its_host_returns(sites):
    fleet = a, b = hosts.fleet_of(sites, "a", "b")
    old = a.spawn("x", on="b")
    old_creds = b.creds(old)
    with frozen(b.manager.pid):
        wipe(a)
        until(lambda: a.call("status").get("storeLoss", {}).get("awaiting") == ["b"])
        until(lambda: hosts.state_of(a, "b") == "expired")
        a.cotal("host", "evict", "b", "--yes")
        new = a.spawn("x")
        assert copies(fleet, "x") == {"a": [new["pid"]], "b": [old["pid"]]}

    until(lambda: copies(fleet, "x") == {"a": [new["pid"]]})
    until(lambda: hosts.state_of(a, "b") == "live" and rebuilt(a) and rebuilt(b))
    until(lambda: not a.accepts(old_creds))
    b.cotal("reconcile")
    assert a.spawn("y", on="b")["host"] == "b"
