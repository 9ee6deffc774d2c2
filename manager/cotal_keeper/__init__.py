"""The keeper holds one home's agent processes, so that the manager can die at any instruction.

It runs on one thread, with the standard library alone, and knows nothing of NATS. It decides
nothing but restarts, by the policy that it was handed.
"""
