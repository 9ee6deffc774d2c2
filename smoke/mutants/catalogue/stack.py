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
        "deploy/stack/shop.py",
        "import time\n",
        "import signal, time\nsignal.signal(signal.SIGTERM, signal.SIG_DFL)\n",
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
