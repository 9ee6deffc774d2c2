"""Making, listing, withdrawing and redeeming invitations."""

import base64
from datetime import UTC, datetime

from nacl.exceptions import CryptoError
from nacl.public import PublicKey, SealedBox

from cotal import commands, subjects
from cotal.access import authority_of
from cotal.errors import Code, CotalError
from cotal.models import hosts as h
from cotal.models.messages import Empty, Name
from cotal_manager.feature import Core
from cotal_manager.features.invitations.table import InvitationRow, InvitationTable
from cotal_manager.hosts.registry import MAX_HOSTS
from cotal_manager.log import log
from cotal_manager.setup.invitation import ExpiringInvitation
from cotal_manager.store.table import retry_on_conflict
from cotal_manager.trust import jwts
from cotal_manager.trust.keys import Key, KeyKind


class InvitationCommands:
    def __init__(self, core: Core, table: InvitationTable) -> None:
        self._home = core.home
        self._identity = core.identity
        self._keys = core.keys
        self._now = core.ports.now
        self._table = table

    async def invite(self, request: h.InviteInput) -> h.Invited:
        host, space, key = request.name, self._identity.space, Key(KeyKind.USER)
        await self._check_room_for(host)
        ttl_s = (request.ttl_ms or h.DEFAULT_INVITATION_TTL_MS) / 1000
        publish = [subjects.invited_commands(space, key.public, commands.REDEEM.name)]
        subscribe = [f"{subjects.inbox(key.public)}.>"]
        creds = jwts.user_creds(self._keys.agents, key, "invitation", ttl_s, publish, subscribe)
        issued, expires = (datetime.fromtimestamp(creds.claims()[k], UTC) for k in ("iat", "exp"))
        row = InvitationRow(actor=key.public, issued_at=issued, expires_at=expires)
        replaced = None

        async def write() -> None:
            nonlocal replaced
            earlier, revision = await self._table.read(host)
            if earlier is not None and earlier.actor == row.actor:
                return  # This very write has landed, although it was not acknowledged.
            if earlier is not None:
                if (await self._table.facts()).why_dead(host, earlier) is None:
                    replaced = _shown(host, earlier)
                await self._table.withdraw(host, earlier, revision)
                revision = 0
            await self._table.rows.write(host, row, revision)

        await retry_on_conflict(f"the invitation of {host}", write)
        network = self._identity.broker.for_others()
        invitation = ExpiringInvitation(
            format=2,
            host=host,
            space=space,
            network=network,
            authority=authority_of(self._home),
            fleet=self._keys.control.public,
            expires_at=expires,
            jwt=creds.jwt,
            seed=creds.seed,
        )
        text = invitation.render()
        return h.Invited(text=text, urls=network.urls, expires_at=expires, replaced=replaced)

    async def _check_room_for(self, host: str) -> None:
        rows, facts = await self._table.scan(), await self._table.facts()
        if host in facts.joined:
            what = f"a host is already named {host}"
            raise CotalError(Code.CONFLICT, what, "choose another name, or remove that host first")
        others = [n for n, row in rows.items() if n != host and not facts.why_dead(n, row)]
        if len(others) >= MAX_HOSTS:
            what = f"the limit is {MAX_HOSTS} invitations"
            raise CotalError(Code.TOO_LARGE, what, "withdraw one with `cotal host uninvite`")

    async def list(self, _: Empty) -> h.Invitations:
        rows, facts = sorted((await self._table.scan()).items()), await self._table.facts()
        live = [_shown(host, row) for host, row in rows if not facts.why_dead(host, row)]
        return h.Invitations(invitations=live)

    async def withdraw(self, request: Name) -> h.Invitation:
        host = request.name

        async def attempt() -> h.Invitation:
            row, revision = await self._table.read(host)
            if host in (await self._table.facts()).joined:
                what, remedy = f"{host} has joined already", f"see `cotal host remove {host}`"
                raise CotalError(Code.CONFLICT, what, remedy)
            if row is None:
                what = f"{host} has no invitation"
                raise CotalError(Code.NOT_FOUND, what, "see `cotal host invitations`")
            await self._table.withdraw(host, row, revision)
            return _shown(host, row)

        return await retry_on_conflict(f"the invitation of {host}", attempt)

    async def redeem(self, actor: str, request: h.RedeemInput) -> h.SealedKeys:
        """Answer the holder of the credential `actor`, which the broker has vouched for."""
        # Sealing comes first, so that a key which is of no use does not spend the invitation.
        sealed = _seal(self._keys.seeds(), request.public_key)
        host = request.host

        async def bind() -> None:
            row, revision = await self._table.read(host)
            if row is None or row.actor != actor:
                raise _refusal(f"has been used or withdrawn, has expired, or is not for {host}")
            if why := (await self._table.facts()).why_dead(host, row):
                raise _refusal(why)
            if row.redeemed_by is None:
                bound = {"redeemed_by": request.public_key, "redeemed_at": self._now()}
                await self._table.rows.write(host, row.model_copy(update=bound), revision)
                log.info("an invitation was redeemed", host=host)
            elif row.redeemed_by != request.public_key:
                raise _refusal("has been used by another home, which was sent the fleet's keys")

        await retry_on_conflict("the invitation", bind)
        return h.SealedKeys(sealed=sealed)


def _seal(text: str, public_key: str) -> str:
    try:
        sealed = SealedBox(PublicKey(bytes.fromhex(public_key))).encrypt(text.encode())
    except CryptoError:
        what = "nothing can be sealed to that public key"
        raise CotalError(Code.INVALID_INPUT, what, "send an X25519 public key") from None
    return base64.b64encode(sealed).decode()


def _refusal(why: str) -> CotalError:
    remedy = "make a new one with `cotal host invite NAME --out FILE`"
    return CotalError(Code.REFUSED, f"the invitation {why}", remedy)


def _shown(host: str, row: InvitationRow) -> h.Invitation:
    return h.Invitation(
        host=host, issued_at=row.issued_at, expires_at=row.expires_at, redeemed_at=row.redeemed_at
    )
