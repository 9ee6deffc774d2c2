"""A program from the fork server must behave as one that was started in the ordinary way."""

import os
import signal
import subprocess

import psutil
import pytest

from smoke.rig import forkserver
from smoke.rig.keepers import pair
from smoke.rig.processes import descendants
from smoke.rig.site import BIN

PIPES = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["cotal", "--version"], 0),
        (["cotal", "hosts"], 3),
        (["cotal", "apply", "-f", "-"], 2),
        (["manager", "run", "--lease", "soon"], 2),
    ],
    ids=["output", "environment-and-folder", "input", "manager"],
)
def test_a_forked_program_answers_as_the_installed_one_does(tmp_path, reaper, arguments, code):
    argv = [BIN / arguments[0], *arguments[1:]]
    options = {"env": os.environ | {"COTAL_HOME": "relative"}, "cwd": tmp_path, **PIPES}
    forked, installed = forkserver.popen(argv, **options), subprocess.Popen(argv, **options)
    assert isinstance(forked, forkserver.Forked)
    assert forked.communicate(b"unknown: 1", 60) == installed.communicate(b"unknown: 1", 60)
    assert forked.returncode == installed.returncode == code


def test_a_command_of_the_light_path_gets_a_new_python(tmp_path, reaper):
    argv = [BIN / "cotal", "--home", tmp_path, "task", "ls"]
    process = forkserver.popen(argv, env=dict(os.environ), **PIPES)
    assert not isinstance(process, forkserver.Forked)
    assert b"no manager has run" in process.communicate(timeout=60)[1]


def test_a_forked_manager_is_a_child_of_the_test_and_its_server_is_not_counted(site):
    assert descendants() == []
    manager = site.start().manager
    assert isinstance(manager, forkserver.Forked)
    assert psutil.Process(manager.pid).ppid() == os.getpid()
    assert {process.pid for process in descendants()} == {
        *map(site.pid, ["manager", "broker"]),
        *pair(site.home).values(),
    }
    manager.kill()
    assert manager.wait(30) == -signal.SIGKILL


def test_a_variable_that_python_reads_as_it_starts_gets_a_new_python(reaper):
    env = os.environ | {"PYTHONIOENCODING": "utf-16"}
    process = forkserver.popen([BIN / "cotal", "--version"], env=env, **PIPES)
    assert process.communicate(timeout=60)[0].decode("utf-16").startswith("cotal ")


@pytest.mark.installed
def test_a_test_that_is_marked_installed_gets_a_new_python(fleet):
    assert str(BIN / "manager") in psutil.Process(fleet.manager.pid).cmdline()
