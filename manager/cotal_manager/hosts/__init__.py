"""The fleet's hosts: who they are, whether they live, and how to ask them. See `directory.py`."""
