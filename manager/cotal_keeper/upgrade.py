"""Have another installation prove that it can carry on from this keeper, and get its code."""

import os
import subprocess

from cotal.home import Home
from cotal.text import format_duration, printable
from cotal_keeper import libc, standby
from cotal_keeper.protocol import Limits, ProcessConfig, Refusal, Refused
from cotal_keeper.standby import Descriptors
from cotal_keeper.state import CONTAINED_FORMAT, FORMAT, State

TRIAL = "--trial"
"""With this flag, a keeper loads the state, changes nothing, and prints an image of its code."""

_TRIAL_S = 20


def note_format(state: State) -> None:
    """Keep the state from a release that would restart its agents unconfined."""
    programs = [frame()["program"] for _, frame in state.of_kind("config")]
    programs += [program for _, (_, program, _) in state.of_kind("cleanup")]
    is_contained = any(_is_contained(ProcessConfig.parse(program)) for program in programs)
    state.put(("format",), CONTAINED_FORMAT if is_contained else FORMAT)


def _is_contained(program: ProcessConfig) -> bool:
    limits = program.limits or Limits()
    return bool(program.sandbox or limits.cores or limits.processes)


def try_out(home: Home, held: Descriptors, python: str, path: str) -> int:
    """Return an image of the installation's code, or raise `Refused` with the reason.

    This blocks the keeper, so that the state and the descriptors agree while the child reads them.
    """
    table, image = libc.memory_file("table"), libc.memory_file("code")
    try:
        handover = standby.hand_over(table, held, [0])
        trial = subprocess.run(
            [python, "-P", *standby.OPTIONS, "-m", "cotal_keeper", home.root, TRIAL],
            env=os.environ | {standby.HANDOVER: handover, "PYTHONPATH": path},
            pass_fds=[table, *(fd for descriptors in held.values() for fd in descriptors)],
            stdout=image,
            stderr=subprocess.PIPE,
            timeout=_TRIAL_S,
        )
        if trial.returncode == 0:
            standby.about({"code": [image]})
            return image
        last_line = trial.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        why = printable(last_line[:300]) or f"it exited with status {trial.returncode}"
    except subprocess.TimeoutExpired:
        why = f"it took longer than {format_duration(_TRIAL_S)}"
    except (OSError, ValueError, EOFError) as error:
        why = str(error)
    finally:
        os.close(table)
    os.close(image)
    raise Refused(Refusal.CANNOT_UPGRADE, f"the new code cannot load the keeper's state: {why}")
