"""Making the broker's buckets and streams match a fleet file.

How it works. They have no rows. The server's own configuration of each is the only record, and its
description names the fleet file that owns it. `apply` compares that with the file, refuses the
whole file if any part is unsafe, and then creates or updates each with one request. So a crash
leaves each one as it was or as it was wanted, and the next `apply` does the rest.

Why no data is lost.

- Nothing here deletes. One that a file no longer declares is only reported.
- Each change is planned and made under the fleet's lock, so it starts from what is there.
- The server drops whatever is beyond a lowered limit, and agents may be writing. So the stream is
  first closed to writes, by taking its subjects away, and only then measured and changed. That
  is the one change with two steps: `look_after` reopens a stream that a crash has left closed.
- An earlier release's manager turns JetStream off whenever it pushes the account's JWT. The server
  keeps the files, and `look_after` turns it on again.
"""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime

import anyio

from cotal.errors import Code, CotalError
from cotal.models.fleet import ApplyInput
from cotal.models.launch import Launch
from cotal.models.streams import StreamChange
from cotal_manager.concurrency import Wakeup
from cotal_manager.features.streams import rules
from cotal_manager.features.streams.account import AgentsJetStream
from cotal_manager.features.streams.hosts import BrokerHosts
from cotal_manager.features.streams.lock import ChangeLock
from cotal_manager.features.streams.rules import Config, Existing, Name
from cotal_manager.log import log
from cotal_manager.store.listing import AliasListing

_LOOK_EVERY_S = 60
_LOOK_AGAIN_S = 2


class Declarations:
    def __init__(self, account: AgentsJetStream, hosts: BrokerHosts, lock: ChangeLock) -> None:
        self._account = account
        self._hosts = hosts
        self._lock = lock
        self._look_now = Wakeup()

    async def apply(
        self, request: ApplyInput, owner: str, owns: Callable[[str], bool]
    ) -> list[StreamChange]:
        """Return the changes, and make them unless it is a dry run."""
        declared = rules.declared_in(request.fleet)
        named = {name for group in request.fleet.groups for name in rules.named_by(group.launch)}
        if not (declared or named):
            return await self._left_behind(owns)
        await self._hosts.check_fit()
        may_write = declared and not request.dry_run
        async with self._lock.held() if may_write else contextlib.nullcontext():
            existing = await self._account.read()
            _check_exist(named - declared.keys(), existing)
            broker = await self._account.broker()
            changes, writes = [], {}
            for name, spec in declared.items():
                wanted = rules.config_of(name, spec, owner, broker)
                found = existing.get(name)
                may_change = found is None or owns(found.owner) or request.adopt
                change = _change(name, found, wanted, may_change=may_change)
                changes.append(change)
                if may_change and (change.action != "unchanged" or existing[name].owner != owner):
                    writes[name] = wanted
            await self._check_room(existing, writes)
            if may_write:
                await self._write(existing, writes)
        return changes + _kept({n: e for n, e in existing.items() if n not in declared}, owns)

    async def check_named(self, launch: Launch) -> None:
        if named := rules.named_by(launch):
            await self._hosts.check_fit()
            _check_exist(named, await self._account.read())

    async def sweep(self, _: AliasListing) -> None:
        if self._lock.was_seen_held:
            self._look_now.set()

    async def look_after(self) -> None:
        while True:
            try:
                if self._lock.was_seen_held or await self._holds_a_closed_one():
                    async with self._lock.held():
                        await self._reopen(await self._account.read())
            except CotalError:
                await anyio.sleep(_LOOK_AGAIN_S)  # Status already reports a broker that is down.
            else:
                await self._look_now.wait(_LOOK_EVERY_S)

    async def _holds_a_closed_one(self) -> bool:
        """A power cut can lose the lock's row. Reading also turns JetStream on, if it is off."""
        existing = await self._account.read() if self._account.has_files_here else {}
        return any(found.config["subjects"] == _closed(name) for name, found in existing.items())

    async def _left_behind(self, owns: Callable[[str], bool]) -> list[StreamChange]:
        """This is only a reminder, so it never holds up a file that has no use for them."""
        if self._account.has_files_here:
            with contextlib.suppress(CotalError):
                return _kept(await self._account.read(), owns)
        return []

    async def _check_room(self, existing: dict[Name, Existing], writes: dict[Name, Config]) -> None:
        before = {name: found.config["max_bytes"] for name, found in existing.items()}
        after = before | {name: config["max_bytes"] for name, config in writes.items()}
        # What is declared already stays usable, however full the disk has become since.
        if any(size > before.get(name, 0) for name, size in after.items()):
            rules.check_totals(after.values())
            stored = sum(found.size_bytes for found in existing.values())
            rules.check_affordable(after.values(), stored, await self._hosts.free_bytes())

    async def _write(self, existing: dict[Name, Existing], writes: dict[Name, Config]) -> None:
        def growth(name: Name) -> int:
            before = existing[name].config["max_bytes"] if name in existing else 0
            return int(writes[name]["max_bytes"] - before)

        for name in sorted(writes, key=growth):  # Room is given back before it is taken.
            if name not in existing:
                await self._account.create(name, writes[name])
            elif rules.tightens(existing[name], writes[name]):
                await self._tighten(name, existing[name].config, writes[name])
            else:
                await self._update(name, writes[name])

    async def _tighten(self, name: Name, before: Config, wanted: Config) -> None:
        outcome = before | {"subjects": name.subjects}
        # A newer apply, or the caller's time-out, must not leave it closed.
        with anyio.CancelScope(shield=True):
            try:
                await self._update(name, before | {"subjects": _closed(name)})
                rules.check_loses_nothing(name, await self._account.read_one(name), wanted, _now())
                outcome = wanted
            finally:
                await self._update(name, outcome)

    async def _update(self, name: Name, config: Config) -> None:
        await self._lock.confirm()
        await self._account.update(name, config)

    async def _reopen(self, existing: dict[Name, Existing]) -> None:
        for name, found in existing.items():
            if found.config["subjects"] == _closed(name):
                await self._update(name, found.config | {"subjects": name.subjects})
                log.info("reopened a stream that was left closed", stream=name.stream)


def _change(
    name: Name, found: Existing | None, wanted: Config, *, may_change: bool
) -> StreamChange:
    note = rules.note_on(wanted)
    if found is None:
        return StreamChange(kind=name.kind, name=name.name, action="create", note=note)
    if not (fields := rules.differences(found, wanted)):
        return StreamChange(kind=name.kind, name=name.name, action="unchanged")
    if not may_change:
        raise CotalError(
            Code.CONFLICT,
            f"{name} belongs to the fleet {found.owner}, and differs here in {', '.join(fields)}",
            "name it under an agent without declaring it, or take it over with --adopt",
        )
    rules.check_loses_nothing(name, found, wanted, _now())
    return StreamChange(kind=name.kind, name=name.name, action="update", fields=fields, note=note)


def _kept(undeclared: Mapping[Name, Existing], owns: Callable[[str], bool]) -> list[StreamChange]:
    own = sorted(name for name, found in undeclared.items() if owns(found.owner))
    return [StreamChange(kind=name.kind, name=name.name, action="keep") for name in own]


def _check_exist(named: Iterable[Name], existing: Mapping[Name, Existing]) -> None:
    for kind, name in sorted(each for each in named if each not in existing):
        remedy = f"declare it under `{kind}s` at the top of a fleet file, and apply that"
        raise CotalError(Code.NOT_FOUND, f"no {kind} is named {name}", remedy)


def _closed(name: Name) -> list[str]:
    """Return subjects that no credential can be granted. A stream must have some."""
    return [f"$CLOSED.{name.stream}"]


def _now() -> datetime:
    return datetime.now(UTC)
