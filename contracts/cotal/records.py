"""What the client's records are built with: `dataclasses`, or on the light path its stand-in."""

from typing import TYPE_CHECKING

from cotal import light

__all__ = ["dataclass", "field"]

if TYPE_CHECKING or not light.is_chosen():
    from dataclasses import dataclass, field
else:
    from cotal.light.records import dataclass, field
