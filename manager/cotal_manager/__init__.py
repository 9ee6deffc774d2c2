"""The manager decides. It holds nothing that it cannot read back, so it may die at any time."""
