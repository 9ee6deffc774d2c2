"""Setting a home up for a fleet of several hosts: invitations, clusters, other people's brokers."""
