"""What each JWT says. To the server, an omitted limit is 0 and an empty allow list allows all."""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

from cotal import subjects
from cotal.creds import Creds
from cotal.models.launch import Launch
from cotal_manager.trust import jetstream
from cotal_manager.trust.keys import Key, Keyring

FOR_EVER = 32_503_680_000
"""A revocation bars what was issued up to its timestamp. No renewal passes the year 3000."""

_NONE: Mapping[str, int] = {}

_USER_LIMITS = {"subs": -1, "data": -1, "payload": -1}
_ACCOUNT_LIMITS = _USER_LIMITS | {
    "conn": -1,
    "leaf": 0,
    "imports": -1,
    "exports": -1,
    "wildcards": True,
}
_JETSTREAM_LIMITS = {"mem_storage": -1, "disk_storage": -1, "streams": -1, "consumer": -1}


def operator_jwt(keys: Keyring) -> str:
    body = {"system_account": keys.system.public}
    return keys.operator.sign(_claims("operator", keys.operator, "cotal", body))


def system_jwt(keys: Keyring) -> str:
    return keys.operator.sign(_claims("account", keys.system, "SYS", {"limits": _ACCOUNT_LIMITS}))


def control_jwt(keys: Keyring, revoked: Mapping[str, int] = _NONE, issued_at: int = 1) -> str:
    """Return the control account's JWT. By default it is too old to win over any pushed one."""
    limits = _ACCOUNT_LIMITS | _JETSTREAM_LIMITS
    body = {"limits": limits, "revocations": timestamps(revoked)}
    return keys.operator.sign(
        _claims("account", keys.control, "control", body) | {"iat": issued_at}
    )


def agents_jwt(
    keys: Keyring, revoked: Mapping[str, int] = _NONE, issued_at: int = 1, *, copies: int = 0
) -> str:
    """Return the agents' account's JWT. It has JetStream if servers keep `copies` of streams."""
    body: dict[str, Any] = {
        "limits": _ACCOUNT_LIMITS,
        "revocations": timestamps(revoked),
    }
    if copies:
        body["limits"] = _ACCOUNT_LIMITS | jetstream.account_limits(copies)
        body["imports"] = [jetstream.api_import(keys.system.public)]
    return keys.operator.sign(_claims("account", keys.agents, "agents", body) | {"iat": issued_at})


def timestamps(revoked: Mapping[str, int]) -> dict[str, int]:
    """Add each entry's end to its timestamp, so that the servers hold a whole copy of the list."""
    return {actor: FOR_EVER + until for actor, until in revoked.items()}


def entry_end(timestamp: int) -> int | None:
    """Return the end that `timestamps` has added. An earlier release adds none."""
    return timestamp - FOR_EVER if timestamp > FOR_EVER else None


def agent_grants(space: str, alias: str, uid: str, launch: Launch) -> tuple[list[str], list[str]]:
    """Return what one lifecycle may publish to, and what it may subscribe to."""
    publish = [subjects.ANY_INBOX, subjects.agent_commands(space, alias, uid), *launch.publish]
    publish += jetstream.grants(launch)
    return publish, [f"{subjects.inbox(uid)}.>", *launch.subscribe]


def user_creds(
    account: Key,
    user: Key,
    name: str,
    ttl_s: float,
    publish: Sequence[str],
    subscribe: Sequence[str],
    issuer_account: str | None = None,
) -> Creds:
    """Sign a user's JWT. It never grants `resp`, which allows any publish, past deny lists too."""
    body: dict[str, Any] = _USER_LIMITS | {"pub": _only(publish), "sub": _only(subscribe)}
    if issuer_account is not None:
        body |= {"issuer_account": issuer_account}
    return Creds(reissue(account, _claims("user", user, name, body), ttl_s), user.seed)


def reissue(account: Key, claims: dict[str, Any], ttl_s: float) -> str:
    now = time.time()
    return account.sign(claims | {"iat": int(now), "exp": math.ceil(now + ttl_s)})


def _only(allowed: Sequence[str]) -> dict[str, list[str]]:
    return {"allow": list(allowed)} if allowed else {"deny": [">"]}


def _claims(kind: str, subject: Key, name: str, body: dict[str, Any]) -> dict[str, Any]:
    nats = body | {"type": kind, "version": 2}
    if subject.issuer != subject.public:
        nats["signing_keys"] = [subject.issuer]
    return {"iat": int(time.time()), "name": name, "sub": subject.public, "nats": nats}
