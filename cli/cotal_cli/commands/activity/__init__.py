"""Commands about what the agents are doing."""
