"""Faults in `trust/`."""

from smoke.mutants.mutant import MANAGER, Mutant

CLUSTER = "smoke/features/cluster/test_cluster.py::test_"
CONTROL_LINE = "smoke/trust/test_control_line.py::test_"
CRASHES = "smoke/reconcile/test_crashes.py::test_"
CREDENTIALS = "smoke/trust/test_credentials.py::test_"
DATA_LOSS = "smoke/features/backup/test_data_loss.py::test_"
EXAMINER = "manager/tests/trust/test_examiner.py::test_"
EXCUSES = "smoke/simulation/test_excuses.py::test_"
FULL_DISK = "smoke/trust/test_full_disk.py::test_"
REVOCATIONS = "smoke/simulation/interleavings/test_revocations.py::test_"
REVOCATION_LIST = "smoke/trust/test_revocation_list.py::test_"
REVOCATION_PARTS = "manager/tests/trust/test_revocation_parts.py::test_"
SERVER_PROGRAM = "smoke/trust/test_server_program.py::test_"
SILENT_SERVER = "smoke/trust/test_silent_server.py::test_"
SIMULATION = "smoke/simulation/test_simulation.py::test_"

MUTANTS = [
    Mutant(
        "a-step-forward-is-believed-at-once",
        f"{MANAGER}/trust/clock.py",
        "if not stepped_forward or",
        "if True or",
        REVOCATION_PARTS + "a_step_back_is_believed_at_once_and_a_step_forward_after_a_day",
    ),
    Mutant(
        "simulated-step-forward-is-believed",
        f"{MANAGER}/trust/clock.py",
        "if not stepped_forward or",
        "if True or",
        EXCUSES + "an_entry_is_not_pruned_by_a_clock_that_has_been_set_forward[step]",
    ),
    Mutant(
        "an-agent-that-cannot-connect-is-launched",
        f"{MANAGER}/trust/control_line.py",
        "        if needed <= DEFAULT_BYTES:\n",
        "        if needed <= 10 * DEFAULT_BYTES:\n",
        CONTROL_LINE + "grants_that_cannot_fit_are_refused_before_anything_changes[1]",
    ),
    Mutant(
        "a-forged-credential-is-renewed",
        f"{MANAGER}/trust/credentials.py",
        "if not self.keys.agents.has_signed(creds.jwt):",
        "if False:",
        CREDENTIALS + "a_credential_file_that_the_agent_has_widened_is_not_signed_again",
    ),
    Mutant(
        "brief-credentials-end-by-this-hosts-count",
        f"{MANAGER}/trust/credentials.py",
        "max(names, len(self._lifetimes))",
        "len(self._lifetimes)",
        REVOCATION_PARTS + "credentials_stay_brief_until_every_host_has_room",
    ),
    Mutant(
        "an-entry-ends-with-the-first-credential",
        f"{MANAGER}/trust/expiries.py",
        "max(self._exact[uid], expiry)",
        "self._exact[uid] or expiry",
        REVOCATION_PARTS + "a_lifecycles_expiry_is_the_latest_of_its_credentials",
    ),
    Mutant(
        "the-latest-expiry-is-not-stored",
        f"{MANAGER}/trust/expiries.py",
        "            files.replace(self._file, latest.encode(), durable=True)\n",
        "",
        REVOCATION_LIST + "an_entry_outlasts_a_credential_from_a_fast_clock[restarted]",
    ),
    Mutant(
        "simulated-entry-ignores-what-was-issued",
        f"{MANAGER}/trust/expiries.py",
        "max(self._latest.usual, self._latest.brief, self._floor)",
        "self._floor",
        EXCUSES + "an_entry_outlasts_a_credential_from_a_clock_that_has_been_corrected",
    ),
    Mutant(
        "the-service-may-publish-anywhere",
        f"{MANAGER}/trust/links.py",
        'keys.control, inboxes, ">")',
        'keys.control, ">", ">")',
        CREDENTIALS + "a_reply_subject_cannot_make_the_manager_overwrite_a_row",
    ),
    Mutant(
        "a-replicated-store-on-2.9",
        f"{MANAGER}/trust/links.py",
        "if replicas > 1 and numbers < (2, 10):",
        "if False:",
        CLUSTER + "a_replicated_store_needs_2_10",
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
        SIMULATION + "fifty_seeds_stay_safe_and_converge[0]",
    ),
    Mutant(
        "a-rolled-back-list-undoes-revocations",
        f"{MANAGER}/trust/revoker.py",
        "if row is None or row.issued_at < self._newest_seen:",
        "if row is None:",
        CRASHES + "a_revocation_list_that_was_rolled_back_undoes_no_revocation",
    ),
    Mutant(
        "revocations-go-back-with-the-store",
        f"{MANAGER}/trust/revoker.py",
        "(*self.listed.items(), *on_servers)",
        "on_servers",
        DATA_LOSS + "a_broker_restored_from_an_older_copy_kills_and_doubles_nothing[stay]",
    ),
    Mutant(
        "a-silent-server-leaves-no-note",
        f"{MANAGER}/trust/revoker.py",
        "silent=survey.silent if batch.actors else (),",
        "silent=(),",
        SILENT_SERVER + "a_frozen_server_drops_its_connection_before_the_note_is_cleared",
    ),
    Mutant(
        "a-name-is-freed-without-an-entry",
        f"{MANAGER}/trust/revoker.py",
        "batch.left_out.add(actor)",
        "pass",
        REVOCATION_LIST + "the_list_never_outgrows_what_a_server_takes",
    ),
    Mutant(
        "entries-are-pruned-without-the-servers-clock",
        f"{MANAGER}/trust/revoker.py",
        "self._cautious.note_servers(survey.time)",
        "pass",
        REVOCATION_LIST + "a_fast_clock_prunes_no_entry_that_a_server_still_needs[restarted]",
    ),
    Mutant(
        "simulated-servers-clocks-are-ignored",
        f"{MANAGER}/trust/revoker.py",
        "self._cautious.note_servers(survey.time)",
        "pass",
        EXCUSES + "an_entry_is_not_pruned_by_a_clock_that_has_been_set_forward[start]",
    ),
    Mutant(
        "simulated-silent-server-is-not-noted",
        f"{MANAGER}/trust/revoker.py",
        "silent=survey.silent if batch.actors else (),",
        "silent=(),",
        REVOCATIONS + "a_silent_server_is_noted_until_it_confirms[written]",
    ),
    Mutant(
        "simulated-note-goes-unconfirmed",
        f"{MANAGER}/trust/revoker.py",
        "confirmed=survey.answered,",
        "confirmed=survey.answered if batch.actors else survey.silent,",
        REVOCATIONS + "a_silent_server_is_noted_until_it_confirms[kept]",
    ),
    Mutant(
        "a-working-server-counts-as-hung",
        f"{MANAGER}/trust/server_check.py",
        "idle_looks += is_idle(pid)",
        "idle_looks += 1",
        FULL_DISK + "an_unanswered_question_is_a_hang_only_if_the_process_has_nothing_to_do",
    ),
    Mutant(
        "a-node-with-no-quorum-counts-as-failed",
        f"{MANAGER}/trust/server_check.py",
        '"write error" in entry.get("error", "")',
        "entry",
        FULL_DISK + "a_node_whose_cluster_has_no_quorum_is_not_ended",
    ),
    Mutant(
        "any-server-on-the-port-is-examined",
        f"{MANAGER}/trust/server_check.py",
        'if greeting.get("server_name") != self._server_name:',
        "if False:",
        FULL_DISK + "a_server_of_another_name_is_not_examined",
    ),
    Mutant(
        "a-member-of-a-whole-cluster-is-taken-for-left-out",
        f"{MANAGER}/trust/server_check.py",
        ' or cluster["cluster_size"] >= self._nodes',
        "",
        EXAMINER + "only_the_node_that_a_new_cluster_has_left_out_is_at_fault",
    ),
    Mutant(
        "an-older-server-opens-a-newer-store",
        f"{MANAGER}/trust/server_program.py",
        "if writer is not None and version[:2] < writer[:2]:",
        "if False:",
        SERVER_PROGRAM + "a_program_that_is_replaced_under_a_running_manager_is_checked_again",
    ),
    Mutant(
        "the-first-releases-store-has-no-version",
        f"{MANAGER}/trust/server_program.py",
        "        return Version.last_in(log, after=",
        "        Version.last_in(log, after=",
        SERVER_PROGRAM + "a_program_older_than_the_store_is_refused_before_it_starts[release]",
    ),
    Mutant(
        "a-silent-server-counts-as-verified",
        f"{MANAGER}/trust/servers.py",
        "self._names - set(excused)",
        "frozenset()",
        CLUSTER + "a_frozen_node_leaves_a_retirement_unverified_and_its_host_can_be_evicted",
    ),
    Mutant(
        "a-minority-frees-a-name",
        f"{MANAGER}/trust/servers.py",
        "len(self._names) // 2 + 1",
        "len(self._names) // 2",
        REVOCATION_PARTS + "a_survey_needs_a_majority_of_the_servers[1-False]",
    ),
    Mutant(
        "simulated-minority-frees-a-name",
        f"{MANAGER}/trust/servers.py",
        "len(self._names) // 2 + 1",
        "len(self._names) // 2",
        REVOCATIONS + "a_name_is_freed_on_a_majority_of_the_servers_and_not_before[2]",
    ),
    Mutant(
        "only-a-lost-link-starts-the-server",
        f"{MANAGER}/trust/supervisor.py",
        "                self.start_if_down()\n",
        "",
        FULL_DISK + "a_cluster_hosts_own_server_is_back_each_time_that_it_dies",
    ),
    Mutant(
        "a-silent-server-is-killed",
        f"{MANAGER}/trust/supervisor.py",
        "            self._silent = True\n            return None",
        "            self._silent = True\n            return Fault.HUNG",
        FULL_DISK + "a_server_that_stalls_and_goes_on_is_not_ended",
    ),
    Mutant(
        "a-server-is-killed-on-a-full-disk",
        f"{MANAGER}/trust/supervisor.py",
        "self._no_room = room.why_no_room(folder) if worth_a_write else None",
        "self._no_room = None",
        FULL_DISK + "no_server_is_ended_or_started_while_there_is_no_room",
    ),
    Mutant(
        "a-server-is-killed-again-at-once",
        f"{MANAGER}/trust/supervisor.py",
        "if since_last_s < self._pause_s:",
        "if False:",
        FULL_DISK + "a_fault_that_a_restart_does_not_cure_is_met_with_ever_longer_pauses",
    ),
    Mutant(
        "an-older-survey-clears-the-note",
        f"{MANAGER}/trust/unconfirmed.py",
        "(server in confirmed and wanted <= issued_at)",
        "(server in confirmed)",
        REVOCATION_PARTS + "a_survey_of_an_older_list_clears_no_note_of_a_later_one",
    ),
    Mutant(
        "an-entry-from-the-servers-ends-at-the-usual-time",
        f"{MANAGER}/trust/revoker.py",
        "(actor, until or usual)",
        "(actor, usual)",
        REVOCATIONS + "an_entry_that_only_the_servers_still_have_keeps_its_end[takeover]",
    ),
]
