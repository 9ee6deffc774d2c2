"""The link to the keeper."""
