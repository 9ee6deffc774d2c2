"""Faults in the `cotal` package."""

from smoke.mutants.mutant import Mutant

MUTANTS = [
    Mutant(
        "a-contract-changes-without-a-revision",
        "contracts/cotal/models/status.py",
        "    uptime_ms: Count\n",
        "    uptime_ms: float\n",
        "contracts/tests/test_revisions.py::test_the_models_match_the_newest_revision",
    ),
    Mutant(
        "a-copied-home-is-served",
        "contracts/cotal/home.py",
        "if identity is not None and identity.root != str(self.root):",
        "if False:",
        "smoke/setup/test_up_and_down.py::test_a_copied_home_is_refused_while_the_original_serves_and_harms_no_agent",
    ),
    Mutant(
        "old-cycles-wait-for-millions-of-objects",
        "contracts/cotal/collector.py",
        "_OLDER_THRESHOLDS = (0, 1)",
        "_OLDER_THRESHOLDS = (10, 10)",
        "contracts/tests/test_collector.py::test_a_cycle_that_has_lived_long_is_collected_about_as_soon_as_by_default",
    ),
    Mutant(
        "a-subjects-name-passes-for-a-denial",
        "contracts/cotal/denials.py",
        "re.match(words, text)",
        "re.search(words, text)",
        "contracts/tests/test_denials.py::test_only_the_servers_own_words_make_a_denial",
    ),
]
