"""The addresses of the console's pages, which `cotal web` serves and notices link to."""

import re

_ADDRESS = re.compile(
    r"(?P<scheme>https?)://(?P<host>[a-z0-9_.-]{1,253}|\[[0-9a-f:]{2,39}\])(?::(?P<port>[0-9]{1,5}))?/?"
)
_USUAL_PORTS = {"http": 80, "https": 443}


def check_address(url: str) -> str:
    """Return a console's address as browsers write its origin. No error quotes it, or its token."""
    found = _ADDRESS.fullmatch(url.lower())
    if found is None or not 0 < int(found["port"] or 1) < 2**16:
        raise ValueError(
            "the console's address must be like https://HOST or https://HOST:PORT, "
            "with no path and no token"
        )
    usual = _USUAL_PORTS[found["scheme"]]
    port = int(found["port"] or usual)
    return f"{found['scheme']}://{found['host']}" + ("" if port == usual else f":{port}")


def agent_page(name: str) -> str:
    return f"/agents/{name}"


def lane_page(name: str) -> str:
    return f"/lanes/{name}"
