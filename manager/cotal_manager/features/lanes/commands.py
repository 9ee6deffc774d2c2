"""The commands about lanes. Each writes its request, has the lane's host visit it, and reads."""

import contextlib
import itertools
from collections.abc import Callable
from functools import partial

import anyio

from cotal import commands
from cotal.errors import Code, CotalError
from cotal.lanes import SETTLED
from cotal.models import lanes as n
from cotal.models.messages import Empty, Name
from cotal_manager.features.agents import selection
from cotal_manager.features.jobs.queue_table import no_such_queue
from cotal_manager.features.jobs.rows import QUEUES
from cotal_manager.features.lanes import views
from cotal_manager.features.lanes.controller import LaneController
from cotal_manager.features.lanes.doctor import HostDoctor
from cotal_manager.features.lanes.rows import LANES, WINDOWS, Landing, LaneRow, WindowRow
from cotal_manager.features.lanes.steps import is_open, why_not_land
from cotal_manager.hosts.peers import PeerSilent
from cotal_manager.lifecycle import intents
from cotal_manager.lifecycle.ids import new_id
from cotal_manager.lifecycle.rows import Slot
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.changes import Changes
from cotal_manager.service.requester import asked

MAX_LANES = 256

_HOLD_S = 30.0
_LOOK_EVERY_S = 0.1
_TIME_TO_ANSWER_S = 0.2


class LaneCommands:
    def __init__(
        self, reconciler: Reconciler, controller: LaneController, doctor: HostDoctor
    ) -> None:
        self._reconciler = reconciler
        self._ports = reconciler.ports
        self._store = reconciler.ports.store
        self._lanes = self._store.table(LANES)
        self._windows = self._store.table(WINDOWS)
        self._changes = Changes(reconciler)
        self._controller = controller
        self._doctor = doctor

    async def add(self, request: n.AddInput) -> n.Lane:
        lanes = {k: r for k, r in (await self._lanes.scan()).items() if isinstance(r, LaneRow)}
        await self._check(request, lanes)
        instance, found = await self._doctor.choose_host(request, lanes.values())
        base, name, now = request.base or found.default_branch, request.name, self._ports.now()
        if base not in found.branches or base is None:
            what = f"has no branch {base}" if base else "has no default branch"
            remedy = "name one with --base" if found.branches else "push a first commit to it"
            raise CotalError(Code.REFUSED, f"{request.repo} {what}", remedy)
        for other in request.after:
            if (lanes[other].spec.repo, lanes[other].base) != (request.repo, base):
                raise _refused(name, f"cannot come after {other}: repository or base differ")
        taken = {*found.branches, *(lane.branch for lane in lanes.values())}
        # Git cannot have both a branch and a folder of branches under one name.
        stem = f"lane-{name}" if "lane" in taken else f"lane/{name}"
        taken |= {"/".join(branch.split("/")[:depth]) for branch in taken for depth in (1, 2)}
        names = (stem + f"-{i}" * (i > 1) for i in itertools.count(1))
        task = new_id("task", now)
        row = LaneRow(
            spec=request,
            base=base,
            branch=next(branch for branch in names if branch not in taken),
            host=self._ports.directory.name_of(instance),
            instance=instance,
            checkout=f"{found.folder}/{name}.{task[-6:]}/work",
            task=task,
            asked=asked.get(),
            created_at=now,
        )
        await self._lanes.write(name, row, 0)
        # A long clone is not waited for to the end.
        with contextlib.suppress(PeerSilent), _in_time(_HOLD_S):
            await self._advance(row)
        return await self._view(await self._row(name))

    async def _check(self, request: n.AddInput, lanes: dict[str, LaneRow]) -> None:
        name, launch = request.name, request.launch
        snapshot = await self._changes.read(name)
        is_set = await selection.sets_among(self._store, [name])
        if (
            name in lanes
            or is_set
            or intents.present(snapshot.seen)
            or intents.is_taken(snapshot.slot)
        ):
            what = f"{'a lane' if name in lanes else 'an agent'} is already named {name}"
            raise CotalError(Code.CONFLICT, what, "choose another name, or remove that one")
        if len(lanes) >= MAX_LANES:
            raise CotalError(Code.REFUSED, f"the limit is {MAX_LANES} lanes", "remove some")
        if launch.user is not None or launch.reschedule_after_ms is not None:
            what = "a lane's checkout is in one host's home, so it takes no user and is not moved"
            raise CotalError(Code.INVALID_INPUT, what, "leave that out")
        for other in set(request.after) - lanes.keys():
            raise _no_such_lane(other)
        if (
            request.queue is not None
            and (await self._store.table(QUEUES).read(request.queue)).row is None
        ):
            raise no_such_queue(request.queue)

    async def _row(self, name: str) -> LaneRow:
        return _existing(name, (await self._lanes.read(name)).row)

    def _is_silent(self, lane: LaneRow) -> bool:
        return lane.instance not in self._ports.directory.hosts.live

    async def _view(self, lane: LaneRow) -> n.Lane:
        window_open = await is_open(self._store, lane.spec.window)
        return views.lane(lane, window_open=window_open, silent=self._is_silent(lane))

    async def _advance(self, lane: LaneRow) -> None:
        name = Name(name=lane.spec.name)
        if lane.instance == self._ports.instance:
            await self._changes.wait(partial(self._controller.advance, name))
        elif lane.instance in self._reconciler.peers.worth_asking():
            await self._changes.wait(
                partial(self._reconciler.peers.call, lane.instance, commands.TEND, name)
            )
        else:
            raise PeerSilent(lane.host)

    async def _request(self, name: str, change: Callable[[LaneRow], LaneRow]) -> None:
        await self._changes.wait(self._ports.lease.wait_until_held)
        before, _ = await self._lanes.update(name, lambda row: change(_existing(name, row)))
        with contextlib.suppress(PeerSilent):  # It is recorded, and the wait says so.
            await self._advance(_existing(name, before))

    async def _await(self, name: str, is_over: Callable[[LaneRow], bool]) -> LaneRow | None:
        """Poll the row, so that no news can be missed. Return None if the lane goes."""

        async def look() -> LaneRow | bool:
            if not isinstance(row := (await self._lanes.read(name)).row, LaneRow):
                return True
            if is_over(row):
                return row
            if row.instance not in (self._ports.instance, *self._reconciler.peers.worth_asking()):
                what = f"{PeerSilent(row.host).message}; the request is recorded"
                raise CotalError(Code.UNREACHABLE, what, "see `cotal lane board` once it is back")
            return False

        found = await self._changes.poll(_LOOK_EVERY_S, look)
        return found if isinstance(found, LaneRow) else None

    async def list_lanes(self, _: Empty, agent: Slot | None = None) -> n.Lanes:
        rows = [row for row in (await self._lanes.scan()).values() if isinstance(row, LaneRow)]
        return n.Lanes(
            lanes=[await self._view(r) for r in sorted(rows, key=lambda r: r.created_at)]
        )

    async def wait(self, request: Name, agent: Slot | None = None) -> n.Lane:
        """The answer may come before it has settled. One from a silent host is as last written."""
        row = await self._row(request.name)
        # Its host may be in a long push. What it last wrote is then the answer.
        with contextlib.suppress(PeerSilent), anyio.move_on_after(_HOLD_S):
            await self._advance(row)

        async def has_settled() -> bool:
            return views.state_of(await self._row(request.name)) in SETTLED

        with _in_time(_HOLD_S):
            await self._changes.poll(_LOOK_EVERY_S, has_settled)
        return await self._view(await self._row(request.name))

    async def signal(self, request: n.SignalInput, agent: Slot | None = None) -> n.Lane:
        own = agent.launch.env.get("COTAL_LANE") if agent else None
        if agent is not None and not (own == agent.alias and request.name in (None, own)):
            raise _refused(agent.alias, "may signal only the lane whose agent it is")
        if (name := request.name or own) is None:
            raise CotalError(Code.INVALID_INPUT, "no lane is named", "give its name")

        def signal(row: LaneRow) -> LaneRow:
            if row.landed or not row.started:
                raise _refused(name, f"is {views.state_of(row)}, so there is nothing to check")
            return row.model_copy(update={"signals": row.signals + 1})

        await self._request(name, signal)
        await self._await(name, lambda row: row.signals_seen == row.signals or bool(row.blocker))
        return await self._view(await self._row(name))

    async def land(self, request: Name) -> n.Lane:
        name, row = request.name, await self._row(request.name)
        if row.landed is None:
            await self._advance(row)
            row = await self._row(name)
        if row.landed is None and row.landing is None:
            if why := await why_not_land(self._store, row) or row.blocker:
                raise _refused(name, f"is not landed: {why}")
            wanted = {"landing": Landing(head=row.head or ""), "refusal": None}
            await self._request(
                name, lambda r: r if r.landing or r.landed else r.model_copy(update=wanted)
            )
        if (after := await self._await(name, _is_as_far_as_it_gets)) is None:
            raise _no_such_lane(name)
        if after.landing is not None:
            what = f"{name} may have landed, but its host cannot tell: {after.blocker}"
            raise CotalError(Code.UNREACHABLE, what, "it keeps trying; see `cotal lane board`")
        if after.landed is None:
            raise _refused(name, f"is {after.refusal or 'not landed: it has a new commit'}")
        return await self._view(after)

    async def remove(self, request: n.RemoveInput) -> Empty:
        name, lanes = request.name, await self._lanes.scan()
        unlanded = {k: r for k, r in lanes.items() if isinstance(r, LaneRow) and not r.landed}
        for other, lane in unlanded.items() if name in unlanded and not request.force else ():
            if lane.follows(unlanded[name]):
                raise _refused(name, f"has not landed, and {other} comes after it")
        row, revision = await self._lanes.read(name)
        peer = (
            self._ports.directory.hosts.peers.get(row.instance)
            if isinstance(row, LaneRow)
            else None
        )
        if (
            request.force
            and row is not None
            and (not isinstance(row, LaneRow) or (peer and peer.evicted))
        ):
            await self._lanes.delete(name, revision)  # No host will come to do it.
            return Empty()
        wanted = {"removal": "forced" if request.force else "safe", "refusal": None}
        await self._request(name, lambda row: row.model_copy(update=wanted))
        if (kept := await self._await(name, lambda row: row.removal is None)) is not None:
            remedy = "commit and push that, or pass --force to lose it"
            raise CotalError(Code.REFUSED, f"{name} is {kept.refusal}", remedy)
        return Empty()

    async def set_window(self, request: n.Window) -> n.Window:
        await self._changes.wait(self._ports.lease.wait_until_held)
        _, revision = await self._windows.read(request.name)
        await self._windows.write(request.name, WindowRow(open=request.open), revision)
        return request


def _is_as_far_as_it_gets(lane: LaneRow) -> bool:
    return lane.landing is None or (lane.landing.pushing and lane.blocker is not None)


def _in_time(most_s: float) -> anyio.CancelScope:
    """A wait that leaves the command time to answer."""
    deadline = anyio.current_effective_deadline() - _TIME_TO_ANSWER_S
    return anyio.move_on_at(min(anyio.current_time() + most_s, deadline))


def _existing(name: str, row: object) -> LaneRow:
    if not isinstance(row, LaneRow):
        raise _no_such_lane(name)
    return row


def _no_such_lane(name: str) -> CotalError:
    return CotalError(Code.NOT_FOUND, f"no lane is named {name}", "see `cotal lane board`")


def _refused(name: str, why: str) -> CotalError:
    return CotalError(Code.REFUSED, f"{name} {why}", "see `cotal lane board`")
