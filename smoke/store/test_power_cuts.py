"""Power cuts that leave only what was synced. `smoke/vm/` makes real ones."""

import shutil

import pytest

from smoke.rig import faulty, hosts, jobs
from smoke.rig.healing import cut_power, loss_shown
from smoke.rig.processes import frozen, kill, until


def start_with_a_disk(site):
    site.flag("disk").mkdir()
    site.configure(host_name="a", lease=hosts.LEASE)
    site.manager_command = faulty.command(site)
    return site.start()


def lose_unsynced_writes(site, disk="disk"):
    shutil.rmtree(site.home.broker)
    shutil.copytree(site.flag(disk), site.home.broker)


def await_renewals(site):
    """Wait until the home knows of a lease that is newer than the last sync."""
    for _ in range(2):
        before = (site.home.mirror / "lease.json").read_bytes()
        until(lambda before=before: (site.home.mirror / "lease.json").read_bytes() != before)


def cut_and_start(site, disk="disk"):
    rebuilds = len(site.events("rebuilt this host's rows"))
    await_renewals(site)
    cut_power(site)
    lose_unsynced_writes(site, disk)
    site.start()
    until(lambda: len(site.events("rebuilt this host's rows")) > rebuilds)


def host_of(site, name):
    return next((a.get("host") for a in site.call("ps")["agents"] if a["name"] == name), None)


def test_a_job_does_not_start_again_on_a_host_that_comes_back_before_its_own(sites):
    a = start_with_a_disk(sites("a"))
    b = hosts.invite(a, sites("b")).start("--max-agents", "1")
    a.call("cordon", name="a")
    # The job starts when this agent has left, which is after the last command's sync.
    a.spawn("first", ["sh", "-c", "until [ -e leave ]; do sleep 0.02; done"], restart="never")
    run = jobs.submit(a)
    a.flag("leave").touch()
    until(lambda: jobs.begun(a))

    with frozen(a.manager.pid):
        b.lose_seats()
        cut_power(a)
    lose_unsynced_writes(a)
    (a.home.mirror / "lease.json").write_bytes(b"")  # So nothing shows that the store went back.
    a.start()
    until(lambda: hosts.state_of(a, "b") == "expired")
    a.call("uncordon", name="a")
    assert until(lambda: host_of(a, f"{run}-0")) == "b"
    b.start()
    assert (jobs.outcome(a, run), jobs.begun(a)) == ("lost", [run])


@pytest.mark.parametrize("record", ["whole", "empty"])
def test_a_job_that_a_cut_has_ended_is_lost_and_a_second_cut_does_not_start_it_again(site, record):
    start_with_a_disk(site).call("set-queue", name="q", limit=1)
    first, second = jobs.submit(site, queue="q"), jobs.submit(site, queue="q")
    site.flag(f"go.{first}").touch()
    until(lambda: jobs.begun(site) == [first, second])

    cut_power(site)
    lose_unsynced_writes(site)
    if record == "empty":
        next(site.home.seats.glob(f"{second}-0.*")).write_bytes(b"")
    assert jobs.outcome(site.start(), second) == "lost"
    until(lambda: not any(site.home.seats.iterdir()))
    cut_and_start(site)
    until(lambda: len(jobs.begun(site)) > 2 or jobs.look(site, second).get("outcome"))
    assert (jobs.begun(site), jobs.outcome(site, second)) == ([first, second], "lost")


def test_a_cut_that_takes_nothing_acknowledged_raises_no_alarm(site):
    start_with_a_disk(site).spawn("a")
    cut_and_start(site)
    site.await_agent("a", state="running")
    assert not site.call("status").keys() & {"storeLoss", "problems", "warnings"}
    assert site.events("the store has lost data") == []


def test_a_store_without_an_acknowledged_write_raises_an_alarm_that_a_later_cut_leaves(site):
    start_with_a_disk(site).spawn("a")
    shutil.copytree(site.flag("disk"), site.flag("older"))
    site.call("stop", names=["a"])
    cut_and_start(site, "older")
    assert "older copy" in loss_shown(site)
    site.spawn("b")
    cut_and_start(site)
    assert "older copy" in loss_shown(site)


def test_after_a_cut_status_names_the_host_that_launches_wait_for(sites):
    a = start_with_a_disk(sites("a"))
    b = hosts.invite(a, sites("b")).start()
    pid = b.spawn("x", on="b")["pid"]
    with frozen(b.manager.pid):
        cut_and_start(a)
        status = a.call("status")
        assert "until b has said" in status["warnings"][0]["message"] and "storeLoss" not in status
    until(lambda: b.events("rebuilt this host's rows") and "warnings" not in a.call("status"))
    assert "storeLoss" not in a.call("status") and b.agent_pids() == [pid]


def test_creds_files_that_a_cut_has_emptied_or_orphaned_are_removed_and_not_reported(site):
    agent = site.start().spawn("held")
    site.call("hold", name="held")  # So its retirement cannot remove the file.
    orphans = [site.home.agent_creds(digit * 32) for digit in "01"]
    orphans[0].write_text(site.creds(agent))
    cut_power(site)
    for path in (site.home.agent_creds(agent["lifecycleUid"]), orphans[1]):
        path.write_bytes(b"")

    site.start("--start-keeper", "false", adopted=False)
    assert "problems" not in site.call("status")
    site.kill_manager()
    assert "problems" not in site.start().call("status")
    assert (list(site.home.creds.iterdir()), site.events("cannot renew a credential")) == ([], [])


def test_an_empty_creds_file_of_an_agent_that_runs_is_damage(site):
    path = site.start("--credential-ttl", "4s").home.agent_creds(site.spawn("a")["lifecycleUid"])
    kill(site.manager.pid)
    path.write_bytes(b"")
    site.start("--credential-ttl", "4s")
    (problem,) = until(lambda: site.call("status").get("problems"))
    assert (problem["reason"], path.exists()) == ("cannot-renew", True)
