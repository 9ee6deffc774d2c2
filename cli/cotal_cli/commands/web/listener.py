"""Where the console listens, and the rule that nothing beyond loopback travels unencrypted."""

import errno
import ipaddress
import socket
import ssl
from pathlib import Path
from typing import NamedTuple, NoReturn
from urllib.parse import urlsplit

from cotal.console import check_address
from cotal.errors import Code, CotalError
from cotal.text import quoted
from cotal_cli.invocation import invalid_flag

LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")

_ENCRYPT = "give --tls-cert and --tls-key, or --behind-proxy if a proxy or a VPN encrypts it"


class Place(NamedTuple):
    """The command's options, as they were given."""

    listen: str
    port: int
    url: str | None
    tls_cert: Path | None
    tls_key: Path | None
    behind_proxy: bool


class Listener(NamedTuple):
    socket: socket.socket
    tls: ssl.SSLContext | None
    origin: str
    """This is the address that browsers use, such as `https://fleet.example.com`."""


def open_at(place: Place) -> Listener:
    address = _address(place.listen)
    if not 0 <= place.port < 2**16:
        raise invalid_flag("--port", "it must be between 0 and 65535")
    try:
        public = place.url and check_address(place.url)
    except ValueError as error:
        raise invalid_flag("--url", str(error)) from None
    tls = _tls(place)
    if not (address.is_loopback or tls or place.behind_proxy):
        what = f"{address} is beyond loopback, where anyone on the network could read the login"
        raise CotalError(Code.INVALID_INPUT, what, _ENCRYPT)
    if public and public.startswith("http:"):
        if tls is not None:
            raise invalid_flag("--url", "with --tls-cert, it must begin with https://")
        if urlsplit(public).hostname not in LOOPBACK_NAMES and not place.behind_proxy:
            what = f"{public} is beyond loopback, and is not HTTPS"
            raise CotalError(Code.INVALID_INPUT, what, _ENCRYPT)
    if address.is_unspecified and not public:
        what = f"{address} is no address that a browser could use"
        raise CotalError(Code.INVALID_INPUT, what, "give that address with --url")
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    try:
        bound = socket.create_server((str(address), place.port), family=family)
    except OSError as error:
        flag = "--listen" if error.errno == errno.EADDRNOTAVAIL else "--port"
        why = str(error.strerror).partition(" (")[0]
        what = f"cannot listen on port {place.port} of {address}: {why}"
        raise CotalError(Code.FAILED, what, f"choose another {flag}") from None
    host = f"[{address}]" if address.version == 6 else address
    own = f"{'https' if tls else 'http'}://{host}:{bound.getsockname()[1]}"
    return Listener(bound, tls, public or check_address(own))


def _address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    try:
        return ipaddress.ip_address("127.0.0.1" if text == "localhost" else text)
    except ValueError:
        why = f"{quoted(text)} is not an IP address; a name goes in --url, and a port in --port"
        raise invalid_flag("--listen", why) from None


def _tls(place: Place) -> ssl.SSLContext | None:
    if place.tls_cert is None:
        if place.tls_key is not None:
            raise invalid_flag("--tls-key", "it needs --tls-cert")
        return None
    for path in filter(None, (place.tls_cert, place.tls_key)):
        path.open().close()  # Unlike OpenSSL's, this error names the file.
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(place.tls_cert, place.tls_key, password=_refuse_a_password)
    except ssl.SSLError:
        why = "give a certificate and its own key, both in PEM; --tls-key names the key's file"
        raise invalid_flag("--tls-cert", why) from None
    return context


def _refuse_a_password() -> NoReturn:
    raise invalid_flag("--tls-key", "the key has a password; `openssl pkey` can remove it")
