"""Mail between agents and operators. Start at `writer.py`.

Each name has one row, its mailbox, and every decision about a message is one compare-and-set of
that row. `prompter.py` types mail into a coding tool, `inbox.py` gives it to any other reader, and
`controller.py` drives the first and clears up after both. `rules.py` and `rights.py` are pure.
"""

from datetime import timedelta
from typing import Any

from cotal import commands as contract
from cotal_manager.feature import Core, Feature
from cotal_manager.features.agents.queries import AgentQueries
from cotal_manager.features.mail.controller import MailController
from cotal_manager.features.mail.inbox import InboxCommands
from cotal_manager.features.mail.mailboxes import Mailboxes
from cotal_manager.features.mail.prompter import MailPrompter
from cotal_manager.features.mail.rights import Limits
from cotal_manager.features.mail.writer import MailWriter
from cotal_manager.service.changes import Changes
from cotal_manager.service.responder import Endpoint


def install(core: Core) -> Feature:
    settings = core.settings
    limits = Limits(timedelta(seconds=settings.mail_age), settings.mail_rate, settings.mail_chain)
    boxes = Mailboxes(core)
    prompter = MailPrompter(core, boxes)
    writer = MailWriter(core, boxes, limits)
    controller = MailController(core, boxes, prompter, writer, limits)
    changes, queries = Changes(core.reconciler), core.use(AgentQueries)
    inbox = InboxCommands(core.ports, changes, queries, boxes, prompter, controller)
    handlers: dict[contract.Command[Any, Any], Any] = {
        contract.SEND: writer.send,
        contract.MESSAGE: inbox.message,
        contract.PEEK_MAIL: inbox.peek,
        contract.TAKE_MAIL: inbox.take,
        contract.MARK_READ: inbox.mark_read,
    }
    return Feature(
        endpoints=[
            *(Endpoint(command, handle) for command, handle in handlers.items()),
            Endpoint(contract.MAIL_CHANGED, controller.changed_elsewhere),
        ],
        agent_endpoints=handlers,
        sweep=controller.runner.sweep,
        status=controller.runner.status,
        retirement_step=controller.before_freeing,
        before_reuse=controller.before_reuse,
        on_spec_written=controller.spec_written,
        on_retired=lambda slot: controller.check(slot.alias),
        on_seat_changed=controller.check,
        describe=inbox.describe,
        shares=[writer],
    )
