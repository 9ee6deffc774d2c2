"""The manager's side of the keeper, which holds the seats. Start with `link.py`."""
