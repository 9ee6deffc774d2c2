"""Decide which certificates a client accepts from the broker."""

import logging
import ssl


def tls_for(url: str, authority: str | None) -> ssl.SSLContext | None:
    """Return a context for a `tls://` URL that trusts the PEM `authority`, or the system's CAs."""
    if not url.startswith("tls://"):
        return None
    logging.getLogger("asyncio").addFilter(_is_of_use)
    return ssl.create_default_context(cadata=authority)


def _is_of_use(record: logging.LogRecord) -> bool:
    """Drop the warning that asyncio logs whenever a connection upgraded by nats-py closes."""
    return "eof_received() has no effect when using ssl" not in str(record.msg)
