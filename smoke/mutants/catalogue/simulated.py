"""Faults that a scripted interleaving catches: each rule that has an excuse, and healing."""

from smoke.mutants.mutant import MANAGER, Mutant

EXCUSES = "smoke/simulation/test_excuses.py::test_"
RARE = "smoke/simulation/test_interleavings.py::test_"
LOST_ROW = EXCUSES + "a_copy_that_ran_and_lost_its_row_leaves_no_credential"
SET_FORWARD = EXCUSES + "an_entry_is_not_pruned_by_a_clock_that_has_been_set_forward"
NOTED = RARE + "a_silent_server_is_noted_until_it_confirms"
GONE_BACK = RARE + "a_retry_goes_on_in_a_store_that_has_gone_back"
OUTSIDER = RARE + "a_retry_is_refused_for_a_slot_that_an_outsider_has_changed"
OUT_OF_DATE = RARE + "a_copy_does_not_give_way_to_a_slot_that_is_out_of_date"
REFUSING = RARE + "a_store_that_refused_every_attempt_but_takes_the_lease_gets_one_more_budget"
MIXED = RARE + "a_budget_that_went_partly_on_lost_requests_is_refilled_unless_a_cleanup_ended_it"
LOST_RETIREMENT = (
    RARE + "a_retirement_that_the_store_has_lost_leaves_no_agent_with_a_revoked_credential"
)

MUTANTS = [
    Mutant(
        "simulated-takeover-on-an-old-look",
        f"{MANAGER}/reconcile/multihost/takeover.py",
        "    await ports.directory.refresh()\n",
        "",
        EXCUSES + "a_taker_looks_at_the_lease_again_after_it_has_read_the_slot",
    ),
    Mutant(
        "simulated-takeover-across-a-known-loss",
        f"{MANAGER}/hosts/directory.py",
        " or loss_id != self._loss_id",
        "",
        EXCUSES + "a_taker_that_knows_of_a_loss_waits_for_another_whole_lease",
    ),
    Mutant(
        "simulated-takeover-for-a-spent-eviction",
        f"{MANAGER}/hosts/directory.py",
        "await self._clear_spent_evictions(registry)",
        "pass",
        EXCUSES + "an_eviction_that_was_seen_to_be_spent_does_not_return_with_an_older_store",
    ),
    Mutant(
        "simulated-second-copy-after-a-known-loss",
        f"{MANAGER}/reconcile/multihost/placer.py",
        "if loss is None or not loss.awaiting or self._directory.hosts.alone:",
        "if True:",
        EXCUSES + "no_second_copy_starts_while_a_loss_is_known_and_the_first_ones_host_is_awaited",
    ),
    Mutant(
        "simulated-never-agent-returns",
        f"{MANAGER}/lifecycle/planner.py",
        "return slot.launch.restart is not Restart.NEVER",
        "return True",
        EXCUSES + "a_never_agent_whose_row_has_outlived_a_loss_does_not_run_again",
    ),
    Mutant(
        "simulated-older-row-ends-an-agent",
        f"{MANAGER}/lifecycle/planner.py",
        "(hosts.rebuilding or slot.job is not None)",
        "slot.job is not None",
        EXCUSES + "an_agent_whose_slot_is_known_to_have_gone_back_to_provisioning_is_kept",
    ),
    Mutant(
        "simulated-stop-succeeds-too-early",
        f"{MANAGER}/features/agents/stopping.py",
        "if intents.is_taken(slot) or (spec is not None",
        "if (spec is not None",
        EXCUSES + "a_stop_after_a_loss_still_succeeds_only_once_the_lifecycle_is_retired",
    ),
    Mutant(
        "simulated-lost-restart-leaves-an-agent-down",
        f"{MANAGER}/lifecycle/planner.py",
        "(Cause.LOST, Cause.ABANDONED, Cause.REPLACED)",
        "(Cause.LOST, Cause.ABANDONED)",
        EXCUSES + "an_agent_returns_if_the_spec_that_replaced_it_is_lost",
    ),
    Mutant(
        "simulated-agent-has-no-credential-file",
        f"{MANAGER}/reconcile/snapshot.py",
        "revoked = Revoked.BY_ITS_HOST",
        "pass",
        EXCUSES + "a_retirement_that_is_known_to_be_lost_is_finished_once_it_has_removed_the_file",
    ),
    Mutant(
        "simulated-old-copy-keeps-its-file",
        f"{MANAGER}/reconcile/multihost/takeover.py",
        "    ports.issuer.withdraw(seat.uid)\n",
        "",
        LOST_ROW + "[file]",
    ),
    Mutant(
        "simulated-old-copy-is-not-revoked",
        f"{MANAGER}/reconcile/multihost/takeover.py",
        "await ports.revoker.revoke(seat.actor)",
        "pass",
        LOST_ROW + "[revocation]",
    ),
    Mutant(
        "simulated-entry-ignores-what-was-issued",
        f"{MANAGER}/trust/expiries.py",
        "max(self._latest.usual, self._latest.brief, self._floor)",
        "self._floor",
        EXCUSES + "an_entry_outlasts_a_credential_from_a_clock_that_has_been_corrected",
    ),
    Mutant(
        "simulated-step-forward-is-believed",
        f"{MANAGER}/trust/clock.py",
        "if not stepped_forward or",
        "if True or",
        SET_FORWARD + "[step]",
    ),
    Mutant(
        "simulated-servers-clocks-are-ignored",
        f"{MANAGER}/trust/revoker.py",
        "self._cautious.note_servers(survey.time)",
        "pass",
        SET_FORWARD + "[start]",
    ),
    Mutant(
        "simulated-minority-frees-a-name",
        f"{MANAGER}/trust/servers.py",
        "len(self._names) // 2 + 1",
        "len(self._names) // 2",
        RARE + "a_name_is_freed_on_a_majority_of_the_servers_and_not_before[2]",
    ),
    Mutant(
        "simulated-silent-server-is-not-noted",
        f"{MANAGER}/trust/revoker.py",
        "silent=survey.silent if batch.actors else (),",
        "silent=(),",
        NOTED + "[written]",
    ),
    Mutant(
        "simulated-note-goes-unconfirmed",
        f"{MANAGER}/trust/revoker.py",
        "confirmed=survey.answered,",
        "confirmed=survey.answered if batch.actors else survey.silent,",
        NOTED + "[kept]",
    ),
    Mutant(
        "simulated-launch-on-a-halting-keeper",
        f"{MANAGER}/reconcile/executor.py",
        "        await self._ports.seats.wait_while_halting()\n",
        "",
        RARE + "a_launch_waits_for_a_keeper_that_is_halting",
    ),
    Mutant(
        "simulated-cleanup-is-refilled",
        f"{MANAGER}/reconcile/refill.py",
        "OF_THE_KEEPER = (",
        "OF_THE_KEEPER = (Reason.CLEANUP_FAILED, ",
        RARE + "a_failing_cleanup_stays_exhausted_whatever_else_returns",
    ),
    Mutant(
        "a-retry-is-refused-after-a-declared-loss",
        f"{MANAGER}/reconcile/retry_binding.py",
        "bound_to.last_loss != last_loss(snapshot.ports)",
        "False",
        GONE_BACK + "[noticed]",
    ),
    Mutant(
        "a-retry-is-refused-after-an-unseen-loss",
        f"{MANAGER}/reconcile/retry_binding.py",
        "_has_gone_back(trouble.about, snapshot)",
        "False",
        GONE_BACK + "[unnoticed]",
    ),
    Mutant(
        "a-retry-is-refused-after-a-takeover",
        f"{MANAGER}/reconcile/retry_binding.py",
        "snapshot.slot.instance in snapshot.ports.directory.hosts.peers",
        "False",
        RARE + "a_retry_gives_way_to_a_takeover",
    ),
    Mutant(
        "a-deleted-slot-is-taken-for-a-loss",
        f"{MANAGER}/reconcile/retry_binding.py",
        "0 < snapshot.slot_revision <",
        "snapshot.slot_revision <",
        OUTSIDER + "[deleted]",
    ),
    Mutant(
        "a-name-stays-doubled",
        f"{MANAGER}/reconcile/executor.py",
        "plan = plans.EndOldCopy(plan.seat)",
        "pass",
        RARE + "of_two_copies_the_one_without_the_slot_is_ended",
    ),
    Mutant(
        "a-copy-gives-way-to-one-that-is-gone",
        f"{MANAGER}/reconcile/multihost/takeover.py",
        "if seat is None or seat.uid != slot.lifecycle_uid or seat.fate is not None:",
        "if False:",
        OUT_OF_DATE + "[gone]",
    ),
    Mutant(
        "a-copy-gives-way-to-one-that-is-revoked",
        f"{MANAGER}/reconcile/multihost/takeover.py",
        "await snapshot.ports.revoker.look_up(slot.actor) is None",
        "True",
        OUT_OF_DATE + "[revoked]",
    ),
    Mutant(
        "a-brief-refusal-of-the-store-needs-an-operator",
        f"{MANAGER}/reconcile/refill.py",
        "elif trouble.reason == Reason.STORE_REFUSED and",
        "elif False and",
        REFUSING + "[4]",
    ),
    Mutant(
        "a-lasting-refusal-of-the-store-is-retried-for-ever",
        f"{MANAGER}/reconcile/refill.py",
        "self._refused_twice.add(trouble.key)",
        "pass",
        REFUSING + "[1000]",
    ),
    Mutant(
        "only-the-last-failure-can-refill-a-budget",
        f"{MANAGER}/reconcile/refill.py",
        ", *filter(heals, trouble.earlier_reasons)}",
        "}",
        MIXED + "[untyped]",
    ),
    Mutant(
        "a-lost-request-refills-a-failing-cleanup",
        f"{MANAGER}/reconcile/refill.py",
        " or trouble.reason == Reason.CLEANUP_FAILED:",
        ":",
        MIXED + "[cleanup]",
    ),
    Mutant(
        "a-host-is-rebuilt-under-a-retirement",
        f"{MANAGER}/reconcile/multihost/rebuilder.py",
        "if seat.fate is None and self._engine.is_in_flight(alias):",
        "if False:",
        LOST_RETIREMENT + "[before]",
    ),
    Mutant(
        "a-host-is-rebuilt-without-its-keepers-word",
        f"{MANAGER}/reconcile/multihost/rebuilder.py",
        "if isinstance(seen.seat, NoAnswer):",
        "if False:",
        LOST_RETIREMENT + "[after]",
    ),
]
