"""Keys, credentials, revocation, and the local broker that enforces them."""
