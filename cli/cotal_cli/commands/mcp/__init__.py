"""`cotal mcp`: the fleet as tools for a model. `server.py` says how it works."""
