"""Faults in `features/exec/`, and in the client's side of it."""

from smoke.mutants.mutant import MANAGER, Mutant

EXEC = f"{MANAGER}/features/exec"
USE = "smoke/features/exec/test_exec.py::test_"
ENDINGS = "smoke/features/exec/test_exec_endings.py::test_"
REPEATS = USE + "a_repeated_request_runs_nothing_twice_and_a_full_buffer_takes_no_more"

MUTANTS = [
    Mutant(
        "exec-doubles-repeated-input",
        f"{EXEC}/streams.py",
        "new = data[self._received - offset :]",
        "new = data",
        REPEATS,
    ),
    Mutant(
        "exec-buffers-all-output",
        f"{EXEC}/streams.py",
        "len(self._data) < _MAX_OUTPUT_BYTES or",
        "len(self._data) < 20 * _MAX_OUTPUT_BYTES or",
        REPEATS,
    ),
    Mutant(
        "exec-outlives-a-killed-manager",
        f"{EXEC}/supervisor.py",
        'self._end(self._usual_signal, "manager-lost")',
        "pass",
        ENDINGS + "a_killed_manager_leaves_no_command_and_the_next_does_not_run_it_again",
    ),
    Mutant(
        "exec-loses-track-of-a-daemon",
        f"{EXEC}/supervisor.py",
        "libc.become_subreaper()",
        "pass",
        ENDINGS + "what_a_finished_command_leaves_behind_is_ended",
    ),
    Mutant(
        "exec-outlives-its-caller",
        f"{EXEC}/session.py",
        "self.close(EndCause.CALLER_LOST)",
        "pass",
        ENDINGS + "a_caller_that_vanishes_loses_its_command_but_one_that_only_waits_does_not",
    ),
    Mutant(
        "exec-passes-a-stop-off-as-the-commands-own-end",
        "contracts/cotal/execs.py",
        "ending.code is None or ending.cause not in (None, EndCause.INTERRUPTED)",
        "ending.code is None",
        ENDINGS + "a_stopping_manager_ends_the_command_and_says_so",
    ),
    Mutant(
        "exec-records-arguments",
        f"{EXEC}/supervisor.py",
        'os.path.basename(self._order["argv"][0])',
        '" ".join(self._order["argv"])',
        USE + "a_command_gets_the_agents_settings_in_any_state_and_is_in_the_history",
    ),
    Mutant(
        "exec-keeps-the-managers-account",
        f"{EXEC}/session.py",
        "ids=program.ids",
        "ids=None",
        USE + "a_command_runs_under_the_agents_account",
    ),
    Mutant(
        "exec-output-is-open-to-read-only-operators",
        "contracts/cotal/commands.py",
        "execs.Output, mutates=False, secret=True",
        "execs.Output, mutates=False",
        "smoke/features/access/test_access.py::test_the_broker_keeps_a_read_only_operator_from_changing_or_reading_secrets",
    ),
    Mutant(
        "exec-cuts-a-slow-callers-output-short",
        f"{EXEC}/supervisor.py",
        "self._status is not None and self._output_is_full()",
        "False",
        USE + "a_slow_caller_gets_all_that_a_commands_last_process_writes",
    ),
]
