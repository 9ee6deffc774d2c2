"""Connectors: how to start each coding tool, hear from it and type into it.

Each built-in one is an `Adapter` in a file of its own. Nothing else in the manager knows a tool.
`catalog.py` finds a launch's connector among those and the user's own.
"""
