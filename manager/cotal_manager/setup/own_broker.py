"""What is checked before a home starts its own broker. None of it changes anything."""

from cotal import files
from cotal.errors import Code, CotalError
from cotal.home import Home, Identity
from cotal_manager.bus import UnfitServer
from cotal_manager.settings import Settings
from cotal_manager.trust import broker, server_program
from cotal_manager.trust.links import check_version

USUAL_PORT = 4222
DEBIANS_SERVER = (
    f"Debian's nats-server package starts a server of its own on port {USUAL_PORT}: "
    "turn that off with `sudo systemctl disable --now nats-server`"
)


def choose_program(home: Home, identity: Identity | None, settings: Settings) -> str:
    """Return the nats-server to run: the setting, else the home's last, else the machine's."""
    program = broker.find_server(settings.nats_server or server_program.remembered(home))
    version = server_program.check(home, program)
    try:
        check_version(identity.broker.replicas if identity else 1, str(version))
    except UnfitServer as error:
        what = f"{program} cannot be a node of a cluster: {error}"
        raise server_program.too_old(what, (2, 10)) from None
    return program


def check_ports(
    home: Home, identity: Identity | None, wanted: int | None = None, listen: str | None = None
) -> None:
    """Raise if the broker cannot listen. `wanted` and `listen` override the home's own."""
    remembered = identity.port if identity else None
    moves = remembered and wanted not in (None, remembered)
    route_port = identity.broker.route_port if identity else None
    if moves and route_port is not None:
        raise CotalError(
            Code.INVALID_INPUT,
            f"this node has port {remembered} from its invitation, and the others dial that",
            "leave `broker_port` out",
        )
    if moves and files.lock_holder(home.lock("keeper")) is not None:
        return  # `take_home.record_identity` refuses the change, even to a free port.
    if files.lock_holder(home.lock("broker")) is not None:
        return
    address = listen or (identity.broker.listen if identity else "127.0.0.1")
    _check_port(wanted or remembered or 0, address, of_node=route_port is not None)
    if route_port is not None:
        _check_port(route_port, address, of_node=True)


def _check_port(port: int, address: str, *, of_node: bool) -> None:
    try:
        broker.check_port(port, address)
    except CotalError as error:
        remedy = error.remedy
        if of_node:
            remedy = (
                "make that address free on this machine, or found the cluster anew with "
                "`manager cluster NAME=HOST:PORT:ROUTE_PORT...`"
            )
        if port == USUAL_PORT:
            remedy = f"{DEBIANS_SERVER}; otherwise {remedy}"
        raise CotalError(error.code, error.message, remedy) from None
