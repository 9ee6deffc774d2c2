"""The fleet file: `load` turns one into a `Fleet`, or into every problem that it has."""
