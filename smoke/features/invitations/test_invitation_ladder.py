"""The crash ladder's rows for a join, and for a withdrawal."""

import signal

import pytest

from smoke.features.invitations.holder import Holder, listed, stored
from smoke.rig.ladder import Row
from smoke.rig.processes import until
from smoke.rig.snapshots import refusal_of

slow = pytest.mark.slow


def assert_joined_once(a, b, holder):
    joined = {host["name"]: host["instanceId"] for host in a.call("hosts")["hosts"]}
    assert joined.keys() == {"a", "b"} and joined["b"] == b.home.identity().instance
    assert a.spawn("x", on="b")["state"] == "running"
    until(lambda: stored(a) == [])
    assert not holder.can_connect() and not b.home.join_key.exists()


def assert_no_other_home_joins(sites):
    other = sites("other")
    assert "has been used" in refusal_of(other, "run", "--join", "b.join")["message"]
    assert not other.home.seeds_file.exists()


@pytest.mark.parametrize(
    ("step", "when"),
    [
        pytest.param("write-join-key", "before", marks=slow),
        pytest.param("write-join-key", "after", marks=slow),
        ("write-identity", "before"),
        pytest.param("write-identity", "after", marks=slow),
        pytest.param("write-authority", "after", marks=slow),
        pytest.param("write-keys", "after", marks=slow),
        pytest.param("remove-join-key", "after", marks=slow),
        pytest.param("write-registry", "after", marks=slow),
        pytest.param("write-revocation", "after", marks=slow),
        pytest.param("delete-invitation", "before", marks=slow),
    ],
)
def test_a_join_that_is_cut_short_is_repeated_from_the_same_home_only(sites, step, when):
    a = sites("a").start("--host-name", "a", "--listen", "127.0.0.1", "--tls", "on")
    holder, b = Holder(a), sites("b")
    b.configure(join="b.join", lease="2s")
    row = Row(b)
    row.arm()
    assert b.launch_manager(command=row.wired(step, when)).wait(60) == -signal.SIGKILL
    if step != "write-join-key":
        assert_no_other_home_joins(sites)
    b.start()
    assert_joined_once(a, b, holder)


@slow
@pytest.mark.parametrize("step", ["write-join-key", "write-identity"])
def test_a_home_whose_join_was_cut_short_can_take_a_new_invitation(sites, step):
    a, b = sites("a").start("--host-name", "a"), sites("b")
    Holder(a)
    b.configure(join="b.join")
    row = Row(b)
    row.arm()
    assert b.launch_manager(command=row.wired(step, "after")).wait(60) == -signal.SIGKILL
    holder = Holder(a)
    assert_joined_once(a, b.start(), holder)


@slow
@pytest.mark.parametrize("when", ["before", "after"])
def test_a_join_is_repeated_after_the_answering_manager_has_died(sites, when):
    a, b = sites("a"), sites("b")
    row = Row(a)
    holder = Holder(a.start("--host-name", "a", command=row.wired("write-redeemed", when)))
    row.arm()
    assert refusal_of(b, "run", "--join", "b.join")["code"] == "unreachable"
    row.await_kill()
    assert listed(a.start()) == {"b": when == "after"}
    if when == "after":
        assert_no_other_home_joins(sites)
    b.cotal("up", "--join", "b.join")
    assert_joined_once(a, b, holder)


@slow
@pytest.mark.parametrize("step", ["write-withdrawn", "write-revocation", "push-revocation"])
def test_a_withdrawal_that_is_cut_short_is_finished_unasked(site, step):
    row = Row(site)
    holder = Holder(site.start(command=row.wired(step, "after")))
    row.arm()
    site.send("withdraw-invitation", name="b")
    row.await_kill()
    assert listed(site.start()) == {}
    until(lambda: stored(site) == [])
    assert not holder.can_connect()


@slow
def test_an_invitation_that_was_never_delivered_is_replaced_by_the_next(sites):
    a, b = sites("a"), sites("b")
    row = Row(a)
    a.start("--host-name", "a", command=row.wired("write-invitation", "after"))
    row.arm()
    a.send("invite", name="b")
    row.await_kill()
    holder = Holder(a.start())
    b.cotal("up", "--join", "b.join")
    assert_joined_once(a, b, holder)
