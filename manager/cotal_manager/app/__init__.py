"""The `manager` program. `commands.py` is its command line.

`start.py` takes the home and starts the `first_parts.py`, and `daemon.py` then runs until the stop.
`parts.py` builds the core, `features.py` lists the features, and `wiring.py` connects the two.
"""
