"""Letting a home's own broker listen beyond loopback."""

import ipaddress
import os
import socket
import ssl
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from cotal import files
from cotal.errors import Code, CotalError
from cotal.home import Home, Identity, Network
from cotal.text import read_text
from cotal_manager.settings import Settings
from cotal_manager.trust.broker import address_of

OWN_CERTIFICATE, OWN_KEY = "../keys/server.pem", "../keys/server.key"
"""The generated certificate and its key, relative to the broker's folder."""

_MAX_PEM_BYTES = 256 * 1024


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check(settings: Settings, stored: Identity | None) -> None:
    """Raise if the settings for listening and TLS cannot be used. This changes nothing."""
    if settings.listen is None:
        for name in ("advertise", "tls", "tls_cert", "tls_key", "tls_ca"):
            if getattr(settings, name):
                raise _invalid(f"`{name}` needs `listen`", "give them together")
        return
    if settings.join or (stored is not None and stored.broker.server != f"cotal-{stored.instance}"):
        raise _invalid("a joined home has its addresses from its invitation", "leave `listen` out")
    unpaired = bool(settings.tls_cert) != bool(settings.tls_key)
    if unpaired or (settings.tls_cert and settings.tls == "off"):
        what = "`tls_cert` and `tls_key` go together, and not with `tls` off"
        raise _invalid(what, "correct that")
    try:
        if settings.tls_cert:
            server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            server.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        if settings.tls_ca:
            ssl.create_default_context(cafile=settings.tls_ca)
    except OSError as error:
        malformed = isinstance(error, ssl.SSLError)
        why = "they are not a PEM certificate and its key" if malformed else error.strerror
        remedy = "check `tls_cert`, `tls_key` and `tls_ca`"
        raise _invalid(f"cannot use the TLS files: {why}", remedy) from None


def network_of(settings: Settings, identity: Identity) -> Network | None:
    """Return the broker's addresses, or None for plain loopback. No `listen` keeps the last."""
    if (listen := settings.listen) is None:
        was = identity.network
        if was is None or was.server != f"cotal-{identity.instance}":
            return was
        return replace(was, urls=[f"{was.urls[0].rpartition(':')[0]}:{identity.port}"])
    by_default = settings.tls != "off" and not is_loopback(listen)
    secure = settings.tls == "on" or settings.tls_cert or by_default
    if listen == "127.0.0.1" and not secure and settings.advertise is None:
        return None
    host = settings.advertise or (socket.gethostname() if listen in ("0.0.0.0", "::") else listen)
    name = f"cotal-{identity.instance}"
    url = f"{'tls' if secure else 'nats'}://{address_of(host, identity.port)}"
    network = Network([url], [name], server=name, listen=listen)
    if settings.tls_cert and settings.tls_key:
        certificate, key = os.path.abspath(settings.tls_cert), os.path.abspath(settings.tls_key)
        return replace(network, certificate=certificate, key=key)
    return replace(network, certificate=OWN_CERTIFICATE, key=OWN_KEY) if secure else network


def provide_certificates(home: Home, settings: Settings, network: Network | None) -> None:
    if settings.listen is None:
        return
    if network is None or network.certificate != OWN_CERTIFICATE:
        if settings.tls_ca is None:
            files.remove(home.authority)
        else:
            authority = read_text(Path(settings.tls_ca), _MAX_PEM_BYTES)
            files.replace(home.authority, authority.encode(), durable=True)
        return
    from cotal_manager.trust import tls  # Only such a home pays for importing the library.

    # The authority is kept, so that a new address needs no new trust on the other hosts.
    kept = home.keys / "ca.key"
    if not kept.exists():
        files.replace(kept, "".join(tls.new_authority()).encode(), durable=True)
    certificate, marker, key = kept.read_text().partition("-----BEGIN PRIVATE KEY")
    host = urlsplit(network.urls[0]).hostname or ""
    server = tls.new_server(tls.Pair(certificate, marker + key), [host])
    files.replace(home.authority, certificate.encode(), durable=True)
    files.replace(home.keys / "server.key", server.key.encode(), durable=True)
    files.replace(home.keys / "server.pem", server.certificate.encode(), durable=True)


def _invalid(what: str, remedy: str) -> CotalError:
    return CotalError(Code.INVALID_INPUT, what, remedy)
