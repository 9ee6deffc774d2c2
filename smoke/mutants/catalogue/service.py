"""Faults in `service/`."""

from smoke.mutants.mutant import MANAGER, Mutant

REPLIES = "smoke/service/test_replies.py::test_"
STOPPING_MANY = "smoke/features/agents/test_stopping_many.py::test_"
TASKS = "smoke/features/tasks/test_tasks.py::test_"
VIEWS = "smoke/simulation/test_differing_views.py::test_"

MUTANTS = [
    Mutant(
        "a-stop-of-several-names-waits-for-no-feature",
        f"{MANAGER}/service/watched_writes.py",
        " and self.is_settled(at_rest)",
        "",
        STOPPING_MANY + "a_stop_of_several_names_waits_for_a_schedules_run_to_end",
    ),
    Mutant(
        "a-launch-that-its-steward-left-to-another-is-a-conflict",
        f"{MANAGER}/service/across_hosts.py",
        "isinstance(planner.next_launch(slot, spec, self._ports.now()), plans.LaunchHere)",
        "False",
        VIEWS + "a_restart_waits_for_a_steward_that_has_yet_to_find_another_host_silent",
    ),
    Mutant(
        "a-takeover-that-its-steward-has-yet-to-see-is-a-conflict",
        f"{MANAGER}/service/across_hosts.py",
        "self._ports.directory.hosts.takeover_in_s(slot) == 0",
        "False",
        VIEWS + "a_stop_waits_for_a_steward_that_has_yet_to_read_of_an_eviction",
    ),
    Mutant(
        "a-dead-process-passes-for-its-successor",
        f"{MANAGER}/service/agent_endpoints.py",
        "_restarts(message, seat))",
        "seat.restarts)",
        TASKS + "a_late_request_of_a_dead_process_is_not_taken_for_the_next_ones",
    ),
    Mutant(
        "parts-are-sent-unasked",
        f"{MANAGER}/service/replies.py",
        "                await asked.wait()\n",
        "                asked.set()\n",
        REPLIES + "each_part_waits_until_the_caller_asks_for_it",
    ),
    Mutant(
        "every-caller-gets-parts",
        f"{MANAGER}/service/replies.py",
        "elif subjects.PARTS_HEADER in (request.headers or {}):",
        "elif True:",
        REPLIES + "a_caller_that_knows_no_parts_gets_an_error_and_never_a_piece",
    ),
    Mutant(
        "stats-count-no-error",
        f"{MANAGER}/service/responder.py",
        "        return failure\n",
        "        return None\n",
        REPLIES + "stats_count_errors_and_the_time_until_the_answer",
    ),
    Mutant(
        "a-failed-sync-hides-a-refusal",
        f"{MANAGER}/service/responder.py",
        "shield=True), contextlib.suppress(CotalError):",
        "shield=True):",
        REPLIES + "a_sync_that_fails_does_not_hide_why_a_command_was_refused",
    ),
    Mutant(
        "a-closed-connection-keeps-its-endpoints",
        f"{MANAGER}/service/operator_endpoints.py",
        "connection.on_lost = service.release",
        "pass",
        "smoke/service/test_renewals.py::"
        "test_the_endpoints_of_a_closed_connection_are_freed_without_the_collector",
    ),
]
