"""The keeper holds one home's agent processes. `cotal_keeper.keeper` explains how it works."""
