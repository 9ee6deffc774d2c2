"""Tells people what needs them: `cotal notify`. It reads the history, and decides nothing.

`notices` words the events, and `rules` queues them in each receiver's row. The
`controller` does that on the host that `senders` picks, and sends through `webhook` or `shell`.
"""

from cotal import commands as contract
from cotal.models.base import Alias
from cotal_manager.feature import BackedUp, Core, Feature
from cotal_manager.features.notifications.commands import ReceiverCommands
from cotal_manager.features.notifications.controller import Notifier
from cotal_manager.features.notifications.rows import RECEIVERS, ReceiverRow
from cotal_manager.features.notifications.transport import Transport
from cotal_manager.service.responder import Endpoint


def install(core: Core) -> Feature:
    transport = Transport(core.home)
    notifier = Notifier(core, transport)
    receivers = ReceiverCommands(core, notifier, transport)
    return Feature(
        endpoints=[
            Endpoint(contract.ADD_RECEIVER, receivers.add, elsewhere=receivers.host_to_add_on),
            Endpoint(contract.LIST_RECEIVERS, receivers.list),
            Endpoint(contract.REMOVE_RECEIVER, receivers.remove),
            Endpoint(
                contract.TEST_RECEIVER,
                receivers.test,
                writes_rows=False,
                elsewhere=receivers.sender_of,
            ),
        ],
        background={"watch the history for notices": notifier.watch_history},
        sweep=notifier.runner.sweep,
        status=notifier.status,
        backed_up=[BackedUp("receivers", RECEIVERS, Alias, _only_its_target)],
        after_restore=notifier.after_restore,
    )


def _only_its_target(name: str, row: ReceiverRow) -> ReceiverRow:
    """A backup holds no history, so a position in it would mean nothing."""
    return ReceiverRow(target=row.target)
