"""Faults in the engine, retirement, the stop fence and the keeper."""

from smoke.mutants.mutant import MANAGER, Mutant

ENGINE = "manager/tests/redrive/test_engine.py::test_"
RECONCILIATION = "smoke/reconcile/test_reconciliation.py::test_"
FENCE = "smoke/reconcile/test_stop_fence.py::test_"
CREDENTIALS = "smoke/trust/test_credentials.py::test_"
CRASHES = "smoke/reconcile/test_crashes.py::test_"
SIMULATION = "smoke/simulation/test_simulation.py::test_fifty_seeds_stay_safe_and_converge[0]"

MUTANTS = [
    Mutant(
        "no-fresh-read-before-a-retry",
        f"{MANAGER}/redrive/attempt.py",
        "finding = await self._examine(key)",
        "finding = self.last = (self._ledger.unresolved(key) and self.last) or await self._examine(key)",
        ENGINE + "a_retry_reads_afresh_and_does_nothing_if_the_work_is_done",
    ),
    Mutant(
        "a-retry-crosses-incarnations",
        f"{MANAGER}/redrive/attempt.py",
        "if bound and finding.incarnation != trouble.bound_to:",
        "if False:",
        RECONCILIATION + "a_row_changed_between_attempts_is_refused",
    ),
    Mutant(
        "no-single-flight",
        f"{MANAGER}/redrive/engine.py",
        "        elif flight is not None:\n",
        "        elif flight is not None:\n            self._tasks.start_soon(self._attempts.run, key, None)\n",
        RECONCILIATION + "simultaneous_triggers_cost_one_attempt",
    ),
    Mutant(
        "a-late-trigger-is-lost",
        f"{MANAGER}/redrive/engine.py",
        "flight.triggered = True",
        "pass",
        ENGINE + "a_trigger_after_the_read_began_earns_one_more_pass",
    ),
    Mutant(
        "a-sweep-refills-the-budget",
        f"{MANAGER}/reconcile/sweep.py",
        "self._engine.trigger(trouble.key)",
        "self._engine.rearm(trouble.key)",
        RECONCILIATION + "a_permanent_failure_stops_at_four_until_it_is_given_a_fresh_budget",
    ),
    Mutant(
        "a-failure-is-counted-as-a-success",
        f"{MANAGER}/reconcile/sweep.py",
        "tally.failed += 1",
        "tally.succeeded += 1",
        RECONCILIATION + "three_orphans_the_middle_failing_once",
    ),
    Mutant(
        "a-foreign-freeze-is-forced",
        f"{MANAGER}/lifecycle/planner.py",
        "if slot.foreign_freeze is not None:",
        "if False:",
        RECONCILIATION + "a_held_slot_is_refused_foreign_and_nothing_is_revoked",
    ),
    Mutant(
        "a-siblings-slot-is-retired",
        f"{MANAGER}/lifecycle/planner.py",
        "if slot.instance != self.instance:",
        "if False:",
        RECONCILIATION + "another_instances_slots_and_an_adopted_live_agent_are_untouched",
    ),
    Mutant(
        "a-missing-spec-justifies-a-kill",
        f"{MANAGER}/lifecycle/planner.py",
        "return RebuildSpec(slot)",
        "return _retire(slot, Cause.STOPPED)",
        CRASHES + "a_store_lost_under_a_running_manager_heals_and_undoes_no_revocation",
    ),
    Mutant(
        "a-silent-keeper-means-a-lost-seat",
        f"{MANAGER}/lifecycle/planner.py",
        "    if isinstance(seat, NoAnswer):\n        return CannotTell()",
        "    if isinstance(seat, NoAnswer):\n        seat = None",
        "smoke/simulation/test_interleavings.py::test_a_keeper_that_falls_silent_costs_no_agent",
    ),
    Mutant(
        "eviction-is-not-verified",
        f"{MANAGER}/trust/revoker.py",
        "survey = await self._survey(excused)\n",
        "survey = Survey(frozenset(listed.actors), frozenset())\n",
        CREDENTIALS + "an_unverified_revocation_fails_the_attempt_and_keeps_the_name",
    ),
    Mutant(
        "a-connection-that-survives-a-push-is-ignored",
        f"{MANAGER}/trust/revoker.py",
        "if not accepted and not connected:",
        "if not accepted:",
        SIMULATION,
    ),
    Mutant(
        "a-rolled-back-list-undoes-revocations",
        f"{MANAGER}/trust/revoker.py",
        "if row is None or row.issued_at < self._newest_seen:",
        "if row is None:",
        CRASHES + "a_revocation_list_that_was_rolled_back_undoes_no_revocation",
    ),
    Mutant(
        "a-forged-credential-is-renewed",
        f"{MANAGER}/trust/credentials.py",
        "if not self._keys.agents.has_signed(creds.jwt):",
        "if False:",
        CREDENTIALS + "a_credential_file_that_the_agent_has_widened_is_not_signed_again",
    ),
    Mutant(
        "the-service-may-publish-anywhere",
        f"{MANAGER}/trust/links.py",
        'Key(KeyKind.USER), inboxes, ">")',
        'Key(KeyKind.USER), ">", ">")',
        CREDENTIALS + "a_reply_subject_cannot_make_the_manager_overwrite_a_row",
    ),
    Mutant(
        "a-lost-acknowledgement-is-not-read-back",
        f"{MANAGER}/store/table.py",
        "if present.data == data:",
        "if False:",
        "smoke/reconcile/test_broker_faults.py::test_a_lost_acknowledgement_of_any_write_costs_no_agent",
    ),
    Mutant(
        "the-seat-is-forgotten-before-the-row-has-its-exit",
        f"{MANAGER}/reconcile/retire.py",
        "        slot = await _end_and_revoke(snapshot, slot)\n",
        "        slot = await _end_and_revoke(snapshot, slot)\n        await forget_seat(snapshot, slot.lifecycle_uid)\n",
        "smoke/reconcile/test_crash_ladder.py::test_retirement[write-progress-before]",
    ),
    Mutant(
        "a-finished-job-is-forgotten-before-its-row-is-on-disk",
        f"{MANAGER}/reconcile/retire.py",
        "await snapshot.ports.make_durable()",
        "pass",
        SIMULATION,
    ),
    Mutant(
        "a-seat-left-by-a-crash-is-never-released",
        f"{MANAGER}/lifecycle/planner.py",
        "return ReleaseSeat(seat) if",
        "return Leave() if",
        "smoke/reconcile/test_crash_ladder.py::test_retirement[write-retired-after]",
    ),
    Mutant(
        "stop-does-not-drain",
        f"{MANAGER}/redrive/gate.py",
        "            await self._drained.wait()\n",
        "            return []\n",
        FENCE + "stop_waits_for_an_admitted_retirement",
    ),
    Mutant(
        "the-fence-is-not-checked-between-aliases",
        f"{MANAGER}/reconcile/sweep.py",
        '            with self._gate.waiting():\n                for alias in aliases or ():\n                    await self._places.acquire()\n                    start_task(flights, f"sweep {alias}", self._drive, alias, tally)\n',
        "            for alias in aliases or ():\n                async with self._places:\n                    await self._engine._attempts.run(alias)\n",
        FENCE + "stop_starts_no_later_retirement_and_refuses_sweeps_and_commands",
    ),
    Mutant(
        "the-gate-admits-after-stop",
        f"{MANAGER}/redrive/gate.py",
        "        if self._closed:\n            raise Fenced\n",
        "",
        ENGINE + "the_drain_waits_for_an_admitted_attempt_and_admits_no_other",
    ),
    Mutant(
        "registration-after-stop",
        f"{MANAGER}/app/daemon.py",
        "                    work.cancel_scope.cancel()\n",
        "                    self._gate._closed = False\n                    late = OperatorEndpoints(self._claim.identity, self._links.service, self._gate, work, [], None)\n                    work.start_soon(late.run)\n                    await late.registered.wait()\n                    work.cancel_scope.cancel()\n",
        FENCE + "start_up_cannot_register_after_stop",
    ),
    Mutant(
        "the-sweep-is-awaited-before-serving",
        f"{MANAGER}/app/daemon.py",
        "sweeper.start(SweepKind.STARTUP)",
        "await self._keeper.wait_until_adopted(); await reconciler.sweeper.sweep_now()",
        RECONCILIATION + "status_answers_while_later_orphans_are_still_active",
    ),
    Mutant(
        "an-adoption-during-the-first-sweep-gets-none",
        f"{MANAGER}/reconcile/sweep.py",
        "tally.kind)\n                self._startup_pending = False\n",
        "tally.kind)\n",
        "manager/tests/reconcile/test_sweep.py::test_one_sweep_sees_the_seats_whenever_the_keeper_is_adopted[other-rows]",
    ),
    Mutant(
        "a-drain-trusts-one-ping",
        f"{MANAGER}/bus.py",
        "for _ in range(2):",
        "for _ in range(1):",
        "manager/tests/test_bus.py::test_a_connection_that_is_replaced_drops_no_request",
    ),
]
