"""Fleets of several homes: joined to one broker, or each with a node of a cluster."""

import json
import os
import socket
import subprocess
from pathlib import Path

from cotal.access import authority_of
from cotal.errors import CotalError
from cotal_manager.lifecycle.hosts import rank
from cotal_manager.setup.invitation import InvitationWithKeys
from cotal_manager.trust import jwts
from cotal_manager.trust.keys import Key, KeyKind, Keyring
from smoke.rig.outcomes import NotMeasured
from smoke.rig.processes import until
from smoke.rig.site import BIN

ROOT = Path(__file__).parents[2]
LEASE = "2s"


def invite(founder, site, lease=LEASE):
    return _configure_join(site, founder.call("invite", name=site.home.root.name)["text"], lease)


def invite_with_keys(founder, site, lease=LEASE):
    """Give a site the only kind of invitation that the first release can read."""
    identity = founder.home.identity()
    invitation = InvitationWithKeys(
        host=site.home.root.name,
        network=identity.broker.for_others(),
        authority=authority_of(founder.home),
        seeds=founder.home.seeds_file.read_text(),
    )
    return _configure_join(site, invitation.render(), lease)


def _configure_join(site, text, lease):
    (path := site.folder / f"{site.home.root.name}.join").write_text(text)
    site.configure(join=path, lease=lease)
    return site


def fleet_of(sites, *names, lease=LEASE):
    """Start one host for each name, in a home of that name. The first runs the broker."""
    founder = sites(names[0])
    founder.configure(host_name=names[0], lease=lease)
    founder.start()
    joined = [invite(founder, sites(name), lease) for name in names[1:]]
    return [founder, *start_together(joined)]


def start_together(hosts):
    for site in hosts:
        site.launch_manager()
    for site in hosts:
        site.await_manager()
    return hosts


def steward_of(alias, *hosts):
    return max(hosts, key=lambda site: rank(alias, site.home.identity().instance))


def debian_server(suite):
    """Return the path of a Debian suite's server: bookworm is 2.9, trixie 2.10, sid the newest."""
    path = ROOT / f".cache/nats-server-{suite}/usr/sbin/nats-server"
    if not path.exists():
        raise NotMeasured(f"there is no nats-server of {suite}; `make tools` fetches it on Debian")
    return str(path)


def replicating_server():
    path = os.environ.get("COTAL_NATS_SERVER")
    if path and os.path.exists(path) and " v2.9." not in subprocess.getoutput(f"'{path}' -v"):
        return path
    return debian_server("trixie")


def free_ports(count):
    """Find free ports below the ephemeral range. The pid keeps parallel tests' ports apart."""
    found, port = [], 3000 + os.getpid() % 300 * 20
    while len(found) < count:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port := port + 1)):
                found.append(port)
    return found


def cluster_homes(sites, server):
    hosts, ports = [sites(name) for name in "abc"], iter(free_ports(6))
    nodes = [f"{name}=127.0.0.1:{next(ports)}:{next(ports)}" for name in "abc"]
    argv = [BIN / "manager", "cluster", *nodes, "--out", hosts[0].folder]
    subprocess.run(argv, check=True, stdout=subprocess.DEVNULL)
    for site in hosts:
        site.configure(join=site.folder / f"{site.home.root.name}.join", nats_server=server)
    return hosts


def cluster(sites, server=None, **settings):
    hosts = cluster_homes(sites, server or replicating_server())
    for site in hosts:
        site.configure(**settings)
    start_together(hosts)
    for site in hosts:  # Each has dialled whichever node was up first. It now gets its own.
        site.run(site.client.close())
    until(lambda: all(site.call("status").get("hostCount") == 3 for site in hosts))
    return hosts


def stream_leader(hosts):
    reply = hosts[0].run(
        hosts[0].connect().request("$JS.API.STREAM.INFO.KV_cotal_default", timeout=10)
    )
    leader = json.loads(reply.data)["cluster"]["leader"]
    return next(site for site in hosts if leader == f"cotal-{site.home.root.name}")


def cluster_leader(hosts):
    """Return the host whose server leads JetStream as a whole. It need not lead the store."""
    keys = Keyring.open(hosts[0].home)
    creds = jwts.user_creds(keys.system, Key(KeyKind.USER), "test", 60, [">"], [">"])
    system = hosts[0].connect(creds.render())
    report = system.request("$SYS.REQ.SERVER.PING.JSZ", b'{"leader_only":true}', timeout=10)
    leader = json.loads(hosts[0].run(report).data)["server"]["name"]
    return next(site for site in hosts if leader == f"cotal-{site.home.root.name}")


def by_role(hosts):
    """Return the store's leader, a host that leads nothing, and the rest.

    While either leader is replaced, reads of the store fail.
    """
    first, leader = stream_leader(hosts), cluster_leader(hosts)
    return first, *sorted((site for site in hosts if site is not first), key=lambda s: s is leader)


def copies(hosts, name):
    """Return the pids of the agent `name`, for each host on which it runs."""
    return {site.home.root.name: pids for site in hosts if (pids := site.agent_pids(name))}


def state_of(site, host):
    try:
        return next(
            found["state"] for found in site.call("hosts")["hosts"] if found["name"] == host
        )
    except CotalError:
        return None
