"""Makes what runs match the specs: `lifecycle/` decides, `redrive/` retries, and this folder acts.

reconciler.py     Builds the parts below, and answers for them in status. Start here.
ports.py          What they need from outside: the store, the keeper, credentials, the clock.
sweep.py          Lists all names, and triggers those that seem to need work.
snapshot.py       One fresh read of a name, and the compare-and-set writes that build on it.
executor.py       Asks the planner about a snapshot, and turns the plan into an action.
launching/        When and where a launch happens. It answers "why has this agent not launched?"
launch.py         Starts a lifecycle.
retire.py         Ends a lifecycle.
repair.py         Rebuilds lost rows, and deletes those that nothing needs.
refill.py         Gives a name a fresh retry budget when what it failed on works again.
retry_binding.py  Decides whether a retry may go on after its slot has changed.
multihost/        Placement, takeovers, other hosts' status, and recovery from a loss of data.
metrics.py        The core's Prometheus counters.
"""
