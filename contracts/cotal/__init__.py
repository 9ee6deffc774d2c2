"""What the programs of a fleet agree on, and the client that speaks it (`cotal.client`).

This module imports nothing: the keeper loads it, and the keeper uses the standard library alone.
"""

__version__ = "0.1.0"
