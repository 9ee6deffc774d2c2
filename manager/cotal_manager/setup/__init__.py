"""Preparing a home before its manager runs: locks, identity, invitations and broker addresses.

Start with `take_home.py` and `home_setup.py`.
"""
