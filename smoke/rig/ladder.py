"""What every row of the crash ladder shares: its agents, its kill, and the checks afterwards.

A row kills a process at one step. docs/testing.md lists the promises that must hold after that.
"""

import contextlib
import io
import json
import signal
import sys
from pathlib import Path
from unittest import mock

import nats
import pytest

from cotal.creds import Creds
from cotal_cli.main import main as cotal_main
from smoke.rig.outcomes import NotMeasured
from smoke.rig.processes import alive, until
from smoke.rig.site import CLEANUP

# It notes its uid, says so if another copy holds its name, and has a child outside its session.
SUBJECT = (
    "exec 9>>$COTAL_NAME.lock; flock -n 9 || touch two-copies; "
    "setsid sleep 3600 & echo $COTAL_LIFECYCLE_UID >> $COTAL_NAME.uids; wait"
)
COUNTER = "n=0; while :; do n=$((n+1)); echo $n; sleep 0.05; done"


class Row:
    def __init__(self, site):
        self.site = site
        self._armed = site.folder / "armed"
        self._credentials = {}
        self._connections = []
        self.bystander = None

    def cotal(self, command, *arguments, code=0):
        """Run `cotal --json` in this process, which is cheap enough to poll with."""
        argv = ["cotal", command, "--json", "--home", str(self.site.home.root), *arguments]
        printed = io.StringIO()
        with (
            mock.patch.object(sys, "argv", argv),
            contextlib.redirect_stdout(printed),
            pytest.raises(SystemExit) as exited,
        ):
            cotal_main()
        assert code in (None, exited.value.code or 0), printed.getvalue()
        return json.loads(printed.getvalue())

    def wired(self, step, when, victim="manager"):
        tripwire = Path(__file__).with_name("tripwire.py")
        return [sys.executable, "-P", str(tripwire), step, when, victim, str(self._armed)]

    def start(self, command=None):
        self.site.start(command=command)
        if self.bystander is None:
            self.bystander = self.cotal("spawn", "bystander", "--", "sh", "-c", COUNTER)

    def launch(self):
        return self.site.launch(["sh", "-c", SUBJECT], cleanup=CLEANUP)

    def spawn(self, name="subject"):
        folder = str(self.site.folder)
        agent = self.cotal(
            "spawn", name, "--cwd", folder, "--cleanup", CLEANUP, "--", "sh", "-c", SUBJECT
        )
        until(lambda: agent["lifecycleUid"] in self._uids(name))
        self._connections.append((agent["lifecycleUid"], self.site.connect(self.site.creds(agent))))
        self.collect_credentials()
        return agent

    def arm(self):
        self._armed.touch()

    def await_kill(self, victim="manager"):
        try:
            until(lambda: not self._armed.exists())
        except AssertionError:
            raise NotMeasured("the manager never reached the step") from None
        if victim == "manager":
            assert self.site.manager.wait(30) == -signal.SIGKILL
        self.collect_credentials()

    def collect_credentials(self):
        """Copy each credential, as an agent could. A copy must stop working with its lifecycle."""
        for path in self.site.home.creds.glob("*.creds"):
            with contextlib.suppress(FileNotFoundError):
                self._credentials[path.stem] = Creds.parse(path.read_text()).render()

    def check_outage(self):
        """Check that with no manager the agents live on, and `ps` says that it is partial."""
        listing = self.cotal("ps", code=4)
        pids = {agent["name"]: agent.get("pid") for agent in listing["agents"]}
        assert (listing["complete"], pids["bystander"]) == (False, self.bystander["pid"])

    def converge(self, **states):
        """Wait for these states, using only commands that read. None means no such name."""
        wanted = {"bystander": "running"} | {name: state for name, state in states.items() if state}

        def converged():
            status = self.cotal("status", code=None).get("staticReconciliation", {})
            listing = self.cotal("ps", "--all", code=None)
            found = {agent["name"]: agent["state"] for agent in listing.get("agents", ())}
            quiet = status.get("state") in ("idle", "recovered") and listing.get("complete")
            return quiet and found == wanted and listing["agents"]

        return {agent["name"]: agent for agent in until(converged, f"the fleet is {wanted}")}

    def check_fleet(self, *, keeper_survived=True, **states):
        agents = self.converge(**states)
        if keeper_survived:
            self._check_bystander(agents["bystander"])
        self._check_one_copy_and_no_leak(agents)
        until(lambda: self.site.call("journal-verify")["parity"], "the history has parity")

    def check_promises(self, *, keeper_survived=True, **states):
        self.check_fleet(keeper_survived=keeper_survived, **states)
        for name in states:
            # The name is usable again: whatever state it was in, it runs, stops and runs anew.
            first = self.spawn(name)
            self.cotal("stop", name)
            assert self.spawn(name)["lifecycleUid"] != first["lifecycleUid"]
        self._check_one_copy_and_no_leak(self.converge(**dict.fromkeys(states, "running")))
        self._check_stop()

    def _check_bystander(self, agent):
        assert (agent["pid"], agent["restarts"]) == (self.bystander["pid"], 0)
        assert self.site.accepts(self.site.creds(agent))
        numbers = self.cotal("logs", "bystander", "-n", "100000")["logs"][0]["text"].split()
        assert numbers == [str(n) for n in range(1, len(numbers) + 1)]

    def _check_one_copy_and_no_leak(self, agents):
        site = self.site
        live = {agent["lifecycleUid"] for agent in agents.values() if agent["state"] == "running"}
        assert not site.flag("two-copies").exists()
        assert site.running_uids() == live
        assert {path.name for path in site.home.creds.iterdir()} == {f"{uid}.creds" for uid in live}
        seats = self.cotal("status", "--components")["components"][2]["facts"][0]
        assert seats == f"seats={len(live)} running={len(live)}"
        for uid, creds in self._credentials.items():
            assert uid in live or not site.accepts(creds)
        until(lambda: all(uid in live or nats.is_closed for uid, nats in self._connections))
        for name in agents:
            assert self._uids(name) - live <= set(site.cleanups(name))

    def _check_stop(self):
        running, operator = self.site.running_uids(), self.site.connect()
        self.site.manager.terminate()
        assert self.site.manager.wait(30) == 0
        with pytest.raises(nats.errors.NoRespondersError):
            self.site.run(operator.request("$SRV.PING", timeout=10))
        assert self.site.running_uids() == running
        assert alive(self.site.pid("keeper"))

    def _uids(self, name):
        path = self.site.folder / f"{name}.uids"
        return set(path.read_text().split()) if path.exists() else set()
