"""A boot at which the manager has no broker."""

from smoke.vm.guest import eventually
from smoke.vm.installation import Installation

DEFAULT_START_TIMEOUT_S = 90


def test_a_manager_outwaits_systemds_usual_patience_for_its_broker_and_holds_up_no_boot(guest):
    fleet = Installation(guest, "system").install()
    fleet.systemctl("disable cotal-broker")
    guest.reboot()
    eventually(lambda: guest.run("sleep 1; systemctl is-active multi-user.target").returncode == 0)
    waiting = eventually(lambda: int(fleet.show("manager", "MainPID")))
    age = f"sleep 2; ps -o etimes= -p {waiting}"
    eventually(lambda: int(guest.sh(age)) > DEFAULT_START_TIMEOUT_S + 10)
    assert fleet.show("manager", "ActiveState") == "activating"
    fleet.systemctl("start cotal-broker")
    assert fleet.await_serving().components()["manager"]["pid"] == waiting
