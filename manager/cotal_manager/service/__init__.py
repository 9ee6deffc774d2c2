"""Carries the features' commands over NATS. It defines no command itself.

A request arrives in `operator_endpoints.py` or `agent_endpoints.py`, and `responder.py` answers it.
A command that changes an agent does so through `changes.py`.
"""
