"""Runs work for one key at a time, with a retry budget and a stop fence. It knows no agents.

Start with `engine.py`. A feature that needs a loop of its own uses `controller.py`.
"""
