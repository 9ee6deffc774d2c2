"""`cotal service install`, and what its units run. systemd parses them; the tests start them."""

import json
import os
import pwd
import select
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from cotal import files
from cotal.errors import CotalError
from cotal_cli.commands.setup import logout, service, units
from cotal_cli.main import main
from cotal_manager import home_lock
from cotal_manager.setup import take_home
from cotal_manager.trust.keys import Keyring
from smoke.rig.keepers import kill_one
from smoke.rig.processes import alive, kill, until
from smoke.rig.site import BIN
from smoke.rig.tools import ROOT, verified

# How the programs start is the subject here.
pytestmark = pytest.mark.installed

AWKWARD = 'a b %h $HOME ${X} "q" \'s \\n ; é'
GRACEFUL = ["sh", "-c", "trap 'touch graceful; exit' TERM; touch trapped; sleep 3600 & wait"]


@pytest.fixture
def install(tmp_path, monkeypatch, capsys):
    """Run `cotal service install` in this process, with scratch folders for the system's."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setattr(units, "SYSTEM_FOLDER", tmp_path / "system")
    monkeypatch.setattr(logout, "LINGER_FOLDER", tmp_path)

    def run(*flags, home=tmp_path / "home", code=0):
        argv = ["cotal", "service", "install", "--json", "--home", home, *flags]
        monkeypatch.setattr(sys, "argv", list(map(str, argv)))
        with pytest.raises(SystemExit) as exited:
            main()
        printed = capsys.readouterr().out
        assert (exited.value.code or 0) == code, printed
        return json.loads(printed)

    return run


def start(site, *argv, **variables):
    with site.log_file.open("ab") as log:
        return subprocess.Popen(argv, env=site.env | variables, cwd=site.folder, stderr=log)


def refused(site, *arguments):
    done = subprocess.run([BIN / "manager", *arguments], env=site.env, capture_output=True)
    assert done.returncode == 1, done.stderr
    return done.stderr.decode()


class Unit:
    """Starts a unit's command once, with the unit's variables and a socket to notify."""

    def __init__(self, site, properties, **variables):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind("")
        self.socket.settimeout(30)
        variables |= dict(pair.split("=", 1) for pair in properties["Environment"])
        if properties["Type"] == ["notify"]:
            variables["NOTIFY_SOCKET"] = "@" + self.socket.getsockname()[1:].decode()
        self.stop_signal = signal.Signals[properties["KillSignal"][0]]
        # systemd prints the words that it has parsed in the shell's quoting.
        line = f"exec {properties['Command Line'][0]}"
        self.process = start(site, "/bin/sh", "-c", line, COTAL_HOME="/dev/null", **variables)

    def hear(self, state):
        until(lambda: self.socket.recv(100).decode() == state, state)

    def drain(self):
        while select.select([self.socket], [], [], 0)[0]:
            self.socket.recv(100)

    def stop(self):
        self.process.send_signal(self.stop_signal)
        assert self.process.wait(30) == 0


def test_the_units_in_deploy_are_what_the_command_writes(install, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/opt/cotal/bin/python")
    monkeypatch.setattr(service, "_server_variable", lambda: "PATH=/usr/sbin")
    account = pwd.struct_passwd(("cotal", "", 999, 999, "", "", ""))
    monkeypatch.setattr(service, "_account", lambda *_: account)
    monkeypatch.setattr(service, "_advice", lambda *_: ([], []))
    monkeypatch.setattr(service.ask_systemd, "version", lambda: 252)
    install(home="/var/lib/cotal")
    written, kept = (
        {path.name: path.read_text() for path in folder.iterdir()}
        for folder in (tmp_path / "system", ROOT / "deploy/systemd")
    )
    assert written == kept, "run `make units`"


@pytest.mark.parametrize("version", [0, 253, 254])
def test_the_keepers_unit_has_a_subgroup_only_if_systemd_knows_that(
    install, tmp_path, monkeypatch, version
):
    monkeypatch.setattr(service.ask_systemd, "version", lambda: version)
    install()
    lines = (tmp_path / "system/cotal-keeper.service").read_text().splitlines()
    assert ("DelegateSubgroup=keeper" in lines) == (version == 254)


def test_nothing_but_its_own_stop_ends_the_keepers_unit(install, tmp_path):
    install()
    parsed = verified(tmp_path / "system")
    for properties in parsed.values():
        for tie in ("Requires", "Requisite", "BindsTo", "PartOf", "Conflicts", "PropagatesStopTo"):
            assert not any("cotal" in other for other in properties[tie] if "service" in other)
    wanted = {
        "KillMode": ["process"],
        "OOMPolicy": ["continue"],
        "Delegate": ["yes"],
        "WatchdogSec": ["0"],
        "LimitNOFILESoft": ["1024"],
    }
    assert {key: parsed["keeper"][key] for key in wanted} == wanted
    assert parsed["manager"]["WatchdogSec"] == ["1min"]
    (tmp_path / "system/cotal-broker.service").unlink()
    assert "cotal-broker" not in str(verified(tmp_path / "system"))


@pytest.mark.parametrize("flags", [[], ["--user"]], ids=["system", "user"])
def test_the_manager_may_wait_for_its_store_for_ever_and_holds_up_no_boot(install, tmp_path, flags):
    install("--dir", tmp_path / "units", *flags)
    manager = verified(tmp_path / "units", *flags)["manager"]
    assert (manager["TimeoutStartSec"], manager["DefaultDependencies"]) == (["infinity"], ["no"])
    assert "shutdown.target" in set(manager["Conflicts"]) & set(manager["Before"])


@pytest.mark.parametrize("name", [AWKWARD, "a b %h $HOME é"])
def test_the_programs_path_stays_text(install, tmp_path, monkeypatch, name):
    program = tmp_path / name
    program.write_text('#!/bin/sh\nprintf "%s\\n" "$0" "$@"\n')
    program.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(program))
    monkeypatch.setenv("COTAL_NATS_SERVER", str(program))
    install()
    broker = verified(tmp_path / "system")["broker"]
    words = subprocess.check_output(broker["Command Line"][0], shell=True, text=True)
    assert words.splitlines()[:2] == [str(program), "-P"]
    assert f"COTAL_NATS_SERVER={program}" in broker["Environment"]


def test_it_warns_only_while_lingering_is_off(install, tmp_path):
    me = pwd.getpwuid(os.geteuid()).pw_name
    answer = install("--user")
    assert "lingering is off" in answer["warnings"][0]
    assert answer["next"][0] == f"loginctl enable-linger {me}"
    (tmp_path / me).touch()
    answer = install("--user")
    assert (answer["warnings"], answer["next"][0]) == ([], "systemctl --user daemon-reload")
    assert not (tmp_path / "home").exists()


def test_no_home_takes_anothers_units_or_gets_a_second_set(install, tmp_path):
    install()
    before = {path: path.read_text() for path in (tmp_path / "system").iterdir()}
    assert "serves another home" in install(home=tmp_path / "b", code=1)["error"]["message"]
    assert "cotal-b-keeper.service" in install("--name", "b", home=tmp_path / "b")["next"][-1]
    for flags in (["--name", "again"], ["--user"]):
        assert "already has units" in install(*flags, code=1)["error"]["message"]
    (tmp_path / "system/cotal-c-manager.service").write_text("[Unit]\n")
    error = install("--name", "c", home=tmp_path / "c", code=1)["error"]
    assert "not written by this command" in error["message"]
    assert not (tmp_path / "system/cotal-c-broker.service").exists()
    assert before == {path: path.read_text() for path in before}


def test_another_folder_leaves_the_systems_alone(install, tmp_path):
    steps = install("--dir", tmp_path / "out")["next"]
    assert len(list((tmp_path / "out").iterdir())) == 3 and not (tmp_path / "system").exists()
    assert f"-t {tmp_path}/system {tmp_path}/out/" in steps[-3]


@pytest.mark.parametrize(
    ("flags", "home", "words"),
    [
        (["--name", "../x"], "home", "not a valid name"),
        (["--run-as", "no such user"], "home", "there is no user"),
        (["--run-as", "daemon"], ".", "does not belong to daemon"),
        (["--run-as", "daemon", "--user"], "home", "for system units"),
        ([], "two\nlines", "unprintable"),
        ([], "\udcff", "not UTF-8"),
    ],
)
def test_bad_input_writes_nothing(install, tmp_path, flags, home, words):
    assert words in install(*flags, home=tmp_path / home, code=2)["error"]["message"]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_the_units_run_a_fleet_whose_agents_outlive_manager_and_broker(sites, install, tmp_path):
    site = sites(AWKWARD)
    site.env["XDG_CONFIG_HOME"] = str(tmp_path / "config")
    install("--user", home=site.home.root)
    parsed = verified(tmp_path / "config/systemd/user", "--user")
    assert "systemctl --user start cotal-broker" in site.json("up", code=1)["error"]["remedy"]
    assert not site.home.root.exists()

    keeper, broker = Unit(site, parsed["keeper"]), Unit(site, parsed["broker"])
    manager = Unit(site, parsed["manager"], WATCHDOG_USEC="1500000")
    keeper.hear("READY=1")
    manager.hear("READY=1")
    agent = site.spawn("a", GRACEFUL)
    for name, unit in {"broker": broker, "manager": manager}.items():
        assert site.pid(name) == unit.process.pid
    assert psutil.Process(manager.process.pid).children() == []
    assert keeper.process.pid in [parent.pid for parent in psutil.Process(agent["pid"]).parents()]
    assert site.json("up")["started"] is False
    remedy = site.json("down", code=1)["error"]["remedy"]
    assert "systemctl --user stop cotal-manager.service cotal-broker.service" in remedy

    manager.drain()
    manager.hear("WATCHDOG=1")
    manager.stop()
    manager.hear("STOPPING=1")
    broker.stop()
    manager, broker = Unit(site, parsed["manager"]), Unit(site, parsed["broker"])
    manager.hear("READY=1")
    site.await_agent("a", state="running", pid=agent["pid"], restarts=0)

    for role in ("keeper", "standby"):
        kill_one(site.home, role)
    assert keeper.process.poll() is None
    kill(keeper.process.pid)
    keeper = Unit(site, parsed["keeper"])
    keeper.hear("READY=1")
    site.await_agent("a", state="running", pid=agent["pid"], restarts=0)

    until(site.flag("trapped").exists)
    manager.stop()
    keeper.stop()
    assert site.flag("graceful").exists() and not alive(agent["pid"])


def test_a_fleet_that_was_started_by_hand_can_still_be_stopped(fleet, install, tmp_path):
    fleet.env["XDG_CONFIG_HOME"] = str(tmp_path / "config")
    assert any("down --with-agents" in step for step in install("--user")["next"])
    assert fleet.json("down", "--with-agents")["stopped"] == ["manager", "keeper", "broker"]


def test_a_manager_that_starts_nothing_waits_for_the_other_two_and_each_runs_once(site):
    site.configure(start_broker=False, start_keeper=False)
    site.manager = start(site, BIN / "manager", "run", COTAL_NATS_SERVER="/no/such/server")
    until(site.home.operator_creds.exists)
    assert (site.pid("broker"), site.pid("keeper")) == (None, None)
    started = {name: start(site, BIN / "manager", name) for name in ("broker", "keeper")}
    until(lambda: site.events("serving") and site.events("adopted the keeper"))
    with ThreadPoolExecutor() as pool:
        errors = pool.map(lambda name: refused(site, name), started)
    for name, error in zip(started, errors, strict=True):
        assert f"a {name} (pid {site.pid(name)}," in error
    site.lose_keeper()
    assert started["keeper"].wait(30) == 1, "a service manager must see that, and start another"


def test_neither_identity_nor_keys_are_written_while_another_process_sets_up(site, monkeypatch):
    take_home.make_private(site.home)
    lock = site.home.run / "setup.lock"
    start(site, sys.executable, "-m", "cotal_manager.trust.run_locked", lock, "/bin/sleep", "3600")
    until(lambda: files.lock_holder(lock))
    monkeypatch.setattr(home_lock, "_SET_UP_S", 0.05)
    for step in (lambda: take_home.take(site.home, None, 60), lambda: Keyring.open(site.home)):
        with pytest.raises(CotalError, match="stuck setting up"):
            step()
    assert not site.home.identity_file.exists() and not site.home.seeds_file.exists()


def test_a_new_port_is_taken_even_if_the_keeper_starts_first(site):
    take_home.make_private(site.home)
    old = take_home.record_identity(site.home, "manager", None).port
    site.home.settings_file.write_text(f"broker_port = {old + 1}")
    start(site, BIN / "manager", "keeper")
    until(lambda: site.pid("keeper"))
    assert site.home.identity().port == old + 1
