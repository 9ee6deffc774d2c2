"""Ids for runs and tasks."""

import secrets
from datetime import datetime

_DIGITS = "0123456789abcdefghjkmnpqrstvwxyz"


def new_id(kind: str, now: datetime) -> str:
    """Return an id that sorts by time. A duplicate loses the CAS that creates its row."""
    number = round(now.timestamp() * 1000) << 17 | secrets.randbits(17)
    return f"{kind}-" + "".join(_DIGITS[number >> shift & 31] for shift in range(55, -5, -5))
