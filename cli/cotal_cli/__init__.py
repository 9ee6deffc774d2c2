"""The `cotal` command: a thin user of the public client."""
