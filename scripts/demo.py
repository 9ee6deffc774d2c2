"""A real fleet in a scratch home: a manager crash, then lost seats and a retirement that fails."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

COTAL = str(Path(sys.executable).with_name("cotal"))
EXAMPLE = Path(__file__).parent.parent / "deploy" / "example"


def say(text: str) -> None:
    print(f"\n# {text}", flush=True)


def show(*arguments: str, code: int = 0) -> None:
    print(f"$ cotal {shlex.join(arguments)}", flush=True)
    if (found := subprocess.run([COTAL, *arguments]).returncode) != code:
        sys.exit(f"the demo expected exit code {code}, not {found}")


def ask(*arguments: str) -> Any:
    return json.loads(subprocess.run([COTAL, *arguments, "--json"], capture_output=True).stdout)


def until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            sys.exit("the demo gave up waiting")
        time.sleep(0.1)


def agent_pids() -> list[int | None]:
    return [agent.get("pid") for agent in ask("ps")["agents"]]


def pid_of(component: str, key: str = "pid") -> int:
    rows = ask("status", "--components")["components"]
    return next(int(row.get(key, 0)) for row in rows if row["name"] == component)


def send(name: str, *pids: int) -> None:
    print(f"$ kill -{name} {' '.join(map(str, pids))}", flush=True)
    for pid in pids:
        os.kill(pid, signal.Signals[f"SIG{name}"])


def reconciliation() -> str:
    return str(ask("status")["staticReconciliation"]["state"])


def tour() -> None:
    say("Start a fleet. The first retry waits 8 s instead of 1 s here, to give us time to look.")
    os.environ["COTAL_RETRY_DELAYS"] = "8s,5s,30s"
    show("up", "-f", "fleet.yaml")
    say("The dispatcher sends jobs over NATS, and the workers answer, each as itself.")
    until(lambda: "answered" in ask("logs", "dispatcher")["logs"][0]["text"])
    show("logs", "dispatcher", "-n", "3")
    show("ps")
    before = agent_pids()

    say("Kill the manager. The keeper still holds the agents.")
    send("KILL", pid_of("manager"))
    show("ps", code=4)
    say("A new manager adopts them: the same pids.")
    show("up")
    show("ps")
    say("Kill the keeper. Its standby starts another, which carries on: the same pids again.")
    send("KILL", pid_of("keeper"))
    until(lambda: pid_of("keeper", "standbyPid") > 0)
    show("ps")
    if agent_pids() != before:
        sys.exit("the pids changed")

    say("Kill both at once: the agents are lost. Each is retired, but worker-2's cleanup fails.")
    print("$ touch worker-2.locked", flush=True)
    Path("worker-2.locked").touch()
    keeper, standby = pid_of("keeper"), pid_of("keeper", "standbyPid")
    send("STOP", standby)
    send("KILL", keeper, standby)
    until(lambda: reconciliation() == "retry-wait")
    show("status", "--components")
    say("Its name stays taken, and the dispatcher waits, until a retry finishes that retirement.")
    print("$ rm worker-2.locked", flush=True)
    Path("worker-2.locked").unlink()
    until(lambda: reconciliation() == "recovered" and all(agent_pids()))
    show("status", "--components")
    show("ps")


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="cotal-demo-") as scratch:
        os.chdir(shutil.copytree(EXAMPLE, f"{scratch}/fleet"))
        os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        os.environ["COTAL_HOME"] = f"{scratch}/home"
        try:
            tour()
        except KeyboardInterrupt:
            sys.exit(130)
        finally:
            say("Clean up.")
            show("down", "--with-agents")


if __name__ == "__main__":
    main()
