"""The benchmark gives every contender the same conditions, and slows no peer with a setting."""

import configparser
import json

import pytest

from smoke.bench import contenders


@pytest.mark.parametrize("kind", contenders.ALL)
def test_no_contender_gets_the_callers_environment(kind, tmp_path, monkeypatch):
    """pm2 stores its environment with each process, and reads every copy back for a listing."""
    monkeypatch.setenv("SOMETHING_OF_THE_CALLERS", "x")

    assert kind(tmp_path, 1000).command("sh", "-c", "env >seen").wait() == 0

    names = {line.partition("=")[0] for line in (tmp_path / "seen").read_text().splitlines()}
    settings = {name for name in names if name.startswith((f"{kind.name.upper()}_", "PWD"))}
    assert names - settings == {"PATH", "HOME", "LANG"}


def test_supervisord_keeps_its_default_minfds_and_has_no_start_delay(tmp_path):
    """It closes every descriptor up to `minfds` in each child, one by one."""
    contenders.Supervisord(tmp_path, 1000)

    settings = configparser.ConfigParser(interpolation=None)
    settings.read(tmp_path / "s.conf")
    assert set(settings["supervisord"]) == {"pidfile", "childlogdir"}
    assert settings["program:a"]["startsecs"] == "0"


def test_pm2_acts_on_many_at_once_and_does_no_optional_work(tmp_path):
    pm2 = contenders.Pm2(tmp_path, 1000)

    (app,) = json.loads((tmp_path / "apps.json").read_text())["apps"]
    assert (pm2.env["PM2_CONCURRENT_ACTIONS"], pm2.env["PM2_KILL_RETRY_TIME"]) == ("100", "10")
    assert (app["exec_mode"], app["vizion"], app["pmx"], app["treekill"]) == (
        "fork",
        False,
        False,
        False,
    )
