"""The real engine, planner, reconciliation, lease and commands, in virtual time, under faults."""
