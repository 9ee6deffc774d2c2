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
"""Relative to the broker's folder."""

_MAX_PEM_BYTES = 256 * 1024


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check(settings: Settings, stored: Identity | None) -> None:
    """It changes nothing."""
    given = [
        n for n in ("advertise", "tls", "tls_cert", "tls_key", "tls_ca") if getattr(settings, n)
    ]
    if settings.listen is None:
        if given:
            raise _invalid(f"`{given[0]}` needs `listen`", "give them together")
        return
    if settings.join or (stored is not None and stored.broker.server != f"cotal-{stored.instance}"):
        raise _invalid("a joined home has its addresses from its invitation", "leave `listen` out")
    if bool(settings.tls_cert) != bool(settings.tls_key) or (
        settings.tls_cert and settings.tls == "off"
    ):
        raise _invalid(
            "`tls_cert` and `tls_key` go together, and not with `tls` off", "correct that"
        )
    try:
        if settings.tls_cert:
            server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            server.load_cert_chain(settings.tls_cert, settings.tls_key, password="")
        if settings.tls_ca:
            ssl.create_default_context(cafile=settings.tls_ca)
    except OSError as error:
        why = (
            "they are not a PEM certificate and its key"
            if isinstance(error, ssl.SSLError)
            else error.strerror
        )
        raise _invalid(
            f"cannot use the TLS files: {why}", "check `tls_cert`, `tls_key` and `tls_ca`"
        ) from None


def network_of(settings: Settings, identity: Identity) -> Network | None:
    """Without `listen`, as it was last time."""
    if (listen := settings.listen) is None:
        was = identity.network
        if was is None or was.server != f"cotal-{identity.instance}":
            return was
        return replace(was, urls=[f"{was.urls[0].rpartition(':')[0]}:{identity.port}"])
    secure = (
        settings.tls == "on"
        or settings.tls_cert
        or (settings.tls != "off" and not is_loopback(listen))
    )
    if listen == "127.0.0.1" and not secure and settings.advertise is None:
        return None
    host = settings.advertise or (socket.gethostname() if listen in ("0.0.0.0", "::") else listen)
    name, url = (
        f"cotal-{identity.instance}",
        f"{'tls' if secure else 'nats'}://{address_of(host, identity.port)}",
    )
    network = Network([url], [name], server=name, listen=listen)
    if settings.tls_cert and settings.tls_key:
        return replace(
            network,
            certificate=os.path.abspath(settings.tls_cert),
            key=os.path.abspath(settings.tls_key),
        )
    return replace(network, certificate=OWN_CERTIFICATE, key=OWN_KEY) if secure else network


def provide_certificates(home: Home, settings: Settings, network: Network | None) -> None:
    if settings.listen is None:
        return
    if network is None or network.certificate != OWN_CERTIFICATE:
        if settings.tls_ca is None:
            files.remove(home.authority)
        else:
            files.replace(
                home.authority,
                read_text(Path(settings.tls_ca), _MAX_PEM_BYTES).encode(),
                durable=True,
            )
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
