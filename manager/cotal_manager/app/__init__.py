"""The `manager` commands, the wiring, the order of starting and stopping, and the features."""
