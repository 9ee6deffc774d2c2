"""Kill the keeper or its standby just before or just after a step of their own.

Both processes start from the keeper's code, so `keepers.wired_copy` puts this file into a copy of
that package. A file `armed.STEP.WHEN.VICTIM` in the home asks for one kill. The step itself runs
unchanged, and nothing here supplies a result.
"""

import functools
import os
import signal
import sys
import time

# A step is a function, and optionally the start of its first argument.
STEPS = {
    "write-record": ("records", "SeatRecords.save"),
    "rewrite-sector": ("records", "_rewrite_first_sector"),
    "sync-records": ("records", "SeatRecords.sync"),
    "hold-streams": ("standby_link", "StandbyLink.hold", "streams"),
    "spawn": ("libc", "spawn_session"),
    "spawn-as": ("forking", "spawn"),
    "build-sandbox": ("sandbox.holder", "start"),
    "enter-sandbox": ("sandbox.entry", "spawn"),
    "hold-socket": ("standby_link", "StandbyLink.hold", "listener"),
    "close-socket": ("listeners", "Listeners._close"),
    "hold-pidfd": ("standby_link", "StandbyLink.hold", "leader"),
    "record-event": ("outbox", "Outbox.append"),
    "stage-output": ("staging", "StagingPipe.take_from"),
    "copy-output": ("libc", "tee"),
    "log-output": ("logs", "Writer.write"),
    "record-time": ("log_times", "TimeRecorder.record"),
    "extend-time": ("log_times", "TimeRecorder.extend"),
    "rotate-times": ("log_times", "TimeRecorder._rotate"),
    "rotate-log": ("logs", "Writer._rotate"),
    "feed-screen": ("process_io", "ProcessIO.feed"),
    "stage-input": ("staging", "StagingPipe.fill"),
    "write-input": ("staging", "StagingPipe.send_to"),
    "clear-stage": ("staging", "StagingPipe.clear"),
    "note-exit": ("seat_supervisor", "SeatSupervisor._exited"),
    "save-session": ("next_start", "NextStart.save_report"),
    "settle-session": ("next_start", "NextStart.note_exit"),
    "release-pidfd": ("standby_link", "StandbyLink.release", "leader"),
    "release-streams": ("standby_link", "StandbyLink.release", "streams"),
    "signal": ("trees", "ProcessTrees._advance"),
    "finish-cleanup": ("cleanups", "Cleanups._finished"),
    "remove-record": ("records", "SeatRecords.remove"),
    "replace-state": ("standby_link", "StandbyLink.hold", "state"),
    "start-keeper": ("standby", "Standby._become_keeper"),
    "load-state": ("state", "State._load"),
    "finish-read": ("streams", "OutputReader.finish_interrupted"),
    "serve": ("standby_link", "StandbyLink.serve"),
    "note-status": ("standby", "Standby._note_exit"),
    "become-standby": ("standby_link", "StandbyLink._become_standby"),
    "take-lock": ("standby_link", "take_keepers_lock"),
    "greet": ("standby", "Standby._greet"),
    "try-new-code": ("upgrade", "try_out"),
    "hold-old-code": ("standby_link", "StandbyLink.hold", "old code"),
    "hold-code": ("standby_link", "StandbyLink.hold", "code"),
    "move-standby": ("standby", "Standby._move_to_new_code"),
}


def wire(module):
    """Wrap each step of a module that has just been defined."""
    for step, (name, path, *prefix) in STEPS.items():
        if module.__name__ == f"cotal_keeper.{name}":
            *classes, function = path.split(".")
            owner = getattr(module, *classes) if classes else module
            setattr(owner, function, _wrap(getattr(owner, function), step, prefix))


def _wrap(original, step, prefix):
    @functools.wraps(original)
    def wrapper(*arguments, **options):
        matches = not prefix or arguments[1].startswith(prefix[0])
        if matches:
            _trip(step, "before")
        result = original(*arguments, **options)
        if matches:
            _trip(step, "after")
        return result

    return wrapper


def _trip(step, when):
    for victim in ("itself", "parent"):
        if "--trial" not in sys.argv and _disarm(f"{sys.argv[1]}/armed.{step}.{when}.{victim}"):
            pid = os.getpid() if victim == "itself" else os.getppid()
            os.kill(pid, signal.SIGKILL)
            while os.getppid() == pid:
                time.sleep(0.001)


def _disarm(path):
    try:
        os.unlink(path)
    except FileNotFoundError:
        return False
    return True
