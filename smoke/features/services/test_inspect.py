"""`inspect` shows the keys of a service."""

import re

from smoke.rig.fleets import apply
from smoke.rig.services import web


def test_inspect_describes_sockets_ports_http_probes_and_the_stop_scope(fleet, port):
    keys = "stopScope: main, ready: {http: /up}, liveness: {http: /alive}"
    apply(
        fleet,
        f"web: {{{web('v1')}, sockets: ['127.0.0.1:{port}'], {keys}}}\n"
        f"setup: {{command: 'true', oneShot: true, port: {port + 1}}}\n",
    )
    shown = "".join(fleet.cotal("inspect", name).stdout for name in ("web", "setup"))
    assert {
        f"sockets: 127.0.0.1:{port}",
        f"port: {port + 1}, plus one for each earlier replica",
        "ready when: GET /up succeeds, within 30s",
        "alive while: GET /alive succeeds; asked every 10s, ended at failure 3",
        "stop: SIGTERM to the main process, then 10s of grace",
        "stop: SIGTERM, then 10s of grace",
        "one-shot: ready once it has exited 0",
    } <= set(re.sub("  +", ": ", shown).splitlines())
