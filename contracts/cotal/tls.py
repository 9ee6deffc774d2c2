"""Whom a client trusts to be the broker."""

import logging
import ssl


def tls_for(url: str, authority: str | None) -> ssl.SSLContext | None:
    """`authority` is in PEM. Without one, the system's are trusted."""
    if not url.startswith("tls://"):
        return None
    logging.getLogger("asyncio").addFilter(_is_of_use)
    return ssl.create_default_context(cadata=authority)


def _is_of_use(record: logging.LogRecord) -> bool:
    """The way that nats-py upgrades a connection makes asyncio warn whenever one is closed."""
    return "eof_received() has no effect when using ssl" not in str(record.msg)
