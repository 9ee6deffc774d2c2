"""The warnings about systemd's time-outs and about logout. Scripts stand in for its programs."""

import json
import os
import pwd
import sys

import pytest

from cotal_cli.commands.setup import logout, stop_time
from cotal_cli.main import main
from smoke.rig.tools import ROOT

CHAIN = """
apiVersion: cotal/v1
kind: Fleet
agents:
  db: {command: [sleep, 1h], grace: 70s}
  cache: {command: [sleep, 1h], grace: 20s}
  web: {command: [sleep, 1h], grace: 1m, after: [db], replicas: 2}
"""
USER_MANAGER = f"user@{os.geteuid()}.service"
SESSION, DESKTOP = "session-4.scope", "user@1.service/app.slice/terminal.scope"


def stand_in(folder, program, script):
    (path := folder / "bin" / program).parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return f"{path.parent}:{os.environ['PATH']}"


def set_stop_timeouts(site, user_manager, keeper="10min"):
    script = (
        f'case "$*" in *user@*) span="{user_manager}";; *) span="{keeper}";; esac\n'
        'printf "TimeoutStopUSec=%s\\nLoadState=loaded\\n" "$span"'
    )
    site.env["PATH"] = stand_in(site.folder, "systemctl", script)


def test_graces_that_systemd_would_cut_short_are_warned_of(fleet):
    fleet.env["XDG_CONFIG_HOME"] = str(fleet.folder / "config")
    fleet.flag("fleet.yaml").write_text(CHAIN)
    set_stop_timeouts(fleet, "2min")
    assert "graces" not in fleet.cotal("apply", "-f", "fleet.yaml").stderr

    too_long = f"add up to 2m10s, but {USER_MANAGER} allows only 2m;"
    assert too_long in fleet.cotal("service", "install", "--user").stderr
    assert too_long in fleet.cotal("apply", "-f", "fleet.yaml").stderr
    assert "add up to 3m," in fleet.cotal("spawn", "x", "--grace", "3m", "--", "sleep", "1h").stderr

    set_stop_timeouts(fleet, "2min 10s")
    assert "graces" not in fleet.cotal("apply", "-f", "fleet.yaml").stderr
    set_stop_timeouts(fleet, "infinity", keeper="1min 30s")
    (warning,) = fleet.cotal("apply", "--dry-run", "-f", "fleet.yaml").stderr.splitlines()
    assert "cotal-keeper.service allows only 1m30s" in warning
    stand_in(fleet.folder, "systemctl", "exit 1")
    assert too_long in fleet.cotal("apply", "-f", "fleet.yaml").stderr


def test_the_assumed_time_out_is_the_one_in_the_keepers_unit():
    unit = (ROOT / "deploy/systemd/cotal-keeper.service").read_text()
    assert f"TimeoutStopSec={stop_time.KEEPER_UNIT_S // 60}min\n" in unit


@pytest.fixture
def log_in(tmp_path, monkeypatch):
    """Return a function that puts this process in a user's cgroup, as far as `logout` can see."""
    monkeypatch.setattr(logout, "OWN_CGROUP", tmp_path / "cgroup")
    monkeypatch.setattr(logout, "LINGER_FOLDER", tmp_path)

    def enter(unit, uid=1, kills=False, only=(), excluded=(), lingering=False):
        user = pwd.getpwuid(uid).pw_name
        (tmp_path / "cgroup").write_text(f"0::/user.slice/user-{uid}.slice/{unit}\n")
        if lingering:
            (tmp_path / user).touch()
        lists = ([name.replace("ME", user) for name in names] for names in (only, excluded))
        script = "\n".join(f"echo '{json.dumps({'data': value})}'" for value in (kills, *lists))
        monkeypatch.setenv("PATH", stand_in(tmp_path, "busctl", script))

    return enter


@pytest.mark.parametrize(
    ("unit", "settings", "ends"),
    [
        (SESSION, {}, False),
        (SESSION, {"kills": True}, True),
        (SESSION, {"kills": True, "lingering": True}, True),
        (SESSION, {"kills": True, "excluded": ["ME"]}, False),
        (SESSION, {"kills": True, "only": ["other"]}, False),
        (SESSION, {"only": ["ME"]}, True),
        (SESSION, {"kills": True, "uid": 0}, False),
        (SESSION, {"kills": True, "uid": 0, "excluded": ["other"]}, True),
        (DESKTOP, {}, True),
        (DESKTOP, {"kills": True, "lingering": True}, False),
        ("other.service", {"kills": True}, False),
    ],
)
def test_a_logout_ends_a_fleet_only_where_logind_says_so(log_in, unit, settings, ends):
    log_in(unit, **settings)
    assert (logout.warning() is not None) == ends


def test_up_warns_when_it_starts_a_fleet_that_a_logout_would_end(site, log_in, monkeypatch, capsys):
    log_in(SESSION, kills=True)
    monkeypatch.setattr(sys, "argv", ["cotal", "up", "--home", str(site.home.root)])
    for starts_it in (True, False):
        with pytest.raises(SystemExit) as exited:
            main()
        assert not exited.value.code
        assert ("will end at logout" in capsys.readouterr().err) == starts_it
