"""This instance's lease: the proof that it can write, and that no copy of its home serves too."""

from collections.abc import Awaitable, Callable

import anyio

from cotal.errors import Code, CotalError, Reason
from cotal_manager import retries
from cotal_manager.bus import Unreachable
from cotal_manager.concurrency import Broadcast, Wakeup
from cotal_manager.lifecycle.rows import Unreadable
from cotal_manager.log import log
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.mirror import Mirror
from cotal_manager.store.rows import Lease
from cotal_manager.store.table import Table

_RENEWALS_PER_LEASE = 3
_RETRY_S = 0.25
_READS_BACK = 3


class LeaseContested(CotalError):
    def __init__(self, rival: Lease | Unreadable) -> None:
        super().__init__(
            Code.ALREADY_RUNNING,
            f"this instance is being served {_by_whom(rival)}: one of the two homes is a copy",
            "stop the other manager, or start this one in a new, empty home",
        )


class StoreDamaged(CotalError):
    def __init__(self) -> None:
        super().__init__(
            Code.FAILED,
            "the store is damaged: the server acknowledges writes that it cannot read back",
            "stop the server, move its store aside (`broker/store` in its home) and start it "
            "again; running agents are kept, and `cotal restore` brings back the rest",
            Reason.STORE_DAMAGED,
        )


def _by_whom(rival: Lease | Unreadable) -> str:
    if isinstance(rival, Unreadable):
        return "by a manager whose lease this release cannot read"
    return f"from {rival.home} on {rival.machine}"


class LeaseHolder:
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
        self._due_now = Wakeup()
        self._doubts = 0
        self._leases = leases
        self._instance = instance
        self._mine = Lease(
            epoch=epoch, machine=machine, home=home, lifetime_ms=round(lifetime_s * 1000)
        )
        self._lifetime_s = lifetime_s
        self._revision: int | None = None
        self._held_until = float("-inf")
        self._renewed = Broadcast()
        self._last_error = "not yet acquired"
        self.store_is_damaged = False
        """True if the lease could not be read back, and the broker has not been lost since."""

    @property
    def held(self) -> bool:
        return anyio.current_time() < self._held_until

    @property
    def problem(self) -> str | None:
        if self.held:
            return None
        if self.store_is_damaged:
            damage = StoreDamaged()
            return f"{damage.message}; {damage.remedy}"
        return f"no lease: {self._last_error}"

    def require(self) -> None:
        if self.store_is_damaged:
            raise StoreDamaged
        if problem := self.problem:
            raise CotalError(Code.UNREACHABLE, problem, "run `cotal status --components`")

    async def wait_until_held(self) -> None:
        await self._renewed.wait_until(lambda: self.held)

    def doubt(self) -> None:
        """The broker was lost, and may come back with another store. Nothing acts before a look."""
        self._held_until, self._last_error = float("-inf"), "the broker was lost"
        self._revision, self._doubts = None, self._doubts + 1
        self.store_is_damaged = False
        self._due_now.set()

    async def renew(self) -> None:
        """Also acquires. Raises `LeaseContested` if a live rival holds it."""
        doubts, acquiring = self._doubts, self._revision is None
        revision = self._revision if self._revision is not None else await self._await_vacancy()
        # Unless this write is confirmed, the next renewal starts with a read.
        self._revision = None
        sent = anyio.current_time()
        self._mine = self._mine.model_copy(update={"renewals": self._mine.renewals + 1})
        revision = await self._leases.write(self._instance, self._mine, revision)
        self._last_written.keep(self._mine)
        # A plain renewal needs no such check: its compare-and-set has read the last one back.
        damaged = acquiring and not await self._reads_back(revision)
        if doubts != self._doubts:
            raise Unreachable("the broker was lost")
        self.store_is_damaged = damaged
        if damaged:
            self._held_until = float("-inf")
            raise StoreDamaged
        self._revision, self._loss = revision, None
        self._held_until = sent + self._lifetime_s
        self._last_error = "a renewal is unanswered"
        self._renewed.notify()

    async def keep(
        self, reopen: Callable[[], Awaitable[None]], on_regained: Callable[[], None]
    ) -> None:
        """After a failure the store is opened again first, since it may have been lost."""
        period_s, failed = self._lifetime_s / _RENEWALS_PER_LEASE, False
        while True:
            # Counted from when the last renewal was sent: a slow one has used part of its lease.
            due = self._held_until - self._lifetime_s + period_s
            retry_s = self._lifetime_s if self.store_is_damaged else _RETRY_S
            await self._due_now.wait(retry_s if failed else max(0, due - anyio.current_time()))
            failed = failed or self._revision is None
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

    async def _reads_back(self, revision: int) -> bool:
        """It looks more than once, because a cluster's new leader may lag for a moment."""

        async def is_there() -> bool:
            return (await self._leases.read(self._instance)).revision >= revision

        return await retries.every(_RETRY_S).at_most(_READS_BACK).until(is_there)

    async def _await_vacancy(self) -> int:
        row, revision = await self._leases.read(self._instance)
        self._loss = self._loss_shown_by(row) or self._loss
        if self._loss is not None:
            self._held_until = float("-inf")
            await self._on_loss(self._loss)
        if isinstance(row, Lease) and row.model_extra:
            self._mine = row.model_copy(
                update={f: getattr(self._mine, f) for f in Lease.model_fields}
            )
        if row is None or (isinstance(row, Lease) and self._may_replace(row)):
            return revision
        self._held_until = float("-inf")
        log.info("waiting for another holder's lease to expire", held=_by_whom(row))
        # Clocks are never compared: it has expired if its revision stands still on ours.
        for _ in range(2 * _RENEWALS_PER_LEASE):
            await anyio.sleep(self._lifetime_s / (2 * _RENEWALS_PER_LEASE))
            if (await self._leases.read(self._instance)).revision != revision:
                raise LeaseContested(row)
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
