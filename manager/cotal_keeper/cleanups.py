"""Run each lifecycle's cleanup command, one copy at a time, until it has succeeded once."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from cotal_keeper.ended import EndedLifecycles
from cotal_keeper.hook_process import HookProcess
from cotal_keeper.protocol import ProcessConfig, Refusal, Refused, SandboxConfig
from cotal_keeper.request import Request
from cotal_keeper.services import SeatServices
from cotal_keeper.streams import Sink


class Cleanups:
    def __init__(self, services: SeatServices, ended: EndedLifecycles, empty_folder: Path) -> None:
        self._services = services
        self._ended = ended
        self._empty_folder = empty_folder
        self._running: dict[str, HookProcess] = {}
        for (_, uid), (alias, program, timeout_s) in services.state.of_kind("cleanup"):
            self._run(alias, uid, ProcessConfig.parse(program), timeout_s)

    def __contains__(self, uid: str) -> bool:
        return uid in self._running

    def start(self, alias: str, uid: str, program: ProcessConfig, timeout_s: float) -> None:
        if program.sandbox is not None:
            program = _with_what_is_left(program, program.sandbox)
        elif not os.path.isdir(program.cwd):
            # A repeat may find its directory gone. Use an empty one, where `rm -r ./*` is harmless.
            self._empty_folder.mkdir(mode=0o700, exist_ok=True)
            program = replace(program, cwd=str(self._empty_folder))
        self._run(alias, uid, program, timeout_s)
        self._services.state.put(("cleanup", uid), (alias, program.frame(), timeout_s))

    def answer_when_done(self, request: Request) -> None:
        def answer(failure: str | None) -> None:
            if failure is None:
                request.answer()
            else:
                request.refuse(Refused(Refusal.CLEANUP_FAILED, f"the cleanup command {failure}"))

        self._running[request.uid].waiters.append(answer)

    def interrupt(self) -> None:
        for cleanup in self._running.values():
            cleanup.finish("was interrupted by the keeper's shutdown")

    def _run(self, alias: str, uid: str, program: ProcessConfig, timeout_s: float) -> None:
        sink = Sink(self._services.log_of(alias), lambda _: self._services.on_output(alias))
        cleanup = HookProcess(self._services, uid, sink, key=("cleanup process", uid))
        cleanup.start(program, timeout_s)
        cleanup.waiters.append(partial(self._finished, uid))
        self._running[uid] = cleanup

    def _finished(self, uid: str, failure: str | None) -> None:
        del self._running[uid]
        self._services.state.drop(("cleanup", uid))
        if failure is None:
            self._ended.add(uid, cleaned=True)


def _with_what_is_left(program: ProcessConfig, sandbox: SandboxConfig) -> ProcessConfig:
    """Leave out the paths that are gone. A new sandbox's /dev/shm is an empty folder."""
    sandbox = replace(
        sandbox,
        directory=sandbox.directory or program.cwd,
        writable=list(filter(os.path.exists, sandbox.writable)),
        readable=list(filter(os.path.exists, sandbox.readable)),
    )
    cwd = program.cwd if os.path.isdir(program.cwd) else "/dev/shm"
    return replace(program, cwd=cwd, sandbox=sandbox)
