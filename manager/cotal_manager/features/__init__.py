"""One folder for each feature. Its `__init__.py` says which method answers which command."""
