"""A login is carried between its user's file and a sandbox's copy, and nothing else is."""

import json
import os
import pwd
from pathlib import Path

import pytest

from cotal_manager.connectors.tool_homes.files import AccountFiles
from cotal_manager.connectors.tool_homes.logins import Login


def entry(token, kind="oauth"):
    return {"type": kind, "refresh": token}


def put(path, **entries):
    Path(path).write_text(json.dumps(entries))


def held(path):
    return json.loads(Path(path).read_text())


@pytest.fixture
def login(tmp_path):
    (tmp_path / "own").mkdir()
    login = Login(*(str(tmp_path / name) for name in ("users", "own/copy", "record")), None)
    put(login.users, a=entry("1"), b=entry("1"))
    login.carry()
    return login


def test_each_side_gets_what_the_other_has_refreshed(login):
    put(login.users, a=entry("outside"), b=entry("1"))
    put(login.copy, a=entry("1"), b=entry("inside"))
    login.carry()
    assert held(login.users) == held(login.copy) == {"a": entry("outside"), "b": entry("inside")}
    assert os.stat(login.users).st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("outside", "inside", "kept"), [("2", "3", "2"), ("", "3", "3"), ("2", "", "2"), ("1", "", "1")]
)
def test_of_two_refreshes_the_users_counts_unless_it_has_failed(login, outside, inside, kept):
    put(login.users, a=entry(outside))
    put(login.copy, a=entry(inside))
    login.carry()
    assert held(login.users) == held(login.copy) == {"a": entry(kept)}


def test_the_agent_can_neither_add_nor_remove_nor_retype_an_entry(login):
    put(login.copy, a=entry("2", "wellknown"), own=entry("1"))
    login.carry()
    assert held(login.users) == {"a": entry("1"), "b": entry("1")}
    assert held(login.copy) == held(login.users) | {"own": entry("1")}


def test_to_sign_out_outside_signs_the_sandbox_out(login):
    os.unlink(login.users)
    put(login.copy, a=entry("2"))
    login.carry()
    assert not os.path.exists(login.users) and not os.path.exists(login.copy)


def test_at_the_end_the_copy_keeps_only_what_was_made_inside(login):
    put(login.copy, a=entry("2"), own=entry("1"))
    login.carry(is_last=True)
    assert (held(login.users)["a"], held(login.copy)) == (entry("2"), {"own": entry("1")})


@pytest.mark.parametrize("side", ["users", "copy"])
def test_a_file_that_is_half_written_changes_nothing(login, side):
    Path(getattr(login, side)).write_text('{"a": ')
    before = login.stamp()
    with pytest.raises(ValueError, match="not a JSON object"):
        login.carry()
    assert login.stamp() == before


@pytest.mark.parametrize("linked", ["own/copy", "own"])
def test_no_link_is_followed(login, tmp_path, linked):
    (tmp_path / "elsewhere/own").mkdir(parents=True)
    put(tmp_path / "elsewhere/own/copy", a=entry("private"))
    (tmp_path / linked).rename(tmp_path / "away")
    (tmp_path / linked).symlink_to(tmp_path / "elsewhere" / linked)
    with pytest.raises(OSError, match=r"symbolic links|Not a directory"):
        login.carry()
    assert held(login.users)["a"] == entry("1")
    assert held(tmp_path / "elsewhere/own/copy") == {"a": entry("private")}


@pytest.mark.skipif(os.geteuid() != 0, reason="this needs a second account")
def test_root_reads_and_makes_only_what_is_the_accounts(tmp_path):
    nobody = pwd.getpwnam("nobody")
    account = AccountFiles([nobody.pw_uid, nobody.pw_gid])
    (tmp_path / "roots").write_text("private")
    with pytest.raises(PermissionError):
        account.read(tmp_path / "roots")
    with pytest.raises(PermissionError):
        account.make_folder(tmp_path / "a")
    os.chown(tmp_path, nobody.pw_uid, -1)
    account.make_folder(tmp_path / "a/b")
    account.write(tmp_path / "a/b/c", b"")
    made = [(tmp_path / name).stat() for name in ("a", "a/b", "a/b/c")]
    assert {(each.st_uid, each.st_mode & 0o77) for each in made} == {(nobody.pw_uid, 0)}
