"""A home in the guest that runs under systemd, set up as the manual says."""

import json

from smoke.vm.guest import PATIENCE_S, eventually

UNITS = "cotal-broker cotal-keeper cotal-manager"

_ALARMS = ("has lost data", "damaged seat", "is damaged", "cannot renew a credential", "Traceback")


class Installation:
    def __init__(self, guest, scope):
        """`scope` is `system` or `user`."""
        self.guest, self.is_user = guest, scope == "user"
        self.account = "ada" if self.is_user else "cotal"
        self.home = "/home/ada/.local/state/cotal" if self.is_user else "/var/lib/cotal"

    def install(self):
        """Write the units, and run the commands that `cotal service install` prints."""
        flags = "--user" if self.is_user else "--run-as cotal"
        owner = self.account if self.is_user else "root"
        written = self.guest.sh(f"cotal service install --json --home {self.home} {flags}", owner)
        answer = json.loads(written)
        self.guest.write(answer["environmentFile"], "LANG=C.UTF-8\n", owner)
        # Under emulation the keeper's start takes half of systemd's 90 s, and more on a busy host.
        units = "/home/ada/.config/systemd/user" if self.is_user else "/etc/systemd/system"
        patience = f"[Service]\nTimeoutStartSec={PATIENCE_S}\n"
        self.guest.write(f"{units}/cotal-keeper.service.d/emulation.conf", patience, owner)
        for step in answer["next"]:
            if step.startswith("loginctl"):  # The guest has no polkit to let a user do that.
                self.guest.sh(f"{step}; systemctl start user@$(id -u {self.account})")
            else:
                self.guest.sh(step.removeprefix("sudo "), owner)
        return self.await_serving()

    def run(self, script):
        return self.guest.run(f"export COTAL_HOME={self.home}; {script}", self.account)

    def sh(self, script):
        return self.guest.sh(f"export COTAL_HOME={self.home}; {script}", self.account)

    def json(self, command):
        return json.loads(self.sh(f"cotal {command} --json"))

    def systemctl(self, arguments):
        if self.is_user:
            return self.sh(f"systemctl --user {arguments}")
        return self.guest.sh(f"systemctl {arguments}")

    def show(self, component, name):
        return self.systemctl(f"show --value --property {name} cotal-{component}")

    def journal(self):
        """Return what the three processes have logged since the guest booted."""
        tags = " ".join(f"--identifier {unit}" for unit in UNITS.split())
        return self.guest.sh(f"journalctl --boot --output cat {tags}")

    def await_serving(self):
        # This costs the guest's one core much less than asking with `cotal`.
        eventually(self._systemctl_says_active, "the manager's unit is active")
        eventually(lambda: self.run("cotal status --components").returncode == 0, "all serve")
        return self

    def _systemctl_says_active(self):
        scope = "--user" if self.is_user else ""
        return self.run(f"sleep 1; systemctl {scope} is-active cotal-manager").returncode == 0

    def components(self):
        """Return the rows of `cotal status --components`, by name, whether or not all serve."""
        rows = json.loads(self.run("cotal status --components --json").stdout)["components"]
        return {row["name"]: row for row in rows}

    def agents(self):
        return {agent["name"]: agent for agent in self.json("ps --all")["agents"]}

    def check_no_alarm(self):
        """Assert that neither status nor the logs of this boot speak of lost data or damage."""
        status = self.json("status")
        assert not status.keys() & {"storeLoss", "problems", "warnings"}, status
        assert status["staticReconciliation"]["failures"] == [], status
        said = self.sh("cotal status --components") + self.journal()
        assert [words for words in _ALARMS if words in said] == [], said
