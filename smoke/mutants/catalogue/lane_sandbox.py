"""Faults in what keeps a sandboxed lane's agent from running code outside its sandbox."""

from smoke.mutants.mutant import KEEPER, MANAGER, Mutant

LANES = f"{MANAGER}/features/lanes"
FOLDER = f"{LANES}/git/sandboxed.py"
TEST = "smoke/features/lanes/test_lane_sandbox.py::test_"
NOTHING_OUTSIDE = TEST + "nothing_that_the_agent_puts_in_its_checkout_runs_outside"
REACHES = TEST + "neither_the_agent_nor_a_check_reaches_other_lanes_or_what_the_host_trusts"
DRIVERS = TEST + "a_commit_cannot_have_the_host_run_its_files_by_the_users_own_drivers"
SERVERS = TEST + "a_commit_cannot_send_the_host_to_another_server"
REFUSALS = TEST + "requirements_run_inside_and_a_host_without_a_sandbox_says_so"

MUTANTS = [
    Mutant(
        "the-host-runs-git-in-a-sandboxed-checkout",
        FOLDER,
        "if lane.spec.launch.sandbox else",
        "if False else",
        NOTHING_OUTSIDE,
    ),
    Mutant(
        "a-sandboxed-lanes-check-is-unconfined",
        f"{LANES}/checks.py",
        "update=keys)",
        'update=keys | dict.fromkeys(("sandbox", "writable", "readable")))',
        REACHES,
    ),
    Mutant(
        "a-checkout-has-hard-links-to-the-mirror",
        FOLDER,
        ', "--no-hardlinks")',
        ")",
        REACHES,
    ),
    Mutant(
        "the-hosts-merge-runs-a-driver",
        FOLDER,
        'return copy.configured(dict.fromkeys((drivers or "").splitlines(), _PLAIN_MERGE))',
        "return copy",
        DRIVERS + "[merge.x.driver]",
    ),
    Mutant(
        "the-hosts-merge-runs-a-filter",
        FOLDER,
        '"* -filter !diff\\n"',
        '""',
        DRIVERS + "[filter.x.smudge]",
    ),
    Mutant(
        "the-host-runs-a-git-that-the-agent-wrote",
        FOLDER,
        "_trusted_search_path(lane))",
        "None)",
        DRIVERS + "[merge.x.driver]",
    ),
    Mutant(
        "a-sandboxed-lanes-hook-is-not-asked",
        f"{MANAGER}/repositories/inside.py",
        "await hooks.PrePush(self.work, self.url, {}, self.mirror).ask(holder, commit, branch, to)",
        "pass",
        TEST + "a_pre_push_hook_runs_inside_with_gits_arguments_and_its_refusal_counts[checkout]",
    ),
    Mutant(
        "the-sandbox-hides-the-users-hook",
        FOLDER,
        "readable=[users_hooks]",
        "readable=[]",
        TEST + "a_pre_push_hook_runs_inside_with_gits_arguments_and_its_refusal_counts[hooksPath]",
    ),
    Mutant(
        "a-hidden-hook-is-skipped",
        f"{MANAGER}/repositories/inside.py",
        "await hooks.require_visible(self.work)",
        "pass",
        TEST + "a_hook_that_the_sandbox_hides_is_not_skipped",
    ),
    Mutant(
        "a-hook-has-no-limit-on-memory",
        f"{KEEPER}/sandbox/once.py",
        "tree.memory_bytes() > most.memory_bytes",
        "False",
        TEST + "a_hook_is_killed_if_it_takes_more_memory_than_the_lane_may",
    ),
    Mutant(
        "an-lfs-object-is-taken-unverified",
        f"{MANAGER}/repositories/lfs.py",
        "self._hash.hexdigest() == pointer.oid",
        "True",
        TEST + "an_lfs_object_that_is_forged_or_linked_to_a_hidden_file_is_not_published",
    ),
    Mutant(
        "the-host-follows-the-agents-lfsconfig",
        FOLDER,
        "return lfs.LfsServer(self._url, self._work, tracking(self._lane.base))",
        "return lfs.LfsServer(self._url, source, commit)",
        SERVERS,
    ),
    Mutant(
        "the-host-follows-the-agents-gitmodules",
        FOLDER,
        "await submodules.with_new_url(copy, merged, onto)",
        "None",
        SERVERS,
    ),
    Mutant(
        "a-sandboxed-lanes-requirement-is-unconfined",
        f"{LANES}/probes.py",
        "if launch.sandbox:",
        "if False:",
        REFUSALS,
    ),
    Mutant(
        "an-unconfined-lane-comes-after-a-sandboxed-one",
        f"{LANES}/commands.py",
        "for other in () if launch.sandbox else request.after:",
        "for other in ():",
        REFUSALS,
    ),
    Mutant(
        "a-lanes-agent-may-write-its-repository",
        f"{LANES}/probes.py",
        "for grant in launch.writable or ():",
        "for grant in ():",
        REFUSALS,
    ),
]
