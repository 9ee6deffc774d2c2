"""Faults in `redrive/`."""

from smoke.mutants.mutant import MANAGER, Mutant

ENGINE = "manager/tests/redrive/test_engine.py::test_"
RECONCILIATION = "smoke/reconcile/test_reconciliation.py::test_"
STOP_FENCE = "smoke/reconcile/test_stop_fence.py::test_"

MUTANTS = [
    Mutant(
        "no-fresh-read-before-a-retry",
        f"{MANAGER}/redrive/attempt.py",
        "finding = await self.examine(key)",
        "finding = self.last = (self.ledger.unresolved(key) and self.last) or await self.examine(key)",
        ENGINE + "a_retry_reads_afresh_and_does_nothing_if_the_work_is_done",
    ),
    Mutant(
        "a-retry-crosses-incarnations",
        f"{MANAGER}/redrive/attempt.py",
        "if _is_other_incarnation(trouble, finding):",
        "if False:",
        RECONCILIATION + "a_row_changed_between_attempts_is_refused",
    ),
    Mutant(
        "an-action-that-changes-nothing-counts-as-done",
        f"{MANAGER}/redrive/attempt.py",
        "isinstance(finding.verdict, Act) and finding.state == last.state",
        "False",
        ENGINE + "an_action_that_the_next_read_does_not_show_has_failed",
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
        "stop-does-not-drain",
        f"{MANAGER}/redrive/gate.py",
        "            await self._drained.wait()\n",
        "            return []\n",
        STOP_FENCE + "stop_waits_for_an_admitted_retirement",
    ),
    Mutant(
        "the-gate-admits-after-stop",
        f"{MANAGER}/redrive/gate.py",
        "        if self._closed:\n            raise Fenced\n",
        "",
        ENGINE + "the_drain_waits_for_an_admitted_attempt_and_admits_no_other",
    ),
]
