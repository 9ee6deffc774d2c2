"""Faults in the keeper's cgroups and in the limits that they enforce."""

from smoke.mutants.mutant import KEEPER, MANAGER, Mutant

CGROUPS = "manager/tests/keeper/test_cgroups.py::test_"
HOSTS = "smoke/features/agents/test_limits.py::test_"
PROOF = CGROUPS + "only_systemds_word_on_our_own_unit_proves_a_delegation"
JOINS = CGROUPS + "a_process_joins_its_cgroup_first_and_its_limits_come_back_after_a_reset"
STOP = CGROUPS + "a_stop_ends_every_process_of_the_cgroup_and_waits_until_it_is_empty"
SANDBOXED = CGROUPS + "a_sandboxed_process_joins_its_cgroup_and_sees_no_other"
STRAYS = CGROUPS + "a_keeper_ends_and_removes_the_cgroups_of_its_home_that_nothing_tells_of"

MUTANTS = [
    Mutant(
        "an-inherited-variable-proves-a-delegation",
        f"{KEEPER}/delegation.py",
        "os.environ.get(VARIABLE) == unit.name",
        "os.environ.get(VARIABLE)",
        PROOF,
    ),
    Mutant(
        "another-programs-delegation-is-taken",
        f"{KEEPER}/delegation.py",
        "if not _OUR_UNIT.fullmatch(unit.name):",
        "if False:",
        PROOF,
    ),
    Mutant(
        "a-keeper-starts-what-it-cannot-limit",
        f"{KEEPER}/tree_cgroups.py",
        "if why := limits.unenforceable(wanted, self.support):",
        "if why := None:",
        CGROUPS + "a_keeper_without_cgroups_starts_nothing_that_it_cannot_limit",
    ),
    Mutant(
        "an-earlier-keeper-is-handed-limits",
        f"{MANAGER}/seats/link.py",
        "limits.unenforceable(wanted, self.cgroups) if self.adopted else None",
        "None",
        HOSTS + "an_earlier_keeper_is_not_handed_limits_that_it_would_ignore",
    ),
    Mutant(
        "a-process-does-not-join-its-cgroup",
        f"{KEEPER}/forking.py",
        'os.write(cgroup, b"0")',
        'os.write(cgroup, b"")',
        JOINS,
    ),
    Mutant(
        "limits-stay-lost-after-a-reset",
        f"{KEEPER}/tree_cgroups.py",
        "            self._check_regularly()\n",
        "",
        JOINS,
    ),
    Mutant(
        "an-agent-runs-on-while-its-limits-are-lifted",
        f"{KEEPER}/reopen.py",
        "tree.freeze(True)",
        "pass",
        CGROUPS + "only_the_trees_with_limits_are_frozen_while_the_unit_has_no_controllers",
    ),
    Mutant(
        "a-sandboxed-process-does-not-join-its-cgroup",
        f"{KEEPER}/sandbox/entry.py",
        'os.write(cgroup, b"%d" % pid)',
        "pass",
        SANDBOXED,
    ),
    Mutant(
        "a-sandboxed-process-mounts-its-cgroup-anew",
        f"{KEEPER}/sandbox/entry.py",
        "    if has_cgroup:",
        "    if False:",
        CGROUPS + "a_sandboxed_process_cannot_mount_its_cgroup_anew",
    ),
    Mutant(
        "a-sandbox-shows-every-cgroup",
        f"{KEEPER}/tree_cgroups.py",
        '["--tmpfs", str(MOUNT), *own, "--remount-ro", str(MOUNT)]',
        "own",
        SANDBOXED,
    ),
    Mutant(
        "a-hog-flees-into-swap",
        f"{KEEPER}/limits.py",
        '"0" if ceiling else "max"',
        '"max"',
        JOINS,
    ),
    Mutant(
        "the-page-cache-counts-as-used",
        f"{KEEPER}/cgroup.py",
        '("anon", "shmem",',
        '("anon", "file",',
        CGROUPS + "usage_leaves_out_the_page_cache_and_survives_a_charge_that_began_anew",
    ),
    Mutant(
        "a-kill-for-memory-has-no-cause",
        f"{KEEPER}/seat_supervisor.py",
        'progress.termination = ("memory", how)',
        "pass",
        CGROUPS + "a_kill_by_the_kernel_has_memory_as_its_cause",
    ),
    Mutant(
        "an-unmarked-process-of-a-cgroup-gets-no-signal",
        f"{KEEPER}/trees.py",
        "if process.pid in still_in]",
        "if False]",
        STOP,
    ),
    Mutant(
        "a-tree-is-gone-while-its-cgroup-has-a-process",
        f"{KEEPER}/trees.py",
        " or not self.cgroups.remove(mark):",
        ":",
        STOP,
    ),
    Mutant(
        "a-stray-cgroup-is-left-behind",
        f"{KEEPER}/trees.py",
        "self.end(mark, grace_s, None, inherited=True)",
        "pass",
        STRAYS,
    ),
]
