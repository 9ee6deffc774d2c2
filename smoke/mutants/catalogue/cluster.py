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
    Mutant(
        "an-eviction-does-not-wait-for-its-steward",
        f"{MANAGER}/features/cluster/commands.py",
        "None if stays else self.queries",
        "self.queries",
        HOSTS + "an_eviction_waits_for_a_steward_that_has_yet_to_see_the_lease_run_out",
    ),
]
