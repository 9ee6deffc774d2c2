"""Faults in the light path of the `cotal` command."""

from smoke.mutants.mutant import Mutant

CONNECTION = "contracts/cotal/light/connection.py"
MODELS = "contracts/cotal/light/models.py"
SAME = "smoke/features/light_path/test_same_as_full.py::test_"
LOST = "smoke/features/light_path/test_lost_connections.py::test_"
IMPORTS = "smoke/features/light_path/test_imports.py::test_"
AGREE = "contracts/tests/test_light_models.py::test_the_light_models_agree_with_pydantic"

MUTANTS = [
    Mutant(
        "a-lost-connection-passes-for-no-manager",
        CONNECTION,
        '            if not data:\n                self._drop()\n                raise Error("nats: connection closed")',
        "            if not data:\n                self._drop()\n                raise NoRespondersError",
        LOST + "a_change_whose_answer_is_lost_is_not_sent_again",
    ),
    Mutant(
        "a-light-request-goes-to-a-connection-that-was-lost",
        CONNECTION,
        "            while True:\n                self.receive(deadline=0)",
        "            pass",
        LOST + "a_connection_that_was_lost_between_requests_is_made_anew",
    ),
    Mutant(
        "the-blocking-connection-stays-in-the-event-loop",
        CONNECTION,
        "if not waiting.is_blocking():",
        "if False:",
        LOST + "what_was_sent_before_the_event_loop_took_over_is_not_sent_again",
    ),
    Mutant(
        "a-light-connection-ignores-pings",
        CONNECTION,
        'self._send(b"PONG\\r\\n")',
        'self._send(b"\\r\\n")',
        LOST + "a_long_wait_answers_the_servers_pings",
    ),
    Mutant(
        "a-light-connection-does-without-tls",
        CONNECTION,
        'if wants_tls or self._info.get("tls_required"):',
        'if self._info.get("tls_required"):',
        SAME + "a_server_without_tls_never_sees_a_credential_that_asks_for_it",
    ),
    Mutant(
        "a-light-connection-trusts-any-certificate",
        CONNECTION,
        "ssl.create_default_context(cadata=authority)",
        "ssl._create_unverified_context()",
        SAME + "credentials_roles_and_tls_are_the_same",
    ),
    Mutant(
        "ctrl-c-says-nothing-on-the-light-path",
        "contracts/cotal/waiting.py",
        "return KeyboardInterrupt if _is_blocking",
        "return SystemExit if _is_blocking",
        SAME + "ctrl_c_ends_both_alike",
    ),
    Mutant(
        "a-light-model-skips-a-limit",
        MODELS,
        "if not holds(value, bound):",
        "if False:",
        AGREE,
    ),
    Mutant(
        "a-light-model-skips-the-check-of-the-whole",
        MODELS,
        "made = check(made)",
        "pass",
        AGREE,
    ),
    Mutant(
        "the-quick-parser-takes-a-value-for-a-flag",
        "cli/cotal_cli/quick_parser.py",
        "if kind is bool and not equals:",
        "if kind is bool:",
        "cli/tests/test_quick_parser.py::test_an_unusual_word_is_left_to_typer",
    ),
    Mutant(
        "the-light-path-imports-asyncio",
        "contracts/cotal/waiting.py",
        "import sys\n",
        "import asyncio\nimport sys\n",
        IMPORTS + "the_frequent_commands_load_no_slow_library",
    ),
]
