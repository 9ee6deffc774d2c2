"""Seeing a lane's coding tool through its brief, with nobody there.

`rules` decides what the tool is told and when its work is ready for the checks, `texts` has the
words, and `briefer` acts.
"""
