"""One small program that stands in for each of the four coding tools, so that tests are quick.

It talks to the mock model, sends what the real tool was seen to send, and has the same traps.
`smoke/agents/test_stand_ins.py` compares the two. It imports only the standard library.

It differs in that it asks about every command unless its arguments allow all, and draws only lines.
"""

import sys
from pathlib import Path

_START = """
import importlib, sys
sys.path.append(sys.argv[1])
importlib.import_module(f"smoke.rig.coding.stand_in.{sys.argv[2]}").StandIn(sys.argv[3:]).main()
"""


def command(name):
    return [sys.executable, "-I", "-S", "-c", _START, Path(__file__).parents[4], name]
