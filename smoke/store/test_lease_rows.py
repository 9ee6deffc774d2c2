"""A lease that another release wrote, or that cannot be read, is never taken for a vacant one."""

import pytest

from smoke.rig.processes import until

WAITING = "waiting for another holder's lease to expire"


def stopped_with_its_lease(site):
    site.configure(lease="2s")
    site.start().kill_manager()
    return site.rows(), f"lease.{site.home.identity().instance}"


def test_a_field_of_a_later_release_is_written_back_with_each_renewal(site):
    rows, key = stopped_with_its_lease(site)
    rows.update(key, fromLater={"a": 1})
    site.start()
    renewals = rows.get(key)["renewals"]
    until(lambda: rows.get(key)["renewals"] > renewals)
    assert (rows.get(key)["epoch"], rows.get(key)["fromLater"]) == (2, {"a": 1})
    assert site.events(WAITING) == []


@pytest.mark.parametrize(
    "change", [{"fromLater": 1}, {"epoch": "unreadable"}], ids=["newer", "bad"]
)
def test_a_rival_that_renews_keeps_its_lease_whatever_the_row_holds(site, change):
    rows, key = stopped_with_its_lease(site)
    theirs = rows.get(key) | {"home": "/elsewhere"} | change
    rows.put(key, theirs)
    manager = site.launch_manager()
    until(lambda: site.events(WAITING))
    assert rows.get(key) == theirs
    until(lambda: rows.put(key, theirs) or manager.poll() is not None)
    assert manager.returncode == 1 and "one of the two homes is a copy" in site.log()


def test_an_unreadable_lease_is_taken_once_it_has_stood_still(site):
    rows, key = stopped_with_its_lease(site)
    rows.put(key, b"\xff not JSON")
    assert site.start().spawn("a")["state"] == "running"
    assert len(site.events(WAITING)) == 1
