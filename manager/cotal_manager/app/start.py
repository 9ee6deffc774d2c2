"""`manager run`, up to the point where the daemon takes over.

Most of a start is Python loading code, so that is done beside everything else:

1. This module loads only what it takes to check the settings and to take the home. `cotal up` is
   meanwhile loading too, and reading its fleet file (see `cotal.head_start`).
2. The home is taken, and the broker and the keeper are started.
3. While those two start, the daemon and the features are loaded.
"""

import contextlib
import json
import os
import resource
import socket
import sys
from pathlib import Path

import anyio

from cotal import collector, head_start
from cotal.errors import Code, CotalError
from cotal.home import Home
from cotal.successor import Successor
from cotal_keeper import delegation
from cotal_keeper.cgroup import Cgroup, name_for
from cotal_keeper.procfs import RLIMIT_LOCKS
from cotal_manager import log, settings
from cotal_manager.app import upgrade_listener
from cotal_manager.app.first_parts import FirstParts
from cotal_manager.setup import own_broker, own_keys, take_home
from cotal_manager.setup.home_setup import HomeSetup


def run(home: str | None, flags: dict[str, str | None], *, as_json: bool, detached: bool) -> None:
    head_start.await_go_ahead()
    held_lock = upgrade_listener.inherit()
    place = Home.locate(home)
    chosen = load_settings(place, flags)
    log.configure(chosen.log_format)

    def on_serving() -> None:
        own_keys.remember(place)
        if as_json:
            _report_pid()

    try:
        # Every check that can refuse comes before the first change to the home.
        home_setup = HomeSetup(place, chosen)
        program = choose_program(place, chosen, home_setup)
        if held_lock is None:  # To probe a lock that this process holds would drop it.
            take_home.refuse_if_running(place)
        check_broker(place, chosen, home_setup)
        http = listen(chosen.metrics_host, chosen.metrics_port) if chosen.metrics_port else None
        ttl_s = chosen.credential_ttl
        taken = take_home.take(place, chosen.broker_port, ttl_s, home_setup, held_lock)
        leave_agents_tree(place)
        if detached:
            log.redirect(place.own_log("manager"))
        first = FirstParts(place, chosen, taken, program)
        first.start()

        async def serve() -> Successor | None:
            with first.ended_on_error():
                with collector.loading():
                    from cotal_manager.app.daemon import Daemon
                daemon = Daemon(place, chosen, taken, first, http)
            return await daemon.run(on_serving)

        successor = anyio.run(serve)
    except CotalError as error:
        if detached:
            log.log.error("exiting", error=error.message, remedy=error.remedy)
        raise
    if successor is not None:
        successor.become(taken.lock)


def choose_program(home: Home, chosen: settings.Settings, home_setup: HomeSetup) -> str:
    """Return the broker's program, or nothing if it is not for the manager to start."""
    starts_broker = chosen.start_broker and home_setup.runs_broker
    return own_broker.choose_program(home, home_setup.expected, chosen) if starts_broker else ""


def check_broker(home: Home, chosen: settings.Settings, home_setup: HomeSetup) -> None:
    if chosen.start_broker and home_setup.runs_broker:
        own_broker.check_ports(home, home_setup.expected, chosen.broker_port, chosen.listen)
    if home_setup.expected is not None and not home_setup.runs_broker:
        anyio.run(own_keys.check_with_broker, home, home_setup.expected, chosen)


def load_settings(home: Home, flags: dict[str, str | None]) -> settings.Settings:
    return settings.load(home, {name: v for name, v in flags.items() if v is not None})


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        raise CotalError(
            Code.FAILED,
            f"cannot serve metrics on {host}, port {port}: {str(error).partition(' (while')[0]}",
            "free the port, or choose another with --metrics-port",
        ) from None


def leave_agents_tree(home: Home) -> None:
    """Leave an agent's mark and cgroup, so that what it has started is not ended with it."""
    if Path(os.environ.get("NATS_CREDS", "")).parent == home.creds:
        mark, hard = resource.getrlimit(RLIMIT_LOCKS)
        if cgroup := Cgroup.around(os.getpid(), name_for(home.root.stat().st_ino, mark)):
            delegation.leave(cgroup)
        resource.setrlimit(RLIMIT_LOCKS, (hard, hard))


def _report_pid() -> None:
    """Print the pid, and give up standard output: `cotal up` closes its pipe on reading that."""
    with contextlib.suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), json.dumps({"pid": os.getpid()}).encode() + b"\n")
    with open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), sys.stdout.fileno())
