"""This instance's lease: the proof that it can write, and that no copy of its home serves too."""

from collections.abc import Awaitable, Callable

import anyio

from cotal.errors import Code, CotalError
from cotal_manager.bus import Unreachable
from cotal_manager.lifecycle.rows import Unreadable
from cotal_manager.log import log
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.mirror import Mirror
from cotal_manager.store.rows import Lease
from cotal_manager.store.table import Table

_RENEWALS_PER_LEASE = 3
_RETRY_S = 0.25


class Contested(CotalError):
    def __init__(self, rival: Lease) -> None:
        super().__init__(
            Code.ALREADY_RUNNING,
            f"this instance is being served from {rival.home} on {rival.machine}: "
            "one of the two homes is a copy",
            "stop the other manager, or start this one in a new, empty home",
        )


class Tenure:
    """Losing the lease ends no agent. It only makes launches and retirements wait."""

    def __init__(
        self,
        leases: Table[Lease],
        instance: str,
        epoch: int,
        machine: str,
        home: str,
        lifetime_s: float,
        last_written: Mirror[Lease],
        on_loss: Callable[[str], Awaitable[None]],
    ) -> None:
        """`on_loss` is told what has happened to the store, before the lease is taken in it."""
        self._last_written = last_written
        self._on_loss = on_loss
        self._loss: str | None = None
        """Kept until the lease is held: a second loss can take the declaration of the first."""
        self._due_now = anyio.Event()
        self._doubts = 0
        self._leases = leases
        self._instance = instance
        self._mine = Lease(
            epoch=epoch, machine=machine, home=home, lifetime_ms=round(lifetime_s * 1000)
        )
        self._lifetime_s = lifetime_s
        self._revision: int | None = None
        self._held_until = float("-inf")
        self._renewed = anyio.Event()
        self._last_error = "not yet acquired"

    @property
    def held(self) -> bool:
        return anyio.current_time() < self._held_until

    @property
    def problem(self) -> str | None:
        return None if self.held else f"no lease: {self._last_error}"

    def require(self) -> None:
        if problem := self.problem:
            raise CotalError(Code.UNREACHABLE, problem, "run `cotal status --components`")

    async def wait_until_held(self) -> None:
        while not self.held:
            await self._renewed.wait()

    def doubt(self) -> None:
        """The broker was lost, and may come back with another store. Nothing acts before a look."""
        self._held_until, self._last_error = float("-inf"), "the broker was lost"
        self._revision, self._doubts = None, self._doubts + 1
        self._due_now.set()

    async def renew(self) -> None:
        """Also acquires. Raises `Contested` if a live rival holds it."""
        doubts = self._doubts
        revision = self._revision if self._revision is not None else await self._await_vacancy()
        # Unless this write is confirmed, the next renewal starts with a read.
        self._revision = None
        sent = anyio.current_time()
        self._mine = self._mine.model_copy(update={"renewals": self._mine.renewals + 1})
        revision = await self._leases.write(self._instance, self._mine, revision)
        self._last_written.keep(self._mine)
        if doubts != self._doubts:
            raise Unreachable("the broker was lost")
        self._revision, self._loss = revision, None
        self._held_until = sent + self._lifetime_s
        self._last_error = "a renewal is unanswered"
        self._renewed.set()
        self._renewed = anyio.Event()

    async def keep(
        self, reopen: Callable[[], Awaitable[None]], on_regained: Callable[[], None]
    ) -> None:
        """After a failure the store is opened again first, since it may have been lost."""
        period_s, failed = self._lifetime_s / _RENEWALS_PER_LEASE, False
        while True:
            # Counted from when the last renewal was sent: a slow one has used part of its lease.
            due = self._held_until - self._lifetime_s + period_s
            with anyio.move_on_at(anyio.current_time() + _RETRY_S if failed else due):
                await self._due_now.wait()
            failed, self._due_now = failed or self._revision is None, anyio.Event()
            held_until = self._held_until
            try:
                if failed:
                    await reopen()
                await self.renew()
            except CotalError as error:
                if isinstance(error, Conflict):
                    self._held_until = float("-inf")
                if error.message != self._last_error:
                    log.warning("cannot renew the lease", error=error.message)
                self._last_error, failed = error.message, True
                continue
            if failed or held_until <= anyio.current_time():
                log.info("regained the lease")
                on_regained()
            failed = False

    async def release(self) -> None:
        self._held_until = float("-inf")
        if self._revision is not None:
            released = self._mine.model_copy(update={"released": True})
            await self._leases.write(self._instance, released, self._revision)

    async def _await_vacancy(self) -> int:
        row, revision = await self._leases.read(self._instance)
        self._loss = self._loss_shown_by(row) or self._loss
        if self._loss is not None:
            self._held_until = float("-inf")
            await self._on_loss(self._loss)
        if row is None or isinstance(row, Unreadable) or self._may_replace(row):
            return revision
        self._held_until = float("-inf")
        log.info("waiting for another holder's lease to expire", machine=row.machine, home=row.home)
        # Clocks are never compared: it has expired if its revision stands still on ours.
        for _ in range(2 * _RENEWALS_PER_LEASE):
            await anyio.sleep(self._lifetime_s / (2 * _RENEWALS_PER_LEASE))
            if (await self._leases.read(self._instance)).revision != revision:
                raise Contested(row)
        return revision

    def _loss_shown_by(self, row: Lease | Unreadable | None) -> str | None:
        if (last := self._last_written.value) is None or isinstance(row, Unreadable):
            return None
        if row is None:
            return "the store was wiped"
        ours = (row.machine, row.home) == (last.machine, last.home)
        return "the store went back to an older copy" if ours and row.beat < last.beat else None

    def _may_replace(self, row: Lease) -> bool:
        # We hold this home's lock, so an earlier holder from this very home is dead.
        return row.released or (row.machine, row.home) == (self._mine.machine, self._mine.home)
