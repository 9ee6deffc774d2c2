"""A shadow of the slots, for people. No decision reads it, and no work waits for it."""
