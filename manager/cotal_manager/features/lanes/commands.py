"""The lane commands. Each writes a request, asks the lane's host to act, and reads the result."""

import contextlib
import itertools
from collections.abc import Callable
from functools import partial

import anyio

from cotal import commands
from cotal.errors import Code, CotalError
from cotal.lanes import SETTLED
from cotal.models.lanes import (
    AddInput,
    Diff,
    DiffInput,
    LandInput,
    Lane,
    Lanes,
    RemoveInput,
    SignalInput,
    State,
    Window,
)
from cotal.models.launch import MAX_PATHS
from cotal.models.messages import Empty, Name
from cotal_manager.features.agents import selection
from cotal_manager.features.jobs.queue_table import no_such_queue
from cotal_manager.features.jobs.rows import QUEUES
from cotal_manager.features.lanes import views
from cotal_manager.features.lanes.briefing import rules
from cotal_manager.features.lanes.controller import LaneController
from cotal_manager.features.lanes.doctor import HostDoctor
from cotal_manager.features.lanes.git import diffs
from cotal_manager.features.lanes.git.sandboxed import MAX_OWN_GRANTS, folder_of
from cotal_manager.features.lanes.landing import why_not_land
from cotal_manager.features.lanes.rows import (
    LANES,
    WINDOWS,
    Landing,
    LaneRow,
    WindowRow,
    all_lanes,
    is_open,
    predecessors,
)
from cotal_manager.hosts.peers import PeerSilent
from cotal_manager.lifecycle import intents
from cotal_manager.lifecycle.ids import new_id
from cotal_manager.lifecycle.rows import Slot, Unreadable
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.changes import Changes, leaving_time_to_answer
from cotal_manager.service.forwarding import check_answers
from cotal_manager.service.requester import asked

MAX_LANES = 256

_MAX_WAIT_S = 30.0
_CATCH_UP_S = 10.0
_DIFFS_AT_ONCE = 2
"""Each diff checks out the base branch."""
_POLL_S = 0.1


class LaneCommands:
    def __init__(
        self, reconciler: Reconciler, controller: LaneController, doctor: HostDoctor
    ) -> None:
        self._reconciler = reconciler
        self._peers = reconciler.peers
        self._ports = reconciler.ports
        self._store = reconciler.ports.store
        self._lanes = self._store.table(LANES)
        self._windows = self._store.table(WINDOWS)
        self._changes = Changes(reconciler)
        self._controller = controller
        self._doctor = doctor
        self._diffing = anyio.Semaphore(_DIFFS_AT_ONCE)

    async def add(self, request: AddInput) -> Lane:
        lanes = await all_lanes(self._store)
        await self._check_addable(request, lanes)
        instance, found = await self._doctor.choose_host(request, lanes.values())
        name, now = request.name, self._ports.now()
        base = request.base or found.default_branch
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
        briefing = rules.first() if found.prompts_tool and _is_owed_brief(request) else None
        # A host of an earlier release could not read these keys, and has no use for them.
        needed = {"keep_input": None, "retries": request.retries if briefing else None}
        row = LaneRow(
            spec=request.model_copy(update=needed),
            base=base,
            branch=next(branch for branch in names if branch not in taken),
            host=self._ports.directory.name_of(instance),
            instance=instance,
            checkout=f"{found.folder}/{name}.{task[-6:]}/work",
            task=task,
            asked=asked.get(),
            created_at=now,
            empty_input=None if request.launch.tty or request.keep_input else found.empties_input,
            briefing=briefing,
        )
        await self._lanes.write(name, row, 0)
        # If the clone takes long, the command answers before it has finished.
        with contextlib.suppress(PeerSilent), leaving_time_to_answer(_MAX_WAIT_S):
            await self._advance(row)
        return await self._view(await self._row(name))

    async def _check_addable(self, request: AddInput, lanes: dict[str, LaneRow]) -> None:
        name, launch = request.name, request.launch
        snapshot = await self._changes.read(name)
        is_set = await selection.sets_among(self._store, [name])
        is_agent = intents.present(snapshot.seen) or intents.is_taken(snapshot.slot)
        if name in lanes or is_set or is_agent:
            what = f"{'a lane' if name in lanes else 'an agent'} is already named {name}"
            raise CotalError(Code.CONFLICT, what, "choose another name, or remove that one")
        if len(lanes) >= MAX_LANES:
            raise CotalError(Code.REFUSED, f"the limit is {MAX_LANES} lanes", "remove some")
        if launch.user is not None or launch.reschedule_after_ms is not None:
            what = (
                "a lane cannot run as another user or be rescheduled: its checkout is in one home"
            )
            raise CotalError(Code.INVALID_INPUT, what, "leave out that option")
        if launch.takes_tasks:
            what = "a lane's agent cannot have `takesTasks`: other work would land with its own"
            raise CotalError(Code.INVALID_INPUT, what, "leave out that option")
        if request.keep_input and launch.empty_input:
            what = "a lane's input cannot be both kept open and empty"
            raise CotalError(Code.INVALID_INPUT, what, "leave out one of those options")
        for other in set(request.after) - lanes.keys():
            raise _no_such_lane(other)
        if len(launch.readable or ()) > MAX_PATHS - MAX_OWN_GRANTS:
            what = f"a lane may have at most {MAX_PATHS - MAX_OWN_GRANTS} `readable` paths"
            raise CotalError(Code.INVALID_INPUT, what, "name a folder that holds several")
        for other in () if launch.sandbox else request.after:
            if lanes[other].spec.launch.sandbox and not lanes[other].landed:
                what = f"{name} would run the work of {other}, which is sandboxed, unconfined"
                raise CotalError(Code.REFUSED, what, f"add --sandbox, or land {other} first")
        queues = self._store.table(QUEUES)
        if request.queue is not None and (await queues.read(request.queue)).row is None:
            raise no_such_queue(request.queue)

    async def _row(self, name: str) -> LaneRow:
        return _existing(name, (await self._lanes.read(name)).row)

    async def _view(self, lane: LaneRow) -> Lane:
        window_open = await is_open(self._store, lane.spec.window)
        silent = lane.instance not in self._ports.directory.hosts.live
        may_land = None
        if views.state_of(lane) is State.CHECKED:
            may_land = not (silent or await self._why_refuse_landing(lane))
        return views.lane(lane, window_open=window_open, silent=silent, may_land=may_land)

    async def _why_refuse_landing(self, lane: LaneRow) -> str | None:
        return await why_not_land(self._store, lane) or lane.blocker

    async def _advance(self, lane: LaneRow) -> None:
        name = Name(name=lane.spec.name)
        if lane.instance == self._ports.instance:
            await self._changes.wait(partial(self._controller.advance, name))
        elif lane.instance in self._peers.worth_asking():
            await self._changes.wait(partial(self._peers.call, lane.instance, commands.TEND, name))
        else:
            raise PeerSilent(lane.host)

    async def _request(self, name: str, change: Callable[[LaneRow], LaneRow]) -> None:
        await self._changes.wait(self._ports.lease.wait_until_held)
        before, _ = await self._lanes.update(name, lambda row: change(_existing(name, row)))
        with contextlib.suppress(PeerSilent):  # `_wait_for` reports a silent host.
            await self._advance(_existing(name, before))

    async def _wait_for(self, name: str, is_over: Callable[[LaneRow], bool]) -> LaneRow | None:
        """Poll the row, so that no change is missed. Return None if the lane is removed."""

        async def look() -> LaneRow | bool:
            if not isinstance(row := (await self._lanes.read(name)).row, LaneRow):
                return True
            if is_over(row):
                return row
            if row.instance not in (self._ports.instance, *self._peers.worth_asking()):
                what = f"{PeerSilent(row.host).message}; the request is recorded"
                raise CotalError(Code.UNREACHABLE, what, "see `cotal lane board` once it is back")
            return False

        found = await self._changes.poll(_POLL_S, look)
        return found if isinstance(found, LaneRow) else None

    async def list_lanes(self, _: Empty, agent: Slot | None = None) -> Lanes:
        rows = sorted((await all_lanes(self._store)).values(), key=lambda row: row.created_at)
        return Lanes(lanes=[await self._view(row) for row in rows])

    async def wait(self, request: Name, agent: Slot | None = None) -> Lane:
        """Return the lane once it has settled or has news, or as it is when time runs out."""
        row = await self._row(request.name)
        # The lane's host may be silent, or in a long push.
        with contextlib.suppress(PeerSilent), anyio.move_on_after(_MAX_WAIT_S):
            await self._advance(row)

        async def has_news() -> bool:
            now = await self._row(request.name)
            if agent and agent.alias == request.name and now.briefing and now.briefing.in_turn:
                what = f"the checks of {request.name} run when this turn ends"
                raise CotalError(Code.REFUSED, what, "commit your work, and end the turn")
            return views.state_of(now) in SETTLED or views.progress(now) != views.progress(row)

        with leaving_time_to_answer(_MAX_WAIT_S):
            await self._changes.poll(_POLL_S, has_news)
        return await self._view(await self._row(request.name))

    async def host_for_diff(self, request: DiffInput) -> str | None:
        """Return the other instance that has the lane's checkout, or None to answer here."""
        instance = (await self._row(request.name)).instance
        if instance == self._ports.instance:
            return None
        await check_answers(self._reconciler, instance)
        return instance

    async def diff(self, request: DiffInput) -> Diff:
        # As for a landing, take in what others have pushed to the lane's branch.
        with anyio.move_on_after(_CATCH_UP_S):
            await self._advance(await self._row(request.name))
        row = await self._row(request.name)
        if not row.started:
            raise _refused(request.name, f"is {views.state_of(row)}, so it has no work to show")
        unlanded = [other for other in await predecessors(self._store, row) if not other.landed]
        async with self._diffing:
            folder = folder_of(row, self._ports.environment)
            return await diffs.of_lane(row, folder, unlanded, request)

    async def signal(self, request: SignalInput, agent: Slot | None = None) -> Lane:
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
        await self._wait_for(name, lambda row: row.signals_seen == row.signals or bool(row.blocker))
        return await self._view(await self._row(name))

    async def land(self, request: LandInput) -> Lane:
        name = request.name
        row = await self._row(name)
        if row.landed is None:
            await self._advance(row)
            row = await self._row(name)
        if request.commit is not None and not (row.head or "").startswith(request.commit):
            what = f"{request.commit[:12]} is not, or no longer, the last commit of {name}"
            raise CotalError(Code.CONFLICT, f"{what}; nothing was done", "read its diff again")
        if row.landed is None and row.landing is None:
            if why := await self._why_refuse_landing(row):
                raise _refused(name, f"is not landed: {why}")
            wanted = {"landing": Landing(head=row.head or ""), "refusal": None}
            await self._request(
                name, lambda r: r if r.landing or r.landed else r.model_copy(update=wanted)
            )
        if (after := await self._wait_for(name, _landing_is_over_or_in_doubt)) is None:
            raise _no_such_lane(name)
        if after.landing is not None:
            what = f"{name} may have landed, but its host cannot tell: {after.blocker}"
            raise CotalError(Code.UNREACHABLE, what, "it keeps trying; see `cotal lane board`")
        if after.landed is None:
            raise _refused(name, f"is {after.refusal or 'not landed: it has a new commit'}")
        return await self._view(after)

    async def remove(self, request: RemoveInput) -> Empty:
        name = request.name
        lanes = await all_lanes(self._store)
        if name in lanes and not lanes[name].landed and not request.force:
            for other, lane in lanes.items():
                if not lane.landed and lane.follows(lanes[name]):
                    raise _refused(name, f"has not landed, and {other} comes after it")
        row, revision = await self._lanes.read(name)
        peers = self._ports.directory.hosts.peers
        peer = peers.get(row.instance) if isinstance(row, LaneRow) else None
        if request.force and (isinstance(row, Unreadable) or (peer and peer.evicted)):
            await self._lanes.delete(name, revision)  # No host will ever act on this row.
            return Empty()
        wanted = {"removal": "forced" if request.force else "safe", "refusal": None}
        await self._request(name, lambda row: row.model_copy(update=wanted))
        if (kept := await self._wait_for(name, lambda row: row.removal is None)) is not None:
            remedy = "commit and push that, or pass --force to lose it"
            raise CotalError(Code.REFUSED, f"{name} is {kept.refusal}", remedy)
        return Empty()

    async def set_window(self, request: Window) -> Window:
        await self._changes.wait(self._ports.lease.wait_until_held)
        _, revision = await self._windows.read(request.name)
        await self._windows.write(request.name, WindowRow(open=request.open), revision)
        return request


def _is_owed_brief(request: AddInput) -> bool:
    brief = (request.brief or "").strip()
    return bool(brief) and brief not in map(str.strip, request.launch.command)


def _landing_is_over_or_in_doubt(lane: LaneRow) -> bool:
    return lane.landing is None or (lane.landing.pushing and lane.blocker is not None)


def _existing(name: str, row: object) -> LaneRow:
    if not isinstance(row, LaneRow):
        raise _no_such_lane(name)
    return row


def _no_such_lane(name: str) -> CotalError:
    return CotalError(Code.NOT_FOUND, f"no lane is named {name}", "see `cotal lane board`")


def _refused(name: str, why: str) -> CotalError:
    return CotalError(Code.REFUSED, f"{name} {why}", "see `cotal lane board`")
