"""The addresses in a spec: the sockets that the keeper listens on, and the URLs of probes."""

import re
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

from cotal.text import quoted

MAX_PORT = 65535
MAX_SOCKET_PATH_BYTES = 107
PORT_VARIABLE = re.compile(r"\$PORT\b|\$\{PORT\}")


class Endpoint(NamedTuple):
    host: str
    """This is always an IP address, because the keeper must not wait for a name's lookup."""
    port: int


class HttpTarget(NamedTuple):
    endpoint: Endpoint
    name: str
    """This is the host as the URL has it."""
    path: str


def is_path(address: str) -> bool:
    return "/" in address


def check_socket(address: str) -> str:
    if not is_path(address):
        endpoint_of(address)
    elif not address.startswith("/"):
        raise ValueError(f"{quoted(address)} is neither HOST:PORT nor an absolute path")
    elif len(address.encode()) > MAX_SOCKET_PATH_BYTES:
        limit = f"Linux allows a socket's path {MAX_SOCKET_PATH_BYTES} bytes"
        raise ValueError(f"{quoted(address)} is too long: {limit}")
    return address


def canonical(address: str) -> str:
    """Return the one spelling by which the keeper knows a socket."""
    if is_path(address):
        return address
    host, port = endpoint_of(address)
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def overlap(one: str, other: str) -> bool:
    """True if one agent cannot listen on both."""
    if is_path(one) or is_path(other):
        return one == other
    (host, port), (other_host, other_port) = endpoint_of(one), endpoint_of(other)
    ips = ip_address(host), ip_address(other_host)
    covers = host == other_host or any(ip.is_unspecified for ip in ips)
    return port == other_port and ips[0].version == ips[1].version and covers


def endpoint_of(address: str) -> Endpoint:
    """Parse `HOST:PORT`."""
    found = re.fullmatch(r"(?:\[(.+)\]|([^:]+)):([0-9]{1,5})", address)
    if found is None or not 1 <= int(found[3]) <= MAX_PORT:
        examples = "such as 127.0.0.1:8000, 0.0.0.0:80, [::]:80 or ./web.sock"
        raise ValueError(f"{quoted(address)} is neither HOST:PORT nor a path, {examples}")
    return Endpoint(_ip_of(found[1] or found[2]), int(found[3]))


def http_target(url: str, port: int | None) -> HttpTarget:
    """Parse a probe's URL. `$PORT` stands for `port`, and a bare path is on that port."""
    if url.startswith("/"):
        url = f"http://127.0.0.1:$PORT{url}"
    if port is None and PORT_VARIABLE.search(url):
        raise ValueError("an http probe with $PORT, or with only a path, needs `port`")
    if not re.fullmatch(r"[!-~]+", url):
        raise ValueError("an http probe's URL must be ASCII, with no spaces: write %20 for one")
    parts = urlsplit(PORT_VARIABLE.sub(str(port), url))
    if parts.scheme != "http" or parts.hostname is None or parts.username is not None:
        raise ValueError(
            "an http probe takes a URL such as http://127.0.0.1:8000/health; "
            "for https or a password, use a `command` probe with curl"
        )
    name = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return HttpTarget(Endpoint(_ip_of(parts.hostname), parts.port or 80), name, path)


def _ip_of(host: str) -> str:
    try:
        return "127.0.0.1" if host == "localhost" else str(ip_address(host))
    except ValueError:
        raise ValueError(f"{quoted(host)} is neither an IP address nor localhost") from None
