"""What the tests of coding tools share: a mock model, and a scratch home for each tool."""
