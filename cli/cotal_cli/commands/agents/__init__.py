"""Commands that start, stop and list agents, and print their output."""
