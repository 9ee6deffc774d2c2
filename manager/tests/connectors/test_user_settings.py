"""Recording folder trust in a file that belongs to the user, and that a tool writes too."""

import json
import os
import pwd
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cotal.errors import CotalError
from cotal_manager.connectors import settings_editor
from cotal_manager.connectors.user_settings import record_trust
from cotal_manager.trust.accounts import ids_of
from smoke.rig.outcomes import NotMeasured


def refusal(path, ids=None):
    try:
        record_trust(path, ["projects", "/a"], True, ids)
    except CotalError as error:
        return error.message
    return ""


def test_the_rest_of_the_file_its_style_its_mode_and_its_symlink_are_kept(tmp_path):
    real, link = tmp_path / "dotfiles.json", tmp_path / "settings.json"
    lines = ["\ufeff{", '\t"z": "ü \\ud83d",', '\t"a": false', "}", ""]
    real.write_bytes("\r\n".join(lines).encode())
    real.chmod(0o640)
    link.symlink_to(real.name)
    record_trust(link, ["a"], True, None)
    assert real.read_bytes() == "\r\n".join(lines).replace("false", "true").encode()
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    inode = real.stat().st_ino
    record_trust(link, ["a"], True, None)
    assert real.stat().st_ino == inode and set(tmp_path.iterdir()) == {real, link}


@pytest.mark.parametrize("data", [b'{"key": "hush', b"", b"[]", b'{"projects": 1}', b"\xff"])
def test_a_damaged_file_is_refused_by_name_and_left_alone(tmp_path, data):
    path = tmp_path / "settings.json"
    path.write_bytes(data)
    message = refusal(path)
    assert str(path) in message and "JSON" in message and "hush" not in message
    assert path.read_bytes() == data and list(tmp_path.iterdir()) == [path]


def test_launches_at_the_same_time_lose_nothing_even_with_a_dead_tools_lock(tmp_path):
    path, lock = tmp_path / "settings.json", tmp_path / "settings.json.lock"
    lock.mkdir()
    os.utime(lock, (0, 0))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda key: record_trust(path, [key], True, None), "abcdefgh"))
    assert sorted(json.loads(path.read_text())) == list("abcdefgh")
    assert path.stat().st_mode & 0o777 == 0o600


def test_what_a_tool_writes_under_its_lock_is_kept(tmp_path, monkeypatch):
    path, lock = tmp_path / "settings.json", tmp_path / "settings.json.lock"
    lock.mkdir()

    def the_tool_finishes(seconds):
        if lock.exists():
            path.write_text('{"theirs": 1}')
            lock.rmdir()

    monkeypatch.setattr(settings_editor.time, "sleep", the_tool_finishes)
    settings_editor.set_value(str(path), ["ours"], 2)
    assert json.loads(path.read_text()) == {"theirs": 1, "ours": 2}


def test_the_file_is_changed_with_the_rights_of_the_agents_account(tmp_path):
    if os.geteuid() != 0:
        raise NotMeasured("only root can act as another account")
    ids = ids_of(pwd.getpwnam("nobody"))
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, ids[0], ids[1])
        new, link, roots = Path(home, "tool/new.json"), Path(home, "link"), tmp_path / "roots.json"
        assert refusal(new, ids) == ""
        assert new.stat().st_uid == new.parent.stat().st_uid == ids[0]
        new.write_text("{}")
        new.chmod(0o660)
        os.chown(new, ids[0], 0)
        assert refusal(new, ids) == "" and new.stat().st_mode & 0o777 == 0o600
        roots.write_text("{}")
        link.symlink_to(roots)
        assert refusal(link, ids) and roots.read_text() == "{}"
