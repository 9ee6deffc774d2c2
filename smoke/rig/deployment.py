"""Servers that are set up as somebody else's would be."""

import os
import shlex
import subprocess

from cotal.creds import Creds
from cotal_manager.trust import jwts
from cotal_manager.trust.broker import find_server
from cotal_manager.trust.keys import Key, KeyKind, Keyring
from smoke.rig import hosts
from smoke.rig.processes import until
from smoke.rig.site import BIN

FIT = "TRUST\njetstream { store_dir: js }"


def deployment(site, configuration=FIT, strict=False):
    """Start an operator-mode server, and return the command that writes a.join from its keys.

    In the configuration, TRUST stands for the operator and the resolver.
    """
    keys, (port,) = Keyring.new(), hosts.free_ports(1)
    signers = {"operator": Key(KeyKind.OPERATOR), "system": Key(KeyKind.ACCOUNT)}

    def amended(jwt, issuer, **more):
        stated = Creds(jwt, "").claims()
        return issuer.sign(stated | {"nats": stated["nats"] | more})

    operator = amended(
        jwts.operator_jwt(keys),
        keys.operator,
        signing_keys=[signers["operator"].public],
        strict_signing_key_usage=strict,
    )
    system = amended(
        jwts.system_jwt(keys), signers["operator"], signing_keys=[signers["system"].public]
    )
    trust = f"""
        operator: "{operator}"
        system_account: {keys.system.public}
        resolver {{ type: full, dir: accounts }}
        resolver_preload {{ {keys.system.public}: "{system}" }}
    """
    text = f"server_name: theirs\nlisten: 127.0.0.1:{port}\n"
    (site.folder / "theirs.conf").write_text(text + configuration.replace("TRUST", trust))
    subprocess.Popen(
        [find_server(os.environ.get("COTAL_NATS_SERVER")), "-c", "theirs.conf"],
        cwd=site.folder,
        stderr=subprocess.DEVNULL,
    )
    until(lambda: hosts.free_ports(1) != [port])
    identities = {"operator-identity": keys.operator, "system-identity": keys.system}
    for name, key in (signers | identities).items():
        (site.folder / f"{name}.nk").write_text(key.seed + "\n")
    return [
        BIN / "manager", "external", "a", "--url", f"nats://127.0.0.1:{port}", "--out", "a.join",
        "--operator-key", "operator.nk", "--system-key", "system.nk",
        "--system-account", keys.system.public,
    ]  # fmt: skip


def limit_messages(site, max_payload):
    """Have the site run the real server, with `max_payload` edited before each start."""
    real = shlex.quote(find_server(os.environ.get("COTAL_NATS_SERVER")))
    edit = f"s/^max_payload:.*/max_payload: {max_payload}/"
    program = site.folder / "server"
    program.write_text(f'#!/bin/sh\n[ "$1" != -c ] || sed -i "{edit}" "$2"\nexec {real} "$@"\n')
    program.chmod(0o755)
    site.configure(nats_server=program)
    return site
