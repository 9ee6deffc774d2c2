"""Agents' screens: rendered from the keeper's tapes, and passed on to viewers."""
