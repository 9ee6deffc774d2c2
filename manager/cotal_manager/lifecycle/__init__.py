"""The decisions about one agent, as pure functions: nothing here does I/O or reads a clock.

Start with `rows.py` for what is stored, then `planner.py`. `intents.py` has what commands write.
"""
