"""Adopting the keeper, starting one when there is none, and asking it about seats."""

import contextlib
import subprocess
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import dataclass
from functools import partial

import anyio

from cotal import files
from cotal.detach import last_words
from cotal.errors import Code, CotalError, Reason
from cotal.home import Home
from cotal.text import quoted
from cotal_keeper import client, framing, limits
from cotal_keeper.program_files import find_program
from cotal_keeper.protocol import (
    CgroupSupport,
    EndReason,
    Frame,
    Limits,
    ProcessConfig,
    Refusal,
    Refused,
    Seat,
    SeatConfig,
)
from cotal_keeper.sandbox import once
from cotal_manager import retries
from cotal_manager.concurrency import Broadcast, SharedCall, start_task
from cotal_manager.lifecycle.planner import NoAnswer
from cotal_manager.log import log
from cotal_manager.seats.channel import SILENCE_S, Channel, ConnectionLost, KeeperSilent

_AFTER_LOSS_S = 0.005
"""Without this pause, a keeper that greets and then hangs up would be dialled in a spin."""
_MAX_REPEATS = 100
"""A request that itself kills the keeper must not be sent for ever."""
_EARLIER_KEEPERS_CGROUPS = CgroupSupport(
    [], "the running keeper is of an earlier release; run `cotal upgrade`"
)
_REASON_OF_REFUSAL: dict[str, Reason] = {
    Refusal.HALTING: Reason.KEEPER_UNAVAILABLE,
    Refusal.CLEANUP_FAILED: Reason.CLEANUP_FAILED,
}


@dataclass(frozen=True)
class Listener:
    on_adopted: Callable[[], None]
    on_slot_outdated: Callable[[str], None]
    """The alias's seat has finished, or its tool has changed its session."""
    on_restarts: Callable[[int], None]
    on_seat: Callable[[str], None] = lambda alias: None
    on_terminal_output: Callable[[str, bool], None] = lambda alias, at_once: None


class KeeperRefused(CotalError):
    def __init__(self, refusal: Refused) -> None:
        code = Code.CANNOT_START if refusal.code == Refusal.CANNOT_START else Code.FAILED
        reason = _REASON_OF_REFUSAL.get(refusal.code, Reason.KEEPER_REFUSED)
        super().__init__(code, str(refusal), "correct that, and try again", reason)
        self.refusal = refusal.code


def outdated(code: Code, what: str) -> CotalError:
    return CotalError(
        code,
        f"the running keeper is of an earlier release, without {what}",
        "run `cotal upgrade`, which leaves agents running; if it cannot move this keeper, "
        "`cotal down --with-agents` and `cotal up` restart every agent on this host",
    )


class KeeperLink:
    def __init__(self, home: Home, epoch: int, *, start: bool = True) -> None:
        self._home = home
        self._start = start
        self._epoch = epoch
        self._channel: Channel | None = None
        """The connection, which is set only while a keeper is adopted."""
        self._features: list[str] = []
        self.cgroups = _EARLIER_KEEPERS_CGROUPS
        self._line: str | None = None
        """This stays the same while each keeper carries on from the one before."""
        self._changed = Broadcast()
        self._adoptions = 0
        self._why_not_adopted = "it has not answered yet"
        self.child: subprocess.Popen[bytes] | None = None
        self.halting = False
        """True if the adopted keeper is ending its seats, and will exit."""
        self.known: dict[str, Seat] = {}
        """The seats by alias, as last heard: a hint, unless `confirm` has just returned True."""
        self.sockets: dict[str, list[str]] = {}
        """The addresses that the keeper listens on, by alias. They outlast the alias's seat."""
        self._reserved: Counter[str] = Counter()
        self._catch_up = SharedCall(partial(self._ask_unless_silent, "catch-up"))

    @property
    def adopted(self) -> bool:
        return self._channel is not None

    @property
    def problem(self) -> str | None:
        if self._channel is None:
            return self._why_not_adopted
        if self.halting:
            return "it is shutting down"
        return "it has stopped answering" if self._channel.silent else None

    def lacks(self, feature: str) -> bool:
        return self.adopted and feature not in self._features

    def _cannot_enforce(self, wanted: Limits) -> str | None:
        """Return why the adopted keeper cannot enforce these limits, and what to do about it."""
        return limits.unenforceable(wanted, self.cgroups) if self.adopted else None

    async def wait_until_adopted(self) -> None:
        await self._changed.wait_until(lambda: self.adopted)

    async def wait_while_halting(self) -> None:
        """Wait until a halting keeper has exited. It answers meanwhile, but starts nothing."""
        await self._changed.wait_until(lambda: not self.halting)

    async def confirm(self, timeout_s: float) -> bool:
        """Return True if the keeper answers. Its events came first, so `known` is then current."""
        if self.child is not None:
            self.child.poll()  # It has become the standby, which may have been killed since.
        with anyio.move_on_after(timeout_s), contextlib.suppress(KeeperSilent):
            await self.ask("ping")
            return True
        return False

    async def seat(self, alias: str) -> Seat | NoAnswer | None:
        answer = await self._ask_unless_silent("seat", alias=alias)
        return answer if isinstance(answer, NoAnswer) else _seat_in(answer)

    async def confirmed_seat(self, alias: str) -> Seat | NoAnswer | None:
        """Return the seat as its events tell of it, after a request that many callers can share.

        That is as fresh as `seat`, but for the facts that have no event, such as `output_at`.
        """
        if self.lacks("catch-up"):
            return await self.seat(alias)
        answer = await self._catch_up()
        return answer if isinstance(answer, NoAnswer) else self.known.get(alias)

    async def _ask_unless_silent(self, op: str, **fields: object) -> Frame | NoAnswer:
        if self._channel is None:
            return NoAnswer.NOT_YET
        if self._channel.silent:
            # The unanswered request is still in its socket. The answer will show that it is back.
            return NoAnswer.SILENT
        try:
            return await self.ask(op, 0, None, **fields)
        except KeeperSilent:
            return NoAnswer.SILENT if self.adopted else NoAnswer.NOT_YET

    async def origin(self, alias: str, uid: str) -> str | None:
        origin: str | None = (await self.ask("origin", alias=alias, uid=uid))["origin"]
        return origin

    async def mask(self, alias: str, uid: str, text: str) -> str | None:
        """Return the text without the values of the seat's variables, or None if that fails."""
        with contextlib.suppress(CotalError):
            answer = await self.ask("mask", 0, "masking", alias=alias, uid=uid, text=text)
            return str(answer["text"])
        return None

    async def cannot_start(self, program: ProcessConfig) -> str | None:
        """Return what is sure to stop the keeper from starting the program, if anything."""
        if why := self._cannot_enforce(program.limits or Limits()):
            return why
        if program.sandbox is not None:
            return await _cannot_start_in_sandbox(program)
        try:
            # A directory on a dead mount must stall neither the keeper nor this event loop.
            path = await anyio.to_thread.run_sync(find_program, program, abandon_on_cancel=True)
        except Refused as refusal:
            return str(refusal)
        if program.ids is None:
            return None
        uid, gid, *groups = program.ids
        # Only a process of that account can tell what it may do, whatever the modes and ACLs are.
        trial = [
            "/bin/sh",
            "-c",
            'cd "$1" || exit 1; test -x "$2" || exit 2',
            "-",
            program.cwd,
            path,
        ]
        tried = await anyio.run_process(
            trial, check=False, cwd="/", env={}, user=uid, group=gid, extra_groups=groups
        )
        problems = {1: f"enter {quoted(program.cwd)}", 2: f"run {quoted(path)}"}
        problem = problems.get(tried.returncode)
        return problem and f"its `user` is not permitted to {problem}"

    async def start(self, config: SeatConfig) -> None:
        await self._adopted_channel()
        if why := self._cannot_enforce(config.limits):  # An earlier keeper would ignore them.
            raise KeeperRefused(Refused(Refusal.CANNOT_START, why))
        await self.ask("start", **config.frame())

    async def connected(self, seat: Seat) -> None:
        await self.ask("connected", alias=seat.alias, uid=seat.uid, pid=seat.pid)

    async def update(self, alias: str, uid: str, settings: Frame, cwd: str, checksum: int) -> None:
        await self.ask(
            "update", alias=alias, uid=uid, settings=settings, cwd=cwd, checksum=checksum
        )

    async def cannot_listen(self, addresses: list[str], ending: Collection[str]) -> str | None:
        """Return why the sockets could not be had, even once the aliases in `ending` have ended."""
        try:
            if addresses:
                await self.ask("check-sockets", addresses=addresses, ending=list(ending))
        except KeeperRefused as error:
            return error.message
        return None

    async def close_sockets(self, alias: str) -> None:
        await self.ask("keep-sockets", alias=alias, addresses=[])

    @contextlib.asynccontextmanager
    async def keeping_open(self, addresses: Collection[str]) -> AsyncIterator[None]:
        """Keep those of the sockets that are open so during the block, whichever aliases end."""
        held = {address for each in self.sockets.values() for address in each}
        reserved = Counter(held.intersection(addresses))
        self._reserved += reserved
        try:
            if reserved:
                await self.ask("keep-sockets", addresses=sorted(self._reserved))
            yield
        finally:
            self._reserved -= reserved
            if reserved:
                with anyio.CancelScope(shield=True), contextlib.suppress(CotalError):
                    await self.ask("keep-sockets", addresses=sorted(self._reserved))

    async def end(
        self, alias: str, uid: str, grace_s: float, *, main_only: bool = False
    ) -> Seat | None:
        """End the seat's processes, and return its last state, or None if there was no seat."""
        how = {"grace_s": grace_s, "main_only": main_only}
        return _seat_in(await self.ask("end", grace_s, alias=alias, uid=uid, **how))

    async def clean(self, alias: str, uid: str, program: ProcessConfig, timeout_s: float) -> None:
        fields = {"alias": alias, "uid": uid, "program": program.frame(), "timeout_s": timeout_s}
        await self.ask("clean", timeout_s, "sandbox" if program.sandbox else None, **fields)

    async def forget(self, alias: str, uid: str) -> None:
        await self.ask("forget", alias=alias, uid=uid)

    async def await_output(self, alias: str, cursor: str, wait_s: float) -> None:
        await self.ask("await-output", wait_s, alias=alias, cursor=cursor, wait_s=wait_s)

    async def ask(
        self, op: str, takes_s: float = 0, feature: str | None = None, /, **fields: object
    ) -> Frame:
        """Send a request. If the keeper dies, send it again to the one that carries on."""
        for _ in range(_MAX_REPEATS):
            channel = self._channel or await self._adopted_channel()
            line = self._line
            if feature is not None and self.lacks(feature):
                raise outdated(Code.REFUSED, feature)
            try:
                return await channel.ask({"op": op, **fields}, takes_s)
            except Refused as refusal:
                self.halting |= refusal.code == Refusal.HALTING and self.adopted
                raise KeeperRefused(refusal) from None
            except ConnectionLost:
                if line is None:
                    break
                await self._adopted_channel(other_than=channel)
                if self._line != line:
                    break
        raise ConnectionLost

    async def _adopted_channel(self, other_than: Channel | None = None) -> Channel:
        if self._channel in (None, other_than):
            with anyio.move_on_after(SILENCE_S):
                await self._changed.wait_until(lambda: self._channel not in (None, other_than))
        if self._channel is None or self._channel is other_than:
            raise KeeperSilent(f"no keeper: {self._why_not_adopted}")
        return self._channel

    async def run(self, listener: Listener) -> None:
        async def was_adopted() -> bool:
            before = self._adoptions
            await self._connect(listener)
            return self._adoptions > before

        while True:  # Each adoption starts the policy's pauses afresh.
            await retries.RECONNECT.until(was_adopted)
            await anyio.sleep(_AFTER_LOSS_S)

    def ensure_running(self) -> None:
        if self.child is not None:
            if self.child.poll() is None:
                return
            if self.child.returncode > 0:
                self._not_adopted(f"it exited: {last_words(self._home.own_log('keeper'))}")
            self.child = None
        if files.lock_holder(self._home.lock("keeper")) is not None:
            return
        if self._start:
            self.child = client.start(self._home)
            log.info("started the keeper", pid=self.child.pid)
        else:
            self._not_adopted("it is not running, and `start_keeper` is off")

    async def _connect(self, listener: Listener) -> None:
        """Connect to the keeper and adopt it. Return when the connection is refused or lost."""
        try:
            self.ensure_running()
            with framing.short_address(self._home.keeper_socket) as address:
                stream = await anyio.connect_unix(address)
        except (FileNotFoundError, ConnectionError):
            return
        except OSError as error:
            self._not_adopted(f"cannot reach it: {error}")
            return
        channel = Channel(stream, lambda event: self._on_event(event, listener))
        try:
            async with anyio.create_task_group() as tasks:
                scope = tasks.cancel_scope
                start_task(tasks, "adopt the keeper", self._adopt, channel, listener, scope)
                await channel.run()
                if self._channel is not None:
                    self._not_adopted("the connection to it was lost")
                tasks.cancel_scope.cancel()
        finally:
            self._channel, self.halting = None, False
            self._changed.notify()

    async def _adopt(self, channel: Channel, listener: Listener, scope: anyio.CancelScope) -> None:
        def adopt(result: Frame) -> None:
            try:
                hello = client.Hello.parse(result)
            except client.Incompatible as error:
                self._not_adopted(f"{error}; `cotal down --with-agents` ends it")
                return
            self.known = {seat.alias: seat for seat in hello.seats}
            self.sockets = result.get("sockets", {})
            self._channel, self._features = channel, result.get("features", [])
            said = result.get("cgroups")
            self.cgroups = CgroupSupport.parse(said) if said else _EARLIER_KEEPERS_CGROUPS
            self.halting, self._line = hello.halting, hello.line
            self._adoptions += 1
            self._changed.notify()
            log.info("adopted the keeper", pid=hello.pid, seats=len(hello.seats))
            for name in hello.damaged:
                log.warning("damaged seat record", file=name)
            listener.on_adopted()

        try:
            await channel.ask({"op": "hello", "epoch": self._epoch}, on_result=adopt)
        except (KeeperSilent, Refused) as error:
            self._not_adopted(str(error))
        if self._channel is None:
            scope.cancel()

    def _not_adopted(self, why: str) -> None:
        self._channel = None
        if why != self._why_not_adopted:
            log.warning("no keeper", reason=why)
        self._why_not_adopted = why

    def _on_event(self, event: Frame, listener: Listener) -> None:
        if event["event"] == "forgotten":
            self.known.pop(event["alias"], None)
            listener.on_seat(event["alias"])
        elif event["event"] == "sockets":
            self.sockets.pop(event["alias"], None)
            if event["addresses"]:
                self.sockets[event["alias"]] = event["addresses"]
        elif event["event"] == "halting":
            self.halting = True
        elif event["event"] == "tape":
            listener.on_terminal_output(event["alias"], event["at_once"])
        elif event["event"] == "seat" and self._channel is not None:
            seat = Seat.parse(event["seat"])
            before, self.known[seat.alias] = self.known.get(seat.alias), seat
            # A keeper of the first release shows that it is halting only in this way.
            was_running = before is not None and before.fate is None
            self.halting |= seat.fate is EndReason.HALTED and was_running
            listener.on_seat(seat.alias)
            if before is not None and seat.restarts > before.restarts:
                listener.on_restarts(seat.restarts - before.restarts)
            finished = seat.fate is EndReason.FINISHED and (before is None or before.fate is None)
            if finished or (before is not None and seat.session != before.session):
                listener.on_slot_outdated(seat.alias)


def _seat_in(result: Frame) -> Seat | None:
    return None if result["seat"] is None else Seat.parse(result["seat"])


async def _cannot_start_in_sandbox(program: ProcessConfig) -> str | None:
    """Only a real sandbox shows whether this host can make one, and what is to be found in it."""
    trial = once.wrapped(program, is_trial=True)
    tried = await anyio.run_process(
        trial.argv, input=b"\n", check=False, cwd=trial.cwd, env=trial.env
    )
    last_line = tried.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return (last_line or "a trial of its sandbox was killed") if tried.returncode else None
