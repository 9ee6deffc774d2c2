"""Faults that the deploys of deploy/stack/ must show: lost tasks, lost requests and old code."""

from smoke.mutants.mutant import KEEPER, MANAGER, Mutant

DEPLOYS = "smoke/stack/test_stack.py::test_deploys_under_load_lose_no_request_and_no_task"

MUTANTS = [
    Mutant(
        "celerys-children-get-the-stop-signal",
        f"{KEEPER}/trees.py",
        "        if not ending.main_only:",
        "        if True:",
        DEPLOYS,
    ),
    Mutant(
        "gunicorn-drops-its-requests-at-a-stop",
        "deploy/stack/fleet.yaml",
        "--workers 2",
        "--workers 2 --graceful-timeout 0",
        DEPLOYS,
    ),
    Mutant(
        "a-deploy-leaves-the-old-release-serving",
        f"{MANAGER}/features/apply/comparison.py",
        '["cwd"] * moved + ',
        "",
        DEPLOYS,
    ),
]
