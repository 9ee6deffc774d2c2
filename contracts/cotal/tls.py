"""Whom a client trusts to be the broker."""

import ssl


def tls_for(url: str, authority: str | None) -> ssl.SSLContext | None:
    """`authority` is in PEM. Without one, the system's are trusted."""
    return ssl.create_default_context(cadata=authority) if url.startswith("tls://") else None
