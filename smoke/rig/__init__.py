"""What the smoke suites run on: real servers and processes, in scratch homes."""
