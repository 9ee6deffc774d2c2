"""Limits that the kernel enforces. No other test touches a real cgroup."""

import json

import pytest

from smoke.vm import images
from smoke.vm.guest import eventually
from smoke.vm.installation import UNITS, Installation

MIB = 1024 * 1024
GREEDY = f"python -S {images.PREFIX}/guest_files/greedy.py"
ALL_LIMITS = "--max-memory 400M --max-cpu 0.5 --max-processes 30"
ALL_SETTINGS = [str(500 * MIB), "0", "50000 100000", "30"]

in_the_systems_unit = pytest.mark.parametrize("installed", ["system"], indirect=True)
in_both_units = pytest.mark.parametrize("installed", ["system", "user"], indirect=True)


@pytest.fixture(scope="module")
def guest(new_guest):
    """Return a guest with swap, into which a hog could otherwise flee from its limit."""
    with new_guest() as booted:
        booted.sh(
            "fallocate -l 400M /swap; chmod 600 /swap; /sbin/mkswap /swap; /sbin/swapon /swap"
        )
        yield booted


@pytest.fixture(scope="module")
def installed(request, guest):
    fleet = Installation(guest, request.param).install()
    fleet.sh("mkdir -p work")
    yield fleet
    fleet.systemctl(f"stop {UNITS}")


@pytest.fixture
def fleet(installed):
    """Return the fleet with one agent, a bystander that must outlast the test."""
    installed.sh("rm -f work/*")
    if "bystander" not in (before := running(installed)):
        before["bystander"] = spawn(installed, "bystander", "", "sleep 1d")
    yield installed
    after = running(installed)
    if others := after.keys() - {"bystander"}:
        installed.sh(f"cotal stop --timeout 240 {' '.join(others)}")
    assert after["bystander"] == before["bystander"]
    eventually(lambda: len(children(installed)) == 2, "only keeper and bystander have cgroups")
    assert "Traceback" not in installed.journal()


def greet_keeper(fleet):
    """Return the keeper's `hello`. Under emulation, `cotal` takes ten times as long."""
    return json.loads(fleet.sh(f"python -S {images.PREFIX}/guest_files/greet_keeper.py"))


def running(fleet):
    return {seat["alias"]: seat["pid"] for seat in greet_keeper(fleet)["seats"] if "pid" in seat}


def kill(fleet, pid):
    """Kill the keeper or its standby, and wait until there are two again."""

    def replaced():
        hello = greet_keeper(fleet)
        return hello["standby"] and pid not in (hello["pid"], hello["standby"]["pid"])

    fleet.sh(f"kill -KILL {pid}")
    eventually(replaced)


def spawn(fleet, name, flags, command):
    options = f"--json --timeout 240 --restart never --cwd work {flags}"
    return json.loads(fleet.sh(f"cotal spawn {name} {options} -- {command}"))["pid"]


def cgroup_of(fleet, pid):
    return "/sys/fs/cgroup" + fleet.sh(f"cat /proc/{pid}/cgroup").removeprefix("0::")


def unit_of(fleet):
    return "/sys/fs/cgroup" + fleet.show("keeper", "ControlGroup")


def children(fleet):
    found = fleet.sh(f"find {unit_of(fleet)} -mindepth 1 -type d -printf '%P\\n'")
    return sorted(set(found.split()) - {".control"})  # That one is systemd's own.


def settings(fleet, cgroup):
    files = "memory.max memory.swap.max cpu.max pids.max"
    return fleet.run(f"cd {cgroup}; cat {files}").stdout.splitlines()


def await_file(fleet, pattern):
    return eventually(lambda: fleet.run(f"sleep 1; cd work; ls {pattern}").stdout.strip(), pattern)


def last_exit(fleet, name):
    eventually(lambda: name not in running(fleet), f"{name} has ended")
    return eventually(lambda: fleet.json(f"inspect {name}").get("lastExit"))


@in_both_units
def test_an_agent_is_in_its_cgroup_from_its_first_instruction_and_doctor_says_so(fleet):
    first_look = "sh -c 'read seen < /proc/self/cgroup; echo $seen > seen; exec sleep 1d'"
    cgroup = cgroup_of(fleet, spawn(fleet, "limited", ALL_LIMITS, first_look))
    await_file(fleet, "seen")
    assert fleet.sh("cat work/seen") == "0::" + cgroup.removeprefix("/sys/fs/cgroup")
    assert cgroup.rpartition("/")[0] == unit_of(fleet) and len(children(fleet)) == 3
    assert settings(fleet, cgroup) == ALL_SETTINGS
    assert "the kernel enforces" in fleet.sh("cotal host doctor")


@in_both_units
def test_a_sudden_allocation_ends_that_agent_alone_even_with_no_keeper(fleet):
    cgroup = cgroup_of(fleet, spawn(fleet, "hog", "--max-memory 32M", f"{GREEDY} memory 300"))
    await_file(fleet, "hog.waiting")
    keeper, main = greet_keeper(fleet)["pid"], fleet.show("keeper", "MainPID")
    fleet.sh(f"kill -STOP {keeper}; touch work/hog.go")
    try:
        eventually(lambda: fleet.sh(f"sleep 1; cat {cgroup}/cgroup.procs") == "")
        assert int(fleet.sh(f"cat {cgroup}/memory.peak")) <= 97 * MIB
    finally:
        kill(fleet, keeper)
    ended = last_exit(fleet, "hog")
    assert (ended["signal"], ended["cause"]) == ("SIGKILL", "memory")
    assert ended["detail"] == "the kernel killed it at 96MiB, over its ceiling of 32MiB"
    assert fleet.show("keeper", "MainPID") == main


@in_the_systems_unit
def test_the_ceiling_stops_an_agent_gracefully_but_not_for_its_page_cache(fleet):
    writer = spawn(fleet, "writer", "--max-memory 32M", f"{GREEDY} cache 200")
    await_file(fleet, "writer.done")
    assert int(fleet.sh(f"cat {cgroup_of(fleet, writer)}/memory.current")) > 60 * MIB
    spawn(fleet, "grower", "--max-memory 32M", f"{GREEDY} memory 50")
    fleet.sh("touch work/grower.go")
    ended = last_exit(fleet, "grower")  # So the writer has been checked as well.
    assert (ended["code"], ended["cause"]) == (0, "memory")
    spared = fleet.json("inspect writer")
    assert spared["pid"] == writer and MIB < spared["usage"]["memoryBytes"] < 16 * MIB


@in_the_systems_unit
def test_a_fork_storm_stops_at_its_limit_and_starves_no_probe(fleet):
    probe = "--liveness 'cat /proc/self/cgroup | cat > probed.new; mv probed.new probed'"
    storm = spawn(fleet, "storm", f"--max-processes 20 {probe}", f"{GREEDY} processes 200")
    assert await_file(fleet, "storm.forked-*") == "storm.forked-19"
    assert fleet.json("inspect storm")["usage"]["processes"] == 20
    fleet.sh("rm -f work/probed")
    await_file(fleet, "probed")
    probed_in = fleet.sh("cat work/probed").rpartition("/")[2]
    assert probed_in not in ("keeper", cgroup_of(fleet, storm).rpartition("/")[2])
    fleet.sh("touch work/storm.go")
    assert "limit of 20 processes" in last_exit(fleet, "storm")["detail"]


@in_the_systems_unit
def test_a_busy_agent_gets_only_its_share_of_a_core(fleet):
    cgroup = cgroup_of(fleet, spawn(fleet, "busy", "--max-cpu 0.2", f"{GREEDY} cpu 600"))
    await_file(fleet, "busy.waiting")
    sample = f"cut -d' ' -f1 /proc/uptime; grep usage_usec {cgroup}/cpu.stat | cut -d' ' -f2"
    began, before, ended, after = map(float, fleet.sh(f"{sample}; sleep 10; {sample}").split())
    share = (after - before) / 1e6 / (ended - began)
    print(f"--max-cpu 0.2 gave {share:.3f} of a core")
    assert 0.1 < share < 0.25  # The clock and the counter are not read at the same moment.


@in_the_systems_unit
def test_a_job_and_a_cleanup_command_are_limited_too(fleet):
    show = "cd /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup); cat memory.max cpu.max pids.max"
    printed = fleet.sh(f"cotal run --timeout 240 {ALL_LIMITS} -- sh -c '{show}'")
    assert printed.splitlines() == [str(500 * MIB), "50000 100000", "30"]
    spawn(fleet, "tidy", f"{ALL_LIMITS} --cleanup '({show}) > cleaned'", "sleep 1d")
    fleet.sh("cotal stop --timeout 240 tidy")
    assert fleet.sh("cat work/cleaned").splitlines() == [str(1280 * MIB), "100000 100000", "256"]


@in_the_systems_unit
def test_a_new_ceiling_moves_the_kernels_limit_under_the_running_process(fleet):
    def apply(keys):
        agents = f"agents: {{tuned: {{command: [sleep, 1d], {keys}}}}}"
        fleet.guest.write("f.yaml", f"apiVersion: cotal/v1\nkind: Fleet\n{agents}\n", fleet.account)
        fleet.sh("cotal apply --timeout 240 -f f.yaml")
        return running(fleet)["tuned"]

    pid = apply("maxProcesses: 9, maxMemory: 1G")
    assert apply("maxProcesses: 9, maxMemory: 100M") == pid
    assert settings(fleet, cgroup_of(fleet, pid)) == [str(164 * MIB), "0", "max 100000", "9"]
    assert apply("maxProcesses: 9") == pid
    assert settings(fleet, cgroup_of(fleet, pid)) == ["max", "max", "max 100000", "9"]


@pytest.mark.parametrize("scope", ["tree", "main"])
@in_the_systems_unit
def test_no_process_escapes_a_stop_and_each_gets_its_signal(fleet, scope):
    spawn(fleet, "fugitive", f"--grace 8s --stop-scope {scope}", f"{GREEDY} escape")
    await_file(fleet, "fugitive.gentle")
    await_file(fleet, "fugitive.stubborn")
    assert fleet.sh("pgrep --count escaped") == "2"
    fleet.sh("cotal stop --timeout 240 fugitive")
    assert fleet.run("pgrep escaped").stdout == ""
    fleet.sh("test -e work/fugitive.stopped")


@in_both_units
def test_a_sandboxed_agent_has_its_limits_and_can_reach_no_other_cgroup(fleet):
    look = "find /sys/fs/cgroup -name pids.max > seen; echo max > $(cat seen)"
    look += "; unshare -Ur touch nested; unshare -UrC touch remounted"
    flags = f"--sandbox {ALL_LIMITS}"
    pid = spawn(fleet, "boxed", flags, f"sh -c '{look}; exec {GREEDY} processes 200'")
    assert await_file(fleet, "boxed.forked-*") == "boxed.forked-29"
    assert fleet.sh("ls work | grep -x -e nested -e remounted") == "nested"
    assert fleet.sh("cat work/seen") == f"{cgroup_of(fleet, pid)}/pids.max"
    assert settings(fleet, cgroup_of(fleet, pid)) == ALL_SETTINGS
    assert fleet.sh("cotal exec boxed --timeout 240 -- sh -c 'echo inside | cat'") == "inside"


@in_both_units
def test_cgroups_and_limits_outlast_each_kill_a_reload_and_an_upgrade(fleet):
    pid = spawn(fleet, "kept", ALL_LIMITS, f"{GREEDY} memory 40")
    fleet.sh("touch work/kept.go")
    await_file(fleet, "kept.done")
    cgroup, before = cgroup_of(fleet, pid), children(fleet)

    # A keeper that is killed just after it has made a cgroup leaves one like this.
    fleet.sh(f"mkdir {cgroup.rpartition('-')[0]}-abc")
    kill(fleet, greet_keeper(fleet)["pid"])
    kill(fleet, greet_keeper(fleet)["standby"]["pid"])
    fleet.systemctl("daemon-reload")
    package = f"{images.PREFIX}/{images.SITE_PACKAGES}/cotal/__init__.py"
    fleet.guest.sh(f"""echo '__version__ = "99.0.{pid}"' >> {package}""")
    assert {row["outcome"] for row in fleet.json("upgrade --timeout 300")["components"]} == {
        "moved"
    }
    assert (children(fleet), settings(fleet, cgroup)) == (before, ALL_SETTINGS)

    main = fleet.show("keeper", "MainPID")
    fleet.sh(f"kill -KILL {main}")
    eventually(lambda: fleet.show("keeper", "MainPID") not in (main, "0"))
    eventually(lambda: fleet.show("keeper", "ActiveState") == "active")
    eventually(lambda: fleet.sh(f"cat {cgroup}/cgroup.freeze") == "0")
    assert (children(fleet), settings(fleet, cgroup)) == (before, ALL_SETTINGS)
    kept = fleet.json("inspect kept")
    assert kept["pid"] == pid and kept["usage"]["memoryBytes"] > 40 * MIB


@in_both_units
def test_nothing_is_left_after_a_crash_of_everything_or_after_a_stop(installed):
    fleet = installed
    fleet.sh("rm -f work/*")
    old = cgroup_of(fleet, spawn(fleet, "fugitive", f"--grace 1s {ALL_LIMITS}", f"{GREEDY} escape"))
    await_file(fleet, "fugitive.stubborn")
    unit, everything = unit_of(fleet), f"$(cat {unit_of(fleet)}/keeper/cgroup.procs)"
    fleet.systemctl("stop cotal-manager")
    fleet.sh(f"rm $COTAL_HOME/seats/*; kill -STOP {everything}; kill -KILL {everything}")
    eventually(lambda: fleet.run(f"sleep 1; test -e {old}").returncode == 1)
    eventually(lambda: fleet.run("sleep 1; pgrep escaped").stdout == "")
    fleet.systemctl("start cotal-manager")
    fleet.await_serving()
    new = cgroup_of(fleet, spawn(fleet, "later", ALL_LIMITS, "sleep 1d"))
    assert settings(fleet, new) == ALL_SETTINGS
    fleet.systemctl(f"stop {UNITS}")
    assert fleet.run(f"test -e {unit}").returncode == 1
    fleet.systemctl(f"start {UNITS}")
    fleet.await_serving()


@pytest.fixture
def up_in_scope(guest):
    """Return a function that starts a fleet of its own in a scope, and gives a way to call it."""
    users = []

    def up(user, delegate):
        def run(script):
            return guest.run(f"export COTAL_HOME=$HOME/scoped; {script}", user)

        users.append(user)
        guest.sh("systemctl start user@$(id -u ada)")
        scope = f"systemd-run {'' if user == 'root' else '--user'} --scope -p 'Delegate={delegate}'"
        done = run(f"{scope} cotal up --timeout 240")
        assert done.returncode == 0, done
        return run

    yield up
    for user in users:
        guest.sh("cotal down --with-agents --home scoped --timeout 240; rm -r scoped", user)


def test_a_delegated_scope_will_do_and_a_manager_that_an_agent_starts_outlasts_it(up_in_scope):
    run = up_in_scope("ada", "yes")
    show = "cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/pids.max"
    assert run(f"cotal run --timeout 240 {ALL_LIMITS} -- sh -c '{show}'").stdout == "30\n"
    again = "cotal down --timeout 240; cotal up --timeout 240; touch restarted; exec sleep 1d"
    script = f"until [ -e go ]; do sleep 1; done; {again}"
    run(f"cotal spawn operator --env COTAL_HOME=$COTAL_HOME -- sh -c '{script}'; touch go")
    eventually(lambda: run("sleep 1; rm restarted").returncode == 0)
    assert run("cotal stop --timeout 240 operator; cotal status --components").returncode == 0


def test_root_takes_no_cgroup_that_was_not_delegated_though_it_could(up_in_scope):
    run = up_in_scope("root", "no")
    assert run("cotal run --max-memory 1G -- cat /proc/self/cgroup").stdout.endswith(".scope\n")
    assert "no delegated cgroup" in run("cotal spawn a --max-processes 9 -- sleep 1d").stderr
    assert "sampled" in run("cotal host doctor").stdout


def test_a_host_without_the_cpu_controller_refuses_only_max_cpu(guest, up_in_scope):
    older = "/run/systemd/system/user@.service.d/older.conf"
    guest.write(older, "[Service]\nDelegate=\nDelegate=memory pids\n")
    guest.sh("systemctl daemon-reload; systemctl stop user@$(id -u ada)")
    try:
        run = up_in_scope("ada", "yes")
        assert "has not delegated cpu" in run("cotal spawn a --max-cpu 1 -- sleep 1d").stderr
        assert run("cotal run --max-processes 1 -- sh -c 'true | true'").returncode == 2
    finally:
        guest.sh(f"rm {older}; systemctl daemon-reload")
