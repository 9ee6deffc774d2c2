"""Commands about fleet files."""
