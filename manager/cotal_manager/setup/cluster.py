"""Invitations for a new fleet whose first hosts each run one server of a cluster."""

import re
from dataclasses import dataclass

from cotal.errors import Code, CotalError
from cotal.home import Network
from cotal.text import ALIAS_PATTERN, quoted
from cotal_manager.setup.exposure import OWN_CERTIFICATE, OWN_KEY, is_loopback
from cotal_manager.setup.invitation import InvitationWithKeys
from cotal_manager.setup.own_broker import USUAL_PORT
from cotal_manager.trust import tls
from cotal_manager.trust.broker import address_of
from cotal_manager.trust.keys import Keyring

_NODE = re.compile(
    rf"({ALIAS_PATTERN})=(?:\[([0-9a-fA-F:]{{2,45}})\]|([A-Za-z0-9.-]{{1,253}}))"
    r"(?::([0-9]{1,5}))?(?::([0-9]{1,5}))?"
)
_ROUTE_OFFSET = 2000


@dataclass(frozen=True)
class _Node:
    name: str
    host: str
    port: int
    route_port: int


def invitations(described: list[str], *, waive_tls: bool) -> list[InvitationWithKeys]:
    nodes = list(map(_parse, described))
    addresses = {(node.host, port) for node in nodes for port in (node.port, node.route_port)}
    if len(nodes) not in (3, 5):
        raise _invalid(f"a cluster has 3 or 5 nodes, not {len(nodes)}")
    if len({node.name for node in nodes}) < len(nodes) or len(addresses) < 2 * len(nodes):
        raise _invalid("a name or an address is given twice")
    local = all(is_loopback(node.host) for node in nodes)
    if not local and any(is_loopback(node.host) for node in nodes):
        raise _invalid("the other machines could not reach a node on loopback")
    authority = None if waive_tls or local else tls.new_authority()
    scheme = "tls" if authority else "nats"
    seeds = Keyring.new().seeds()
    found = []
    for node in nodes:
        others = [other for other in nodes if other is not node]
        pair = tls.new_server(authority, [node.host]) if authority else None
        network = Network(
            urls=[f"{scheme}://{address_of(n.host, n.port)}" for n in (node, *others)],
            servers=[f"cotal-{n.name}" for n in nodes],
            replicas=len(nodes),
            server=f"cotal-{node.name}",
            listen=node.host if local else "::" if ":" in node.host else "0.0.0.0",
            certificate=OWN_CERTIFICATE if pair else None,
            key=OWN_KEY if pair else None,
            route_port=node.route_port,
            routes=[address_of(other.host, other.route_port) for other in others],
        )
        invitation = InvitationWithKeys(
            host=node.name,
            network=network,
            seeds=seeds,
            authority=authority.certificate if authority else None,
            port=node.port,
            certificate=pair.certificate if pair else None,
            key=pair.key if pair else None,
        )
        found.append(invitation)
    return found


def _parse(text: str) -> _Node:
    if (match := _NODE.fullmatch(text)) is not None:
        port = int(match[4] or USUAL_PORT)
        node = _Node(match[1], match[2] or match[3], port, int(match[5] or port + _ROUTE_OFFSET))
        if all(0 < number < 65536 for number in (node.port, node.route_port)):
            return node
    raise _invalid(f"{quoted(text)} is not NAME=HOST[:PORT[:ROUTE_PORT]]")


def _invalid(what: str) -> CotalError:
    return CotalError(Code.INVALID_INPUT, what, "see `manager cluster --help`")
