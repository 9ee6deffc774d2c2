"""Faults in `cotal import`, and in the expansion of variables that imported files rely on."""

from smoke.mutants.mutant import MANAGER, Mutant

IMPORTERS = "cli/cotal_cli/commands/apply/importers"
CONVERTED = "cli/tests/apply/test_import.py::test_"
APPLIED = "smoke/features/apply/test_imported.py::test_"

MUTANTS = [
    Mutant(
        "an-imported-workers-children-get-the-stop-signal",
        f"{IMPORTERS}/supervisord_program.py",
        "return StopScope.MAIN",
        "return StopScope.TREE",
        APPLIED + "a_supervisord_worker_finishes_its_task_and_reads_unset_variables_at_launch",
    ),
    Mutant(
        "order-only-waits-for-a-failing-program",
        f"{MANAGER}/reconcile/launching/readiness.py",
        "if wait.order_only:",
        "if False:",
        APPLIED + "priority_keeps_the_order_and_no_program_holds_the_later_ones_back",
    ),
    Mutant(
        "order-only-keeps-no-order",
        f"{MANAGER}/reconcile/launching/readiness.py",
        " and not self._unlaunched[wait.group]",
        "",
        APPLIED + "order_only_waits_until_the_other_has_been_launched",
    ),
    Mutant(
        "a-private-fastcgi-socket-is-opened-to-all",
        f"{IMPORTERS}/supervisord_program.py",
        'if scheme == "unix" and',
        "if False and",
        CONVERTED + "a_private_fastcgi_socket_is_not_opened_to_every_user",
    ),
    Mutant(
        "an-env-files-value-is-copied-into-the-fleet-file",
        f"{IMPORTERS}/compose_text.py",
        "if can_wait and not self._is_only_in_shell(name):",
        "if False:",
        CONVERTED + "process_compose_copies_no_secret_from_its_env_file_or_the_shell",
    ),
    Mutant(
        "variables-are-expanded-unasked",
        f"{MANAGER}/reconcile/launching/environment.py",
        "if launch.expand_env:",
        "if True:",
        APPLIED + "variables_are_expanded_only_on_request_and_only_up_to_a_limit",
    ),
]
