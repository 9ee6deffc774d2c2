"""An invitation for a new fleet on somebody's operator-mode deployment.

The fleet gets two accounts of its own there, so that it rewrites nobody else's.
"""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import anyio
from nats.aio.msg import Msg

from cotal.errors import Code, CotalError
from cotal.home import Network
from cotal.text import read_text
from cotal_manager.bus import Link, Route, UnfitServer, Unreachable
from cotal_manager.concurrency import start_task
from cotal_manager.setup.invitation import InvitationWithKeys
from cotal_manager.trust import control_line, jwts, varz
from cotal_manager.trust.keys import AccountSigner, Key, KeyKind, Keyring
from cotal_manager.trust.links import Links, check_greeting, check_version

_PATIENCE_S = 5
_WAIT_FOR_SERVERS_S = 1.0
_SYSTEM_KEY_REFUSED = (
    "it accepts no user that --system-key signs. That must be a key of the system account; with "
    "strict_signing_key_usage, a signing key that has no scope, given with --system-account"
)


def read_key(path: Path, kind: KeyKind) -> Key:
    """Read a key from a file with a bare seed, as nsc keeps it, or with one between markers."""
    letter = {KeyKind.OPERATOR: "O", KeyKind.ACCOUNT: "A"}[kind]
    found = re.search(rf"\bS{letter}[A-Z2-7]{{56}}\b", read_text(path, 64 * 1024))
    try:
        return Key.from_seed(found[0] if found else "")
    except ValueError:
        what = f"{path} holds no {kind.name.lower()} seed, which starts with S{letter}"
        raise CotalError(Code.INVALID_INPUT, what, "name the key's own file") from None


async def invitation(
    host: str, network: Network, authority: str | None, operator: Key, system: Key
) -> InvitationWithKeys:
    keys = replace(Keyring.new(), operator=operator, system=system)
    refusals: list[str] = []
    servers: list[str] = []
    failure: CotalError | None = None
    greeted = False

    def greet(greeting: Mapping[str, Any]) -> None:
        nonlocal greeted
        greeted = False
        check_greeting(network.replicas, greeting)
        greeted = True

    def refused(why: str) -> None:
        # After a fit greeting only a credential is refused, and the first is the system account's.
        blames_key = greeted and not servers
        refusals.append(f"{network.urls[0]}: {_SYSTEM_KEY_REFUSED}" if blames_key else why)
        tasks.cancel_scope.cancel()

    def links() -> Links:
        route = Route(network.urls, authority, greet, refused)
        return Links(keys, route, 600, _PATIENCE_S, network.system_account)

    async with anyio.create_task_group() as tasks:
        system_link = links().system
        start_task(tasks, "keep the system link up", system_link.run)
        try:
            servers += await _server_names(system_link, network.replicas)
            keys = _accepted_keys(keys, await varz.configurations(system_link, servers))
            for jwt in (jwts.control_jwt(keys), jwts.agents_jwt(keys)):
                await _push(system_link, jwt)
            # Only a connection shows that the servers trust the key that signed the accounts.
            store_link = links().store
            start_task(tasks, "keep the store link up", store_link.run)
            await store_link.request("$JS.API.INFO")
            network = replace(network, servers=sorted(servers))
        except CotalError as error:
            failure = error
        tasks.cancel_scope.cancel()
    if refusals or failure:
        why = refusals[0] if refusals else f"{network.urls[0]}: {failure}"
        unreachable = not refusals and isinstance(failure, Unreachable)
        code = Code.UNREACHABLE if unreachable else Code.REFUSED
        raise CotalError(code, f"cannot use the broker at {why}", "see `manager external --help`")
    return InvitationWithKeys(host=host, network=network, seeds=keys.seeds(), authority=authority)


async def _server_names(system: Link, replicas: int) -> Collection[str]:
    replies: dict[str, dict[str, Any]] = {}

    def note(message: Msg) -> bool:
        if message.data:
            reply = json.loads(message.data)
            replies[reply["server"]["name"]] = reply
        return False

    await system.connection()
    with anyio.move_on_after(_WAIT_FOR_SERVERS_S):
        await system.gather("$SYS.REQ.SERVER.PING", b"", note)
    if not replies:
        raise _unfit("no server answers the system account; is that key the system account's?")
    active = max(reply["statsz"].get("active_servers", 0) for reply in replies.values())
    if len(replies) < max(replicas, active):
        raise _unfit(
            f"only {len(replies)} of its servers answer, or there are fewer than --replicas"
        )
    for name, reply in replies.items():
        if name == reply["server"]["id"]:
            raise _unfit(
                "a server has no `server_name`, so it could not be recognised after a restart"
            )
        try:
            check_version(replicas, reply["server"]["ver"])
        except UnfitServer as error:
            raise _unfit(f"server {name}: {error}") from None
    return replies.keys()


def _accepted_keys(keys: Keyring, configurations: Mapping[str, Mapping[str, Any]]) -> Keyring:
    """Return keys that these servers accept, or raise before any account is pushed.

    Signing keys are used only where they must be, because the first release cannot use them.
    """
    strict = False
    for name, configuration in configurations.items():
        if (limit := configuration["max_control_line"]) < control_line.DEFAULT_BYTES:
            raise _unfit(
                f"server {name} has a max_control_line of {limit}, "
                f"and credentials need the default of {control_line.DEFAULT_BYTES} or more"
            )
        for operator in configuration.get("trusted_operators_claim", ()):
            if not operator["nats"].get("strict_signing_key_usage"):
                continue
            if keys.operator.public == operator["sub"]:
                raise _unfit(
                    "its operator has strict_signing_key_usage, so --operator-key must be one of "
                    "its signing keys, and not its identity key"
                )
            strict |= keys.operator.public in operator["nats"].get("signing_keys", ())
    if not strict:
        return keys
    return replace(
        keys,
        control=AccountSigner(keys.control.public, Key(KeyKind.ACCOUNT)),
        agents=AccountSigner(keys.agents.public, Key(KeyKind.ACCOUNT)),
    )


async def _push(system: Link, jwt: str) -> None:
    try:
        reply = json.loads((await system.request("$SYS.REQ.CLAIMS.UPDATE", jwt.encode())).data)
    except Unreachable:
        raise _unfit("it takes no pushed accounts; it needs the resolver `type: full`") from None
    if "error" in reply:
        raise _unfit(f"it refuses a new account: {reply['error'].get('description')}")


def _unfit(why: str) -> CotalError:
    return CotalError(Code.REFUSED, why, "")
