"""What one host asks another about many aliases at once, in virtual time."""

import contextlib
from types import SimpleNamespace

import anyio
import pytest

from cotal.errors import Code, CotalError
from cotal.models.peers import DriveInput, Driven, Glance, OtherAlias
from cotal_manager import pipeline
from cotal_manager.features.cluster import peer_commands
from cotal_manager.hosts.drives import MAX_BATCH, DriveBatcher
from cotal_manager.reconcile.multihost.remote_status import RemoteStatusCache

pytestmark = pytest.mark.anyio

NAMES = [f"a-{number}" for number in range(1000)]


class OtherHost:
    """The real `peer-drive` command, over an engine that takes a set time for each alias."""

    def __init__(self, monkeypatch):
        self.requests, self.granted, self.takes_s, self.is_old = [], {}, {}, False
        monkeypatch.setattr(peer_commands, "Changes", lambda _: self)
        directory = SimpleNamespace(hosts=SimpleNamespace(alone=False))
        reconciler = SimpleNamespace(
            ports=SimpleNamespace(directory=directory),
            scheduler=SimpleNamespace(granted=self._grant),
            gate=SimpleNamespace(closed=False),
        )
        self._commands = peer_commands.PeerCommands(reconciler)
        self._batcher = DriveBatcher(self.send)

    @contextlib.contextmanager
    def _grant(self, alias, run):
        if alias == "no-room":
            raise CotalError(Code.FAILED, "b has just filled up", "try again", "not-taken")
        yield
        self.granted[alias] = run

    async def drive_here(self, alias, until, rearm):
        await anyio.sleep(self.takes_s.get(alias, 0.1))

    async def send(self, instance, request):
        self.requests.append(request)
        if self.is_old and request.others:
            raise CotalError(Code.INVALID_INPUT, "it does not know `others`", "upgrade it")
        return Driven.model_validate_json((await self._commands.drive(request)).encode())

    async def drive_all(self, grants):
        """Return each alias's error or None, with the time that it took."""
        outcomes, began = {}, anyio.current_time()

        async def one(alias):
            error = None
            try:
                await self.drive(alias, grants[alias])
            except CotalError as raised:
                error = raised
            outcomes[alias] = error, anyio.current_time() - began

        async with anyio.create_task_group() as tasks:
            for alias in grants:
                tasks.start_soon(one, alias)
                await anyio.wait_all_tasks_blocked()
        return outcomes

    async def drive(self, alias, grant=None):
        await self._batcher.drive("b", DriveInput(alias=alias, until="paused", grant=grant))


@pytest.fixture
def other(monkeypatch):
    return OtherHost(monkeypatch)


async def test_a_lone_drive_waits_for_no_company_and_has_the_released_shape(other):
    assert await other.drive_all({"x": 3}) == {"x": (None, pytest.approx(0.1, abs=1e-6))}
    assert other.requests[0].document() == {"alias": "x", "until": "paused", "grant": 3}


@pytest.mark.parametrize(("is_old", "requests"), [(False, 5), (True, 1004)])
async def test_many_grants_share_requests_unless_the_host_is_of_an_earlier_release(
    other, is_old, requests
):
    other.is_old, grants = is_old, {name: run for run, name in enumerate(NAMES)}

    outcomes = await other.drive_all(grants)

    assert {error for error, _ in outcomes.values()} == {None}
    assert other.granted == grants
    assert len(other.requests) == requests
    assert max(len(request.others or ()) for request in other.requests) == MAX_BATCH - 1


async def test_an_error_in_a_batch_reaches_only_its_own_alias(other):
    outcomes = await other.drive_all(dict.fromkeys(["lone", "x", "no-room", "y"], 1))

    errors = {alias: error.reason for alias, (error, _) in outcomes.items() if error}
    assert errors == {"no-room": "not-taken"}


async def test_a_slow_alias_neither_holds_up_the_others_nor_passes_for_done(other):
    other.takes_s["slow"] = 20

    outcomes = await other.drive_all(dict.fromkeys(["lone", "x", "slow"]))

    assert outcomes["x"] == (None, pytest.approx(1.1, abs=0.01))
    error, _ = outcomes["slow"]
    assert error is not None and error.code == Code.TIMEOUT


async def test_a_busy_host_begins_every_drive_of_a_batch_before_it_answers(other, monkeypatch):
    """A caller whose drive has timed out asks again without `rearm`."""
    begun = []

    async def drive_here(alias, until, rearm):
        begun.append(alias)
        await anyio.sleep(0 if alias == NAMES[0] else 1000)

    monkeypatch.setattr(other, "drive_here", drive_here)
    # Each turn of the loop is longer than the wait for stragglers.
    monkeypatch.setattr(pipeline, "checkpoint", lambda: anyio.sleep(5))
    others = [OtherAlias(alias=name) for name in NAMES[1:100]]
    request = DriveInput(alias=NAMES[0], until="settled", rearm="always", others=others)

    with anyio.move_on_after(100) as held_up:
        await other.send("b", request)

    assert sorted(begun) == sorted(NAMES[:100])
    assert not held_up.cancelled_caught


async def test_a_slow_launch_keeps_its_grant(other):
    other.takes_s["slow"] = 20

    await other.drive_all({"lone": 1, "x": 1, "slow": 2})

    assert other.granted == {"lone": 1, "x": 1, "slow": 2}


async def test_a_drive_is_still_sent_if_the_caller_that_was_to_take_it_along_gives_up(other):
    async def give_up():
        with anyio.move_on_after(0.0001):
            await other.drive("impatient", 1)

    async with anyio.create_task_group() as tasks:
        for task in (lambda: other.drive("lone", 1), give_up, lambda: other.drive("x", 1)):
            tasks.start_soon(task)
            await anyio.wait_all_tasks_blocked()

    assert other.granted == {"lone": 1, "x": 1}


async def test_many_glances_share_requests_that_begin_after_each_of_them():
    asked, heard = [], {}

    async def each(instances, ask):
        return {instance: await ask(instance) for instance in instances}

    async def call(instance, command, request):
        asked.append(request.aliases)
        waiting = dict.fromkeys(request.aliases, str(anyio.current_time()))
        await anyio.sleep(0.1)
        return Glance.model_construct(seats=[], failures=[], waiting=waiting)

    async def glance(alias):
        began = anyio.current_time()
        reports = await cache.ask_about("b", alias)
        heard[alias] = float(reports["b"].glance.waiting[alias]) >= began

    cache = RemoteStatusCache(SimpleNamespace(each=each, call=call))
    async with anyio.create_task_group() as tasks:
        for alias in NAMES[:100]:
            tasks.start_soon(glance, alias)
            await anyio.sleep(0.003)

    assert heard == dict.fromkeys(NAMES[:100], True)
    assert len(asked) == 4
