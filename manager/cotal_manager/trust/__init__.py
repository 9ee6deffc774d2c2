"""Keys, credentials and their revocation, and the home's own broker, which enforces them.

Start with `credentials.py` and `revoker.py`. `broker.py` and `supervisor.py` run the server.
"""
