"""What the manager serves: commands over NATS, and metrics and health over HTTP."""
