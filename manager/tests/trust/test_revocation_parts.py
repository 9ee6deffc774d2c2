"""The clock that prunes revocations, the majority, and the note of the servers that were silent."""

import contextlib
import json
from itertools import islice
from types import SimpleNamespace as Stub

import anyio
import pytest

from cotal.errors import CotalError
from cotal.home import Home
from cotal_manager.bus import Unreachable
from cotal_manager.store.rows import Store
from cotal_manager.trust.clock import DOUBTS_FOR_S, CautiousClock
from cotal_manager.trust.credentials import Credentials
from cotal_manager.trust.expiries import Expiries
from cotal_manager.trust.servers import Account, AccountServers
from cotal_manager.trust.unconfirmed import UnconfirmedServers
from smoke.simulation.broker import Broker, MemoryBucket
from smoke.simulation.faults import Wire

pytestmark = pytest.mark.anyio


async def test_a_step_back_is_believed_at_once_and_a_step_forward_after_a_day():
    ahead = 0
    clock = CautiousClock(lambda: anyio.current_time() + ahead)

    def lead():
        return round(clock.now() - anyio.current_time())

    assert lead() == 0
    ahead = 3600
    await anyio.sleep(DOUBTS_FOR_S - 1)
    assert lead() == 0
    await anyio.sleep(2)
    assert lead() == 3600
    ahead = -5
    assert lead() == -5


async def test_a_survey_of_an_older_list_clears_no_note_of_a_later_one():
    table = Store(MemoryBucket(Broker(["one"]), Wire(Unreachable))).unconfirmed
    ours, theirs = UnconfirmedServers(table), UnconfirmedServers(table)
    await theirs.update(11, silent=["b", "c"], confirmed=["a"], given_up=[])
    await ours.update(10, silent=[], confirmed=["a", "b", "c"], given_up=[])
    assert await theirs.read() == ["b", "c"]
    await ours.update(11, silent=[], confirmed=["a", "b"], given_up=[])
    assert await theirs.read() == ["c"]
    await ours.update(11, silent=["c"], confirmed=["a", "b"], given_up=["c"])
    assert await theirs.read() == []


@pytest.mark.parametrize(("answering", "is_enough"), [(1, False), (2, True), (3, True)])
async def test_a_survey_needs_a_majority_of_the_servers(answering, is_enough):
    names, at = ["a", "b", "c"], "2030-01-01T00:00:00Z"
    data = {"total": 1, "connections": [{"authorized_user": "manager", "start": at}]}

    async def gather(subject, query, is_last):
        replies = ({"server": {"name": name, "time": at}, "data": data} for name in names)
        heard = [is_last(Stub(data=json.dumps(reply))) for reply in islice(replies, answering)]
        if not any(heard):
            await anyio.sleep(5)
            raise Unreachable("no answer")

    link = Stub(gather=gather, connection=anyio.lowlevel.checkpoint)
    roster, survey = (
        AccountServers(names, link, Account("A", str, link, "manager"), strict=False),
        None,
    )
    with contextlib.suppress(CotalError):
        survey = await roster.survey()
    assert (survey and survey.silent) == (set(names[answering:]) if is_enough else None)


@pytest.mark.parametrize(("names", "stays_brief"), [(None, True), (4000, True), (3000, False)])
async def test_credentials_stay_brief_until_every_host_has_room(tmp_path, names, stays_brief):
    expiries = Expiries(home := Home(tmp_path), 0)
    expiries.begin("uid", brief=True)
    credentials = Credentials(home, None, "s", 3600, expiries, lambda: range(7000), lambda: names)
    with anyio.move_on_after(60):
        await credentials.keep_renewed()
    assert expiries.is_brief("uid") == stays_brief


async def test_a_lifecycles_expiry_is_the_latest_of_its_credentials(tmp_path):
    expiries = Expiries(Home(tmp_path), 0)
    expiries.begin("uid", brief=False)
    for expiry in (100, 300, 200):
        expiries.cover("uid", expiry, 10)
    successor = Expiries(Home(tmp_path), 0)
    assert (expiries.latest_of("uid"), successor.latest_of("uid")) == (300, None)
    assert successor.latest >= 300
