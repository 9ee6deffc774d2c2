"""Exchanging an invitation for the fleet's keys. `features/invitations` is the other side.

The home makes a key pair, and has it on disk before it asks. The fleet binds the invitation to the
first public key that it is shown, and seals its answer to that. So this home can ask again after a
crash, no other can, and nobody who overhears the answer can read it.
"""

import base64
from datetime import UTC, datetime
from pathlib import Path

import anyio
from nacl.exceptions import CryptoError
from nacl.public import PrivateKey, SealedBox
from nats import errors as nats_errors

from cotal import commands, files, subjects
from cotal.access import Access
from cotal.caller import NotSent, close_quietly, dial
from cotal.errors import Code, CotalError, is_passing
from cotal.exchange import SILENCE_S, Exchange
from cotal.home import Home, damaged
from cotal.models.hosts import RedeemInput, SealedKeys
from cotal_manager import retries
from cotal_manager.setup.invitation import ExpiringInvitation, InvitationWithKeys
from cotal_manager.trust.keys import Keyring

_PATIENCE_S = 10
"""It is well below the time for which the home's other processes wait for the set-up lock."""
_PAUSE_S = 0.25


class _NoAnswer(Exception):
    """The fleet has neither handed over its keys nor refused, so it is worth asking again."""


def join(home: Home, invitation: ExpiringInvitation, path: Path, proxy_url: str | None) -> None:
    """Give the home the fleet's keys, unless it has them. Call this while `setting_up`."""
    if not home.seeds_file.exists():
        key = _own_key(home)
        urls = [proxy_url] if proxy_url else invitation.network.urls
        access = Access(urls, invitation.space, invitation.authority, invitation.creds, path)
        request = RedeemInput(host=invitation.host, public_key=bytes(key.public_key).hex())
        try:
            answer = anyio.run(_ask_patiently, access, request)
        except CotalError as error:
            raise _explained(error, home, invitation, path) from None
        InvitationWithKeys(
            host=invitation.host,
            space=invitation.space,
            network=invitation.network,
            authority=invitation.authority,
            seeds=_unseal(answer, key, invitation),
        ).install(home)
    files.remove(home.join_key)


def _own_key(home: Home) -> PrivateKey:
    if not home.join_key.exists():
        files.replace(home.join_key, bytes(PrivateKey.generate()), durable=True)
    try:
        return PrivateKey(home.join_key.read_bytes())
    except (OSError, CryptoError) as error:
        what = damaged(home.join_key, error).message
        raise CotalError(Code.FAILED, what, "delete it, and join with a new invitation") from None


async def _ask_patiently(access: Access, request: RedeemInput) -> SealedKeys:
    policy = retries.every(_PAUSE_S).within(_PATIENCE_S)
    try:
        return await policy.retry(lambda: _ask(access, request), on=_NoAnswer)
    except _NoAnswer as why:
        remedy = "see that the fleet is up and can be reached, and repeat this with the same home"
        raise NotSent(f"cannot redeem {access.file}: {why}", remedy) from None


async def _ask(access: Access, request: RedeemInput) -> SealedKeys:
    own_commands = subjects.invited_commands(access.space, access.creds.claims()["sub"], "")
    try:
        nats = await dial(access, SILENCE_S)
        try:
            exchange = Exchange(nats, access.space, "", SILENCE_S, own_commands=own_commands)
            return await exchange.call(commands.REDEEM, request)
        finally:
            await close_quietly(nats)
    except nats_errors.NoRespondersError:
        raise _NoAnswer("no manager is running, or only those of an earlier release") from None
    except (nats_errors.Error, OSError):
        raise _NoAnswer("no manager answers") from None
    except CotalError as error:
        if is_passing(error):
            raise _NoAnswer(error.message) from None
        raise


def _explained(
    error: CotalError, home: Home, invitation: ExpiringInvitation, path: Path
) -> CotalError:
    """Say why the broker has refused the credential, since it gives no reason itself."""
    if error.code != Code.BAD_CREDENTIAL:
        return error
    what = f"{path} has been used, withdrawn or replaced: the fleet's broker refuses it"
    if invitation.expires_at <= datetime.now(UTC):
        what = f"{path} expired at {invitation.expires_at:%Y-%m-%d %H:%M:%S} UTC"
    remedy = f"make a new one with `cotal host invite {invitation.host} --out FILE`"
    if home.fleet_file.exists():
        remedy = "this home has joined before: copy keys/seeds.json and any keys/ca.pem from a host"
    return CotalError(Code.REFUSED, what, remedy)


def _unseal(answer: SealedKeys, key: PrivateKey, invitation: ExpiringInvitation) -> str:
    """Return the seeds. Anyone can seal a box, so they must be the invitation's signers."""
    try:
        seeds = SealedBox(key).decrypt(base64.b64decode(answer.sealed)).decode()
        if Keyring.parse(seeds).agents.has_signed(invitation.jwt):
            return seeds
    except (CryptoError, ValueError, TypeError, AttributeError):
        pass
    what = "the answer to the invitation does not hold the keys of the fleet that wrote it"
    raise CotalError(Code.FAILED, what, "check the broker's address, and try again")
