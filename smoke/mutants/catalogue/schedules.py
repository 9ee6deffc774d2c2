"""Faults in `features/schedules/`, and in what the core and the jobs do for a schedule."""

from smoke.mutants.mutant import MANAGER, Mutant

FEATURE = f"{MANAGER}/features/schedules"
RULES = "manager/tests/features/schedules/test_schedule_rules.py::test_"
SCHEDULES = "smoke/features/schedules/test_schedules.py::test_"
ONCE = "smoke/features/schedules/test_ticks_run_once.py::test_"
GOES_BACK = ONCE + "a_store_that_goes_back_to_around_a_tick_does_not_run_it_again"

MUTANTS = [
    Mutant(
        "a-schedule-is-launched-as-a-service",
        f"{MANAGER}/lifecycle/planner.py",
        "return plans.Leave()  # Each tick",
        "pass  # Each tick",
        RULES + "the_planner_never_keeps_a_schedule_running",
    ),
    Mutant(
        "a-repeated-hour-runs-its-tick-again",
        "contracts/cotal/schedule.py",
        " if tick > after)",
        ")",
        RULES + "a_time_of_day_runs_once_when_the_clocks_change",
    ),
    Mutant(
        "a-schedule-follows-a-clock-that-is-set-back",
        f"{FEATURE}/rules.py",
        " if time > row.through else row",
        "",
        RULES + "a_clock_that_is_set_back_repeats_no_tick_unless_it_was_far_out",
    ),
    Mutant(
        "a-tick-overlaps-the-run-in-progress",
        f"{FEATURE}/rules.py",
        "if (current := row.current) is None:",
        "if (current := None) is None:",
        SCHEDULES + "a_tick_is_skipped_while_a_run_is_in_progress",
    ),
    Mutant(
        "time-spent-stopped-is-caught-up",
        f"{FEATURE}/rules.py",
        "row = _passed(row, now, me).model_copy",
        "row = row.model_copy",
        SCHEDULES + "only_start_by_name_runs_it_now_and_stop_and_rm_end_its_run",
    ),
    Mutant(
        "start-all-runs-every-schedule",
        f"{MANAGER}/features/agents/scheduled.py",
        "if not request.all:",
        "if True:",
        SCHEDULES + "only_start_by_name_runs_it_now_and_stop_and_rm_end_its_run",
    ),
    Mutant(
        "the-sweep-leaves-schedules-alone",
        f"{FEATURE}/__init__.py",
        "sweep=controller.runner.sweep,",
        "",
        ONCE + "a_new_manager_takes_up_a_schedule_that_was_at_rest",
    ),
    Mutant(
        "a-scheduled-run-that-is-not-queued-in-time-is-given-up",
        f"{MANAGER}/features/jobs/snapshot.py",
        " or self.run.schedule is not None",
        "",
        ONCE + "a_kill_at_a_tick[write-run-after]",
    ),
    Mutant(
        "a-run-is-pruned-before-its-schedule-has-noted-it",
        f"{FEATURE}/__init__.py",
        "jobs.is_awaited_by_its_schedule = controller.awaits",
        "pass",
        ONCE + "a_finished_run_is_kept_until_its_schedule_has_noted_it",
    ),
    Mutant(
        "ticks-from-before-a-loss-are-caught-up",
        f"{FEATURE}/rules.py",
        "_passed(row, moment.loss.at, me).model_copy",
        "row.model_copy",
        GOES_BACK + "[before-True]",
    ),
    Mutant(
        "a-claim-from-before-a-loss-is-submitted-again",
        f"{FEATURE}/steps.py",
        "note.submitted_at < self.moment.loss.at",
        "False",
        GOES_BACK + "[after-True]",
    ),
]
