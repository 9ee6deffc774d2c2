"""`notify add`, `ls`, `rm` and `test`."""

from functools import partial

from cotal.errors import Code, CotalError
from cotal.models.messages import Empty, Name
from cotal.models.notifications import (
    DEFAULT,
    Format,
    Receiver,
    ReceiverInput,
    Receivers,
    Tested,
)
from cotal.text import printable
from cotal_manager.feature import Core
from cotal_manager.features.history.follower import HistoryFollower
from cotal_manager.features.notifications import bodies, notices, senders
from cotal_manager.features.notifications.controller import Notifier
from cotal_manager.features.notifications.outcome import Verdict
from cotal_manager.features.notifications.rows import RECEIVERS, ReceiverRow, Target
from cotal_manager.features.notifications.transport import Transport
from cotal_manager.lifecycle.rows import Unreadable
from cotal_manager.redrive.gate import Fenced
from cotal_manager.service.changes import Changes
from cotal_manager.service.forwarding import check_answers
from cotal_manager.store.bucket import Conflict
from cotal_manager.store.table import UnreadableRow, retry_on_conflict

MAX_RECEIVERS = 32


class ReceiverCommands:
    def __init__(self, core: Core, notifier: Notifier, transport: Transport) -> None:
        self._reconciler = core.reconciler
        self._ports = core.ports
        self._history = core.use(HistoryFollower)
        self._table = core.ports.store.table(RECEIVERS)
        self._notifier = notifier
        self._transport = transport

    async def add(self, request: ReceiverInput) -> Receiver:
        name, target = request.name, self._target(request)
        await Changes(self._reconciler).wait(self._ports.lease.wait_until_held)
        if len({*await self._table.scan_bytes(), name}) > MAX_RECEIVERS:
            what = f"the limit is {MAX_RECEIVERS} receivers"
            raise CotalError(Code.REFUSED, what, "remove one with `cotal notify rm`")
        await self._transport.prepare(target)
        end = await self._history.end()
        new = ReceiverRow(target=target, sender=self._ports.instance, position=end)

        def change(old: ReceiverRow | Unreadable | None) -> ReceiverRow:
            if not isinstance(old, ReceiverRow):
                return new
            is_repeat = old.target.model_copy(update={"host": target.host}) == target
            if not (request.replace or is_repeat):
                what = f"there is already a receiver named {name}"
                raise CotalError(Code.CONFLICT, what, "give --replace, or use another name")
            return old.model_copy(update={"target": target, "setback": None})

        _, row = await self._table.update(name, change)
        self._notifier.runner.engine.trigger(name)
        return self._notifier.view(name, row or new)

    def _target(self, request: ReceiverInput) -> Target:
        usual_format = Format.JSON if request.url is None else bodies.format_for(request.url)
        return Target(
            url=request.url,
            command=request.command,
            cwd=request.cwd,
            format=request.format or usual_format,
            when=list(dict.fromkeys(request.when or [DEFAULT])),
            host=request.host or self._ports.host,
            only_there=request.host is not None,
            console=request.console,
        )

    async def host_to_add_on(self, request: ReceiverInput) -> str | None:
        """Return the other instance that `--on` names, or None to answer here."""
        if request.host in (None, self._ports.host):
            return None
        await self._ports.directory.refresh()
        hosts = self._ports.directory.hosts
        instance = senders.instance_named(hosts, self._ports.host, request.host or "")
        if instance is None:
            raise CotalError(
                Code.NOT_FOUND, f"no host is named {request.host}", "see `cotal hosts`"
            )
        await check_answers(self._reconciler, instance)
        return instance

    async def list(self, _: Empty) -> Receivers:
        names = sorted(await self._table.scan_bytes())
        rows = {name: (await self._table.read(name)).row for name in names}
        readable = {name: row for name, row in rows.items() if isinstance(row, ReceiverRow)}
        return Receivers(receivers=[self._notifier.view(*pair) for pair in readable.items()])

    async def remove(self, request: Name) -> Empty:
        async def delete(name: str) -> None:
            await self._table.delete(name, (await self._table.read(name)).revision)
            if (await self._table.read(name)).row is not None:
                raise Conflict(name)

        await Changes(self._reconciler).wait(self._ports.lease.wait_until_held)
        if (await self._table.read(request.name)).row is None:
            raise _no_such_receiver(request.name)
        await retry_on_conflict(f"the receiver {request.name}", partial(delete, request.name))
        self._notifier.runner.engine.trigger(request.name)
        return Empty()

    async def sender_of(self, request: Name) -> str | None:
        """Return the other instance that sends to the receiver, or None to answer here."""
        row = await self._read(request.name)
        hosts = self._ports.directory.hosts
        sender = row.sender
        if row.target.only_there:
            sender = senders.instance_named(hosts, self._ports.host, row.target.host)
            if sender is None:
                what = f"{request.name} is only for {row.target.host}, which is not in the fleet"
                raise CotalError(Code.REFUSED, what, "add it again, with --replace")
        if sender is None or sender == hosts.me:
            return None
        await check_answers(self._reconciler, sender)
        return sender

    async def test(self, request: Name) -> Tested:
        name, host = request.name, self._ports.host
        target = (await self._read(name)).target
        notice = notices.test(name, host, self._ports.now())
        outcome = None
        with self._reconciler.gate.waiting():
            outcome = await self._transport.send(target, notice)
        if outcome is None:
            raise Fenced
        answer = printable(": ".join(filter(None, (outcome.what, outcome.said))))
        if outcome.verdict is not Verdict.ACCEPTED:
            what = f"{name} did not accept a notice from {host}: {answer}"
            remedy = f"repair the receiver, or change it with `cotal notify add {name} --replace`"
            raise CotalError(Code.FAILED, what, remedy)
        await self._table.update(name, _without_setback)
        self._notifier.runner.engine.trigger(name)
        return Tested(name=name, host=host, id=notice.id, answer=answer)

    async def _read(self, name: str) -> ReceiverRow:
        row = (await self._table.read(name)).row
        if isinstance(row, Unreadable):
            raise UnreadableRow(self._table.key_of(name), row)
        if row is None:
            raise _no_such_receiver(name)
        return row


def _without_setback(row: ReceiverRow | Unreadable | None) -> ReceiverRow | None:
    """The receiver has been seen to work, so the notices that wait need wait no longer."""
    if isinstance(row, ReceiverRow) and row.setback is not None:
        return row.model_copy(update={"setback": None})
    return None


def _no_such_receiver(name: str) -> CotalError:
    return CotalError(Code.NOT_FOUND, f"no receiver is named {name}", "see `cotal notify ls`")
