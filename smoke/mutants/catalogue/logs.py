"""Faults in the times of logs."""

from smoke.mutants.mutant import KEEPER, Mutant

INDEX = "manager/tests/keeper/test_log_times.py::test_"
LINES = "contracts/tests/test_log_lines.py::test_"

MUTANTS = [
    Mutant(
        "a-span-covers-what-another-writer-appended",
        f"{KEEPER}/log_times.py",
        "offset != self._end or not",
        "self._end is None or not",
        INDEX + "what_another_writer_appended_has_no_time_and_is_not_dropped",
    ),
    Mutant(
        "a-span-is-believed-whatever-the-log-holds",
        f"{KEEPER}/log_times.py",
        "_check_of(os.pread(self._fd, check & 0xFF, start)) == check",
        "True",
        INDEX + "a_rewritten_log_takes_no_time_from_what_it_held",
    ),
    Mutant(
        "another-files-index-is-believed",
        f"{KEEPER}/log_times.py",
        "if index.identity == identity:",
        "if True:",
        INDEX + "a_log_that_was_moved_keeps_its_times_and_its_successor_has_its_own",
    ),
    Mutant(
        "times-outlive-a-truncation",
        f"{KEEPER}/log_times.py",
        "break  # It is from before a truncation.",
        "pass",
        INDEX + "a_truncated_log_takes_no_time_from_what_it_held",
    ),
    Mutant(
        "a-span-without-bytes-is-not-cut-back",
        f"{KEEPER}/log_times.py",
        "elif span.start < last.end:",
        "elif False:",
        INDEX + "a_span_whose_bytes_never_arrived_lends_no_time",
    ),
    Mutant(
        "an-index-grows-without-bound",
        f"{KEEPER}/log_times.py",
        "if number >= MAX_SPANS:",
        "if False:",
        INDEX + "a_flood_shares_spans_and_a_full_index_forgets_the_oldest_times",
    ),
    Mutant(
        "since-drops-output-that-has-no-time",
        f"{KEEPER}/logs.py",
        "is_rotated and not has_newer and file.modified_ms + _MTIME_LAG_MS < moment_ms",
        "not has_newer",
        INDEX + "what_another_writer_appended_has_no_time_and_is_not_dropped",
    ),
    Mutant(
        "the-merge-overtakes-a-log-that-has-more",
        "contracts/cotal/log_lines.py",
        "return self.behind and not self.waiting",
        "return False",
        LINES + "the_merge_waits_for_a_log_that_has_more_and_keeps_each_logs_order",
    ),
]
