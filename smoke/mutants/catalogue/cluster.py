"""Faults in `features/cluster/`."""

from smoke.mutants.mutant import MANAGER, Mutant

HOSTS = "smoke/features/cluster/test_hosts.py::test_"

MUTANTS = [
    Mutant(
        "a-live-host-is-evicted",
        f"{MANAGER}/features/cluster/commands.py",
        "        await self._await_expiry(request.name, instance)\n",
        "",
        HOSTS + "silence_alone_moves_nothing_and_an_evicted_host_ends_its_copies",
    ),
]
