"""Commands that show whether the fleet is healthy."""
