"""Faults in healing: silent servers, full disks and lists, wrong clocks, rows of other releases."""

from smoke.mutants.mutant import MANAGER, Mutant

SILENT = "smoke/trust/test_silent_server.py::test_"
HOST = "smoke/reconcile/test_host_faults.py::test_"
LIST = "smoke/trust/test_revocation_list.py::test_"
ROWS = "smoke/store/test_newer_rows.py::test_"
STATUS = "smoke/features/monitoring/test_status_problems.py::test_"
TABLE = "manager/tests/store/test_table.py::test_"
PARTS = "manager/tests/trust/test_revocation_parts.py::test_"
FROZEN = SILENT + "a_frozen_server_drops_its_connection_before_the_note_is_cleared"
STRICT = SILENT + "the_strict_rule_refuses_a_restart_and_finishes_a_stop_when_the_server_is_back"
FULL_DISK = HOST + "a_host_with_a_full_disk_gets_no_work_and_its_agents_return_with_the_room"
FULL_LIST = LIST + "a_full_list_refuses_new_work_and_lets_every_agent_return"

MUTANTS = [
    Mutant(
        "a-member-of-a-whole-cluster-is-taken-for-left-out",
        f"{MANAGER}/trust/server_check.py",
        ' or cluster["cluster_size"] >= self._nodes',
        "",
        "manager/tests/trust/test_examiner.py::test_only_the_node_that_a_new_cluster_has_left_out_is_at_fault",
    ),
    Mutant(
        "a-minority-frees-a-name",
        f"{MANAGER}/trust/servers.py",
        "len(self._names) // 2 + 1",
        "len(self._names) // 2",
        PARTS + "a_survey_needs_a_majority_of_the_servers[1-False]",
    ),
    Mutant(
        "a-silent-server-leaves-no-note",
        f"{MANAGER}/trust/revoker.py",
        "silent=survey.silent if batch.actors else (),",
        "silent=(),",
        FROZEN,
    ),
    Mutant(
        "an-older-survey-clears-the-note",
        f"{MANAGER}/trust/unconfirmed.py",
        "(server in confirmed and wanted <= issued_at)",
        "(server in confirmed)",
        PARTS + "a_survey_of_an_older_list_clears_no_note_of_a_later_one",
    ),
    Mutant(
        "an-operator-is-revoked-on-a-majority",
        f"{MANAGER}/app/parts.py",
        '"operators": True}',
        '"operators": False}',
        FROZEN,
    ),
    Mutant(
        "a-restart-ends-what-cannot-be-retired",
        f"{MANAGER}/features/agents/preflight.py",
        "    if replaces:\n",
        "    if False:\n",
        STRICT,
    ),
    Mutant(
        "a-return-refills-no-budget",
        f"{MANAGER}/reconcile/refill.py",
        "self.returned(dependency.reasons)",
        "pass",
        "smoke/trust/test_credentials.py::test_an_unverified_revocation_fails_the_attempt_and_keeps_the_name",
    ),
    Mutant(
        "an-action-that-changes-nothing-counts-as-done",
        f"{MANAGER}/redrive/attempt.py",
        "isinstance(finding.verdict, Act) and finding.state == last.state",
        "False",
        "manager/tests/redrive/test_engine.py::test_an_action_that_the_next_read_does_not_show_has_failed",
    ),
    Mutant(
        "a-full-disk-is-offered",
        f"{MANAGER}/reconcile/multihost/placer.py",
        "return ports.disk_problem() if ports.lease.held",
        "return None if ports.lease.held",
        FULL_DISK,
    ),
    Mutant(
        "a-full-disk-ends-a-run",
        f"{MANAGER}/reconcile/launch.py",
        "if not_written or reason_of(error)",
        "if reason_of(error)",
        HOST + "an_agent_whose_seat_record_cannot_be_written_returns_once_it_can",
    ),
    Mutant(
        "attempts-are-spent-on-a-halting-keeper",
        f"{MANAGER}/seats/link.py",
        "lambda: not self.halting",
        "lambda: True",
        HOST + "launches_wait_for_a_keeper_that_is_shutting_down",
    ),
    Mutant(
        "a-full-list-refuses-a-return",
        f"{MANAGER}/reconcile/launch.py",
        "if not has_place and slot.job is not None:",
        "if not has_place:",
        FULL_LIST,
    ),
    Mutant(
        "a-full-list-admits-new-work",
        f"{MANAGER}/reconcile/launch.py",
        "if more and not self._has_places(more):",
        "if False:",
        FULL_LIST,
    ),
    Mutant(
        "a-name-is-freed-without-an-entry",
        f"{MANAGER}/trust/revoker.py",
        "batch.left_out.add(actor)",
        "pass",
        LIST + "the_list_never_outgrows_what_a_server_takes",
    ),
    Mutant(
        "an-entry-ends-by-the-clock",
        f"{MANAGER}/app/parts.py",
        "max(expiries.latest, time.time() + ttl_s)",
        "time.time() + ttl_s",
        LIST + "an_entry_outlasts_a_credential_from_a_fast_clock[restarted]",
    ),
    Mutant(
        "an-entry-ends-with-the-first-credential",
        f"{MANAGER}/trust/expiries.py",
        "max(self._exact[uid], expiry)",
        "self._exact[uid] or expiry",
        PARTS + "a_lifecycles_expiry_is_the_latest_of_its_credentials",
    ),
    Mutant(
        "brief-credentials-end-by-this-hosts-count",
        f"{MANAGER}/trust/credentials.py",
        "max(names, len(self._lives))",
        "len(self._lives)",
        PARTS + "credentials_stay_brief_until_every_host_has_room",
    ),
    Mutant(
        "a-failed-write-is-forgotten",
        f"{MANAGER}/hosts/disk.py",
        "self._write_has_failed = True",
        "pass",
        HOST + "a_write_fault_that_the_free_space_does_not_show_costs_one_identity",
    ),
    Mutant(
        "the-latest-expiry-is-not-stored",
        f"{MANAGER}/trust/expiries.py",
        "            files.replace(self._file, latest.encode(), durable=True)\n",
        "",
        LIST + "an_entry_outlasts_a_credential_from_a_fast_clock[restarted]",
    ),
    Mutant(
        "entries-are-pruned-without-the-servers-clock",
        f"{MANAGER}/trust/revoker.py",
        "self._cautious.note_servers(survey.time)",
        "pass",
        LIST + "a_fast_clock_prunes_no_entry_that_a_server_still_needs[restarted]",
    ),
    Mutant(
        "a-step-forward-is-believed-at-once",
        f"{MANAGER}/trust/clock.py",
        "if not stepped_forward or",
        "if True or",
        PARTS + "a_step_back_is_believed_at_once_and_a_step_forward_after_a_day",
    ),
    Mutant(
        "a-row-is-written-without-the-lease",
        f"{MANAGER}/store/table.py",
        "        self._guard.require()\n        replaced,",
        "        replaced,",
        TABLE + "no_table_is_written_without_the_lease_but_those_that_come_before_it",
    ),
    Mutant(
        "a-write-is-sent-again-without-the-lease",
        f"{MANAGER}/store/table.py",
        "if self._guard.problem is not None:",
        "if False:",
        TABLE + "an_unanswered_write_is_not_sent_again_without_the_lease",
    ),
    Mutant(
        "an-unreadable-row-is-overwritten",
        f"{MANAGER}/store/table.py",
        "raise UnreadableRow(self._prefix + key, replaced)",
        "pass",
        TABLE + "a_row_that_cannot_be_read_is_not_overwritten",
    ),
    Mutant(
        "a-later-field-is-dropped",
        f"{MANAGER}/lifecycle/rows.py",
        'ConfigDict(extra="allow")',
        'ConfigDict(extra="ignore")',
        ROWS + "fields_of_a_later_release_are_kept_and_written_back",
    ),
    Mutant(
        "a-failed-sync-on-another-host-is-swallowed",
        f"{MANAGER}/hosts/durability.py",
        "if error.code == Code.STOPPING:",
        "if True:",
        STATUS + "a_command_whose_sync_fails_is_not_answered_as_durable[b]",
    ),
    Mutant(
        "the-features-sweep-before-the-agents",
        f"{MANAGER}/reconcile/sweep.py",
        'start_task(others, "sweep a feature", sweep, listing)',
        "await sweep(listing)",
        "manager/tests/reconcile/test_sweep.py::test_a_slow_feature_delays_no_agent",
    ),
]
