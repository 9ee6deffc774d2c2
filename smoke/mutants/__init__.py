"""Deliberate faults in the product, each of which a named check must catch."""
