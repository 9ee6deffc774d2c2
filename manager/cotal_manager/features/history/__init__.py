"""A record of each change, for people. No decision reads it, and no work waits for it.

The manager (`slot_writer`) and the keeper append events to an outbox in the home. The `journal`
delivers that to a `stream` which all hosts share, and `reader` and `audit` read the stream.
Other features record through the `journal`, and read through the `follower`. `stuck_names` and
`lost_hosts` record what nobody writes down, because it is a state that lasts and not a change.
"""

from functools import partial
from typing import Any

from cotal import commands as contract
from cotal_manager.feature import Core, Feature
from cotal_manager.features.history.audit import HistoryAudit
from cotal_manager.features.history.commands import HistoryCommands
from cotal_manager.features.history.follower import HistoryFollower
from cotal_manager.features.history.journal import Journal
from cotal_manager.features.history.lost_hosts import LostHosts
from cotal_manager.features.history.open_outbox import OpenOutbox
from cotal_manager.features.history.reader import HistoryReader
from cotal_manager.features.history.slot_writer import RecordingSlotWriter
from cotal_manager.features.history.stream import HistoryStream
from cotal_manager.features.history.stuck_names import StuckNames
from cotal_manager.redrive.controller import status_of_all
from cotal_manager.service.responder import Endpoint
from cotal_manager.store.listing import AliasListing


def install(core: Core) -> Feature:
    settings, slots, me = core.settings, core.ports.store.slots, core.identity
    outbox = OpenOutbox(core.home.outbox, "manager")
    has_lost_since = core.ports.directory.registry.has_lost_since
    writer = RecordingSlotWriter(slots, outbox, has_lost_since, one_server=core.bucket.one_server)
    bounds = settings.history_retention, settings.history_size
    stream = HistoryStream(core.links.store, me.space, me.broker.replicas, *bounds)
    journal = Journal(core, outbox, writer, stream)
    reader = HistoryReader(stream)
    audit = HistoryAudit(slots, stream, reader, core.bucket.written_at)
    history = HistoryCommands(core.ports, core.reconciler.peers, journal, audit, core.features)
    follower = HistoryFollower(stream, reader, history.try_flush, core.links.service, me.space)
    stuck = StuckNames(core, journal)
    lost = LostHosts(core.reconciler, journal)

    async def sweep(listing: AliasListing) -> None:
        await stuck.runner.sweep(listing)
        await lost.runner.sweep(listing)

    at_its_host = partial(Endpoint[Any, Any], writes_rows=False, elsewhere=history.host_of)
    return Feature(
        endpoints=[
            Endpoint(contract.HISTORY, history.history),
            Endpoint(contract.FLUSH, history.flush),
            Endpoint(contract.JOURNAL_VERIFY, history.verify),
            at_its_host(contract.JOURNAL_STATUS, history.status),
            at_its_host(contract.JOURNAL_DRAIN, history.drain),
            at_its_host(contract.JOURNAL_ROLLBACK, history.rollback),
            at_its_host(contract.JOURNAL_BOOTSTRAP, history.bootstrap),
        ],
        background={"deliver the journal": journal.run},
        before_serving=journal.begin,
        shares=[journal, follower],
        sweep=sweep,
        status=partial(status_of_all, (stuck.runner, lost.runner)),
        warnings=journal.warnings,
        slot_writer=writer,
        on_trouble=stuck.runner.engine.trigger,
        on_keeper_adopted=journal.wake,
        on_seat_changed=lambda alias: journal.wake(),
        after_restore=history.after_restore,
    )
