"""The five requests of `cotal exec`. `cotal.execs` says how a client uses them."""

import base64
import secrets

import anyio

from cotal.errors import Code, CotalError
from cotal.models import execs
from cotal.models.execs import MAX_CHUNK_BYTES, PATIENCE_S, EndCause
from cotal.models.messages import Empty
from cotal.text import format_duration
from cotal_manager.concurrency import start_task
from cotal_manager.feature import Core
from cotal_manager.features.exec.session import Session
from cotal_manager.features.exec.targets import Targets
from cotal_manager.features.history.journal import Journal
from cotal_manager.service import requester

MAX_SESSIONS = 64

_MAX_WAIT_S = 10.0


class ExecCommands:
    def __init__(self, core: Core, targets: Targets, journal: Journal) -> None:
        self._ports = core.ports
        self._gate = core.reconciler.gate
        self._outbox = core.home.outbox
        self._targets = targets
        self._journal = journal
        self._sessions: dict[str, Session] = {}
        self._opened, self._to_run = anyio.create_memory_object_stream[str](MAX_SESSIONS)

    async def run(self) -> None:
        """Run each session in a task that outlasts the request which opened it."""
        async with self._opened, self._to_run, anyio.create_task_group() as tasks:
            async for token in self._to_run:
                start_task(tasks, "run an exec session", self._run_session, token)

    async def _run_session(self, token: str) -> None:
        await self._sessions[token].run(self._gate)
        del self._sessions[token]

    async def open(self, request: execs.OpenInput) -> execs.Opened:
        target, ports = await self._targets.here(request), self._ports
        if len(self._sessions) >= MAX_SESSIONS:
            what = f"{ports.host} already runs {MAX_SESSIONS} commands of `exec`, its limit"
            raise CotalError(Code.REFUSED, what, "try again later")
        asked = requester.asked.get()
        facts = {
            "alias": target.alias,
            "lifecycleUid": target.lifecycle_uid,
            "requester": asked.requester if asked else None,
            "command": "exec",
        }
        token = secrets.token_hex(16)
        self._sessions[token] = Session(
            target.program, request.terminal, facts, self._outbox, self._journal
        )
        self._opened.send_nowait(token)
        return execs.Opened(
            session=token, instance=ports.instance, name=target.alias, host=ports.host
        )

    async def start(self, request: execs.SessionInput) -> Empty:
        session = self._find(request)
        session.start()
        await session.wait_until(lambda: session.has_started or session.refusal)
        if not session.has_started:
            raise session.refusal or self._unknown_session()
        return Empty()

    async def read(self, request: execs.ReadInput) -> execs.Output:
        session = self._find(request)

        def chunks() -> tuple[bytes, bytes]:
            out = session.stdout.chunk_at(request.stdout_offset)
            return out, session.stderr.chunk_at(request.stderr_offset)

        with anyio.move_on_after(_MAX_WAIT_S):
            await session.wait_until(lambda: any(chunks()) or session.ending)
        out, err = chunks()
        is_all = max(session.stdout.size, session.stderr.size) <= MAX_CHUNK_BYTES
        return execs.Output(
            stdout=base64.b64encode(out).decode(),
            stderr=base64.b64encode(err).decode(),
            ending=session.ending if is_all else None,
        )

    async def write(self, request: execs.WriteInput) -> execs.Written:
        session, data = self._find(request), base64.b64decode(request.base64)
        stdin = session.stdin

        def take() -> bool:
            return stdin.add(request.offset, data, last=request.last)

        with anyio.move_on_after(_MAX_WAIT_S), self._gate.waiting():
            await session.wait_until(lambda: take() or not stdin.wants_more)
        return execs.Written(taken=take(), wants_more=stdin.wants_more)

    async def control(self, request: execs.ControlInput) -> Empty:
        session = self._find(request)
        if request.terminal is not None:
            session.resize(request.terminal)
        if request.end_with is not None:
            session.end(EndCause.INTERRUPTED, request.end_with)
        if request.close:
            session.close(EndCause.INTERRUPTED)
            await session.wait_until(lambda: session.is_over)
        return Empty()

    def _find(self, request: execs.SessionInput) -> Session:
        session = self._sessions.get(request.session)
        if session is None:
            raise self._unknown_session()
        session.heard_at = anyio.current_time()
        return session

    def _unknown_session(self) -> CotalError:
        what = (
            f"the manager of {self._ports.host} has been restarted, "
            f"or heard nothing from this caller for {format_duration(PATIENCE_S)}"
        )
        return CotalError(Code.NOT_FOUND, what, "see `cotal history`")
