"""The commands that hand out trust: operators' credentials, and taps."""

import contextlib
from datetime import UTC, datetime
from pathlib import Path

import anyio

from cotal import commands, subjects
from cotal.access import Access, authority_of
from cotal.errors import Code, CotalError
from cotal.models.hosts import IssueInput, Operator, Operators, Role, Secret
from cotal.models.messages import Empty, Name
from cotal.models.taps import TapInput, TapPermit
from cotal_manager.feature import Core
from cotal_manager.hosts.registry import with_operator
from cotal_manager.store.rows import OperatorEntry, Registry
from cotal_manager.trust import jwts
from cotal_manager.trust.keys import Key, KeyKind

_CLOCK_MARGIN_S = 300
_ANNOUNCE_S = 3.0
_MAX_TAP_TTL_S = 300
"""Nothing revokes a tap's credential, so it is brief."""
_TAP_RENEWALS_PER_TTL = 5


class AccessCommands:
    def __init__(self, core: Core) -> None:
        self._home = core.home
        self._identity = core.identity
        self._keys = core.keys
        self._registry = core.ports.directory.registry
        self._revoker = core.revokers["operators"]
        self._tap_ttl_s = min(core.credentials.ttl_s, _MAX_TAP_TTL_S)
        self._peers = core.reconciler.peers

    async def issue(self, request: IssueInput) -> Secret:
        key, space = Key(KeyKind.USER), self._identity.space
        admin = request.role is Role.ADMIN
        # Neither role reaches the store, or any inbox but its own.
        names = ["*"] if admin else [command.name for command in commands.ALL if command.harmless]
        publish = [subjects.DISCOVERY, *(subjects.command(space, "*", name) for name in names)]
        subscribe = [f"{subjects.inbox(key.public)}.>"]
        creds = jwts.user_creds(
            self._keys.control, key, request.name, request.ttl_ms / 1000, publish, subscribe
        )
        issued, expires = (datetime.fromtimestamp(creds.claims()[k], UTC) for k in ("iat", "exp"))
        entry = OperatorEntry(
            name=request.name,
            role=request.role,
            actor=key.public,
            issued_at=issued,
            expires_at=expires,
            revoked=False,
        )

        def add(registry: Registry) -> Registry:
            old = registry.operators.get(request.name)
            if old is not None and not old.revoked:
                what = f"{request.name} already has a credential"
                remedy = f"run `cotal creds revoke {request.name}` first"
                raise CotalError(Code.CONFLICT, what, remedy)
            return with_operator(registry, request.name, entry)

        # The row is written first, so that no credential exists which could not be revoked.
        await self._registry.update(add)
        # Otherwise another host's history could miss the name behind the first commands.
        with anyio.move_on_after(_ANNOUNCE_S), contextlib.suppress(CotalError):
            await self._peers.announce()
        urls = self._identity.broker.urls
        access = Access(urls, space, authority_of(self._home), creds, Path())
        return Secret(text=access.render(), urls=urls)

    async def list(self, _: Empty) -> Operators:
        operators = (await self._registry.read()).operators
        # A listed credential counts as revoked even if unverified: servers that answer refuse it.
        listed = await self._revoker.read()
        entries = (operators[name] for name in sorted(operators))
        return Operators(operators=[_shown(e, e.revoked or e.actor in listed) for e in entries])

    async def revoke(self, request: Name) -> Operator:
        name = request.name
        entry = (await self._registry.read()).operators.get(name)
        if entry is None:
            what = f"no credential is named {name}"
            raise CotalError(Code.NOT_FOUND, what, "see `cotal creds list`")
        await self._revoker.revoke(entry.actor, int(entry.expires_at.timestamp()) + _CLOCK_MARGIN_S)
        revoked = entry.model_copy(update={"revoked": True})

        def mark(registry: Registry) -> Registry:
            same = name in registry.operators and registry.operators[name].actor == entry.actor
            return with_operator(registry, name, revoked) if same else registry

        await self._registry.update(mark)
        return _shown(entry, True)

    async def tap(self, request: TapInput) -> TapPermit:
        key, ttl_s = Key(KeyKind.USER), self._tap_ttl_s
        creds = jwts.user_creds(self._keys.agents, key, "tap", ttl_s, [], [request.subject])
        renew_after_ms = round(ttl_s * 1000 / _TAP_RENEWALS_PER_TTL)
        return TapPermit(creds=creds.render(), renew_after_ms=renew_after_ms)


def _shown(entry: OperatorEntry, revoked: bool) -> Operator:
    facts = {field: getattr(entry, field) for field in Operator.model_fields}
    return Operator.model_validate(facts | {"revoked": revoked})
