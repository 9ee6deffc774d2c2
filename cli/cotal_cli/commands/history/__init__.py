"""Commands that read and repair the history."""
