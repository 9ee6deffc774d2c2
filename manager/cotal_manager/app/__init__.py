"""The `manager` program. `commands.py` is its command line, and `daemon.py` starts and stops it.

`parts.py` builds the core, `features.py` lists the features, and `wiring.py` connects the two.
"""
