"""Commands that set up, start and stop a host, and that describe this release."""
