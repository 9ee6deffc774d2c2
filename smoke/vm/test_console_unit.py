"""The manual's unit for the console, as it is printed there."""

import re

from smoke.rig.tools import ROOT
from smoke.vm import images
from smoke.vm.guest import eventually
from smoke.vm.installation import Installation

MANUAL = ROOT / "docs/console.md"

# It logs in and reads the list of agents, as a browser does through a proxy for that name.
VISIT = """\
import http.client, sys

def get(path, **headers):
    console = http.client.HTTPConnection("127.0.0.1", 8422, timeout=120)
    console.request("GET", path, headers={"Host": "fleet.example.com"} | headers)
    return console.getresponse()

login = get(f"/?token={sys.argv[1]}").headers
cookie, key = login["Set-Cookie"].partition(";")[0], login["Location"].partition("#key=")[2]
print(get("/parts/fleet", **{"Cookie": cookie, "Cotal-Key": key}).read().decode())
"""


def test_the_console_is_back_after_a_reboot_with_the_same_token_which_no_log_has(guest):
    fleet = Installation(guest, "user").install()
    fleet.sh("cotal spawn alpha -- sleep 1d")
    fleet.sh(f"mkdir -p .local/bin; ln -s {images.PREFIX}/bin/cotal .local/bin/")
    (unit,) = re.findall(r"```ini\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    guest.write(".config/systemd/user/cotal-web.service", unit, fleet.account)
    guest.write("visit.py", VISIT, fleet.account)
    fleet.systemctl("enable --now cotal-web")
    token = eventually(lambda: fleet.run("sleep 2; cat .cotal-token").stdout.strip(), "a token")

    def shows_the_agent():
        return "/agents/alpha" in fleet.run(f"sleep 5; python3 visit.py {token}").stdout

    eventually(shows_the_agent)
    guest.reboot()
    eventually(shows_the_agent)
    logged = guest.sh("journalctl --output cat _SYSTEMD_USER_UNIT=cotal-web.service")
    assert "fleet.example.com" in logged
    assert token not in logged
    assert "Traceback" not in logged
