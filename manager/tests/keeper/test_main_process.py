"""`stopScope: main` and `signal`: which of a seat's processes gets the signal."""

import pytest

from cotal_keeper import client
from cotal_keeper.protocol import ProbeConfig
from smoke.rig import keepers, services
from smoke.rig.keepers import UID, Manager
from smoke.rig.processes import until
from smoke.rig.services import PYTHON, signals

WORKER = f"{PYTHON} worker.py"


def start(manager, command=WORKER, **options):
    root = manager.home.root
    services.write_programs(root)
    (root / "wrapper.sh").write_text(f"{WORKER}\necho done\n")
    manager.start(command, grace_s=3600, **{"main_only": True} | options)
    until((root / "working").exists)
    return root


def check_that_the_task_finishes(manager, signal="SIGTERM"):
    root = manager.home.root
    until(lambda: signals(root))
    manager.ask("ping")  # The scan that signalled the main process is over.
    (root / "finish").touch()
    manager.finished()  # The helper that was left behind has been ended too, well within the grace.
    assert (signals(root), manager.others()) == ([f"main {signal}"], [])


@pytest.mark.parametrize(
    "command",
    [WORKER.split(), f"cd . && A=1 {WORKER} 2>&1", f"{WORKER} | cat", ["sh", "wrapper.sh"]],
    ids=["list", "line", "pipeline", "wrapper"],
)
def test_only_the_main_process_is_signalled_however_it_was_started(manager, command):
    start(manager, command)
    manager.end()
    check_that_the_task_finishes(manager)


def test_a_signal_that_a_shell_would_sit_on_reaches_its_program(manager):
    start(manager, stop_signal="SIGINT", tty=True)
    manager.end()
    check_that_the_task_finishes(manager, "SIGINT")


def test_by_default_every_process_is_signalled(manager):
    root = start(manager, WORKER.split(), main_only=False)
    manager.end()
    until(lambda: sorted(signals(root)) == ["child SIGTERM", "main SIGTERM"])


@pytest.mark.slow_except(how="liveness")
@pytest.mark.parametrize("how", ["liveness", "memory", "lost", "hand-over", "no record"])
def test_it_holds_for_every_way_of_ending(manager, home, how):
    probe = ProbeConfig("command", 60, argv=["test", "!", "-e", "working"], every_s=0.1, failures=1)
    root = start(manager, liveness=probe if how == "liveness" else None)
    if how == "memory":
        settings = {"restart": "never", "grace_s": 3600, "origin": "", "main_only": True}
        settings["max_memory_bytes"] = 1
        manager.ask("update", alias="a", uid=UID, settings=settings, cwd=str(root), checksum=1)
    elif how == "hand-over":
        manager.end()
        until(lambda: signals(root))
        manager.ask("ping")
        keepers.kill_one(home, "keeper")
    elif how != "liveness":
        keepers.kill_both(home)
        for record in home.seats.iterdir() if how == "no record" else ():
            record.unlink()
        client.start(home)
        manager = Manager(home)
    if how == "no record":
        ended = manager.send("end", alias="a", uid=UID, grace_s=3600, main_only=True)
        manager.finished = ended
    check_that_the_task_finishes(manager)


def test_what_outlasts_the_grace_is_killed(manager):
    services.write_programs(manager.home.root)
    manager.start(WORKER, grace_s=0.2, main_only=True)
    until((manager.home.root / "working").exists)
    assert manager.end()()["seat"]["last_exit"]["signal"] == "SIGKILL"
    assert manager.others() == []


def test_a_signal_reaches_the_main_process_once_though_the_request_is_repeated(manager, home):
    root = start(manager, main_only=False)
    request = {"alias": "a", "uid": UID, "signal": "SIGHUP", "signal_id": "first"}
    manager.ask("signal", **request)
    until(lambda: signals(root))
    keepers.kill_one(home, "keeper")
    manager.ask("signal", **request)
    manager.ask("signal", **request | {"signal": "SIGTERM", "signal_id": "second"})
    until(lambda: "main SIGTERM" in signals(root))
    assert signals(root) == ["main SIGHUP", "main SIGTERM"]
