"""The JetStream of the agents' account, as the manager calls it."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

import anyio

from cotal import subjects
from cotal.errors import Code, CotalError, Reason
from cotal_manager import retries
from cotal_manager.bus import Unreachable
from cotal_manager.feature import Core
from cotal_manager.features.streams.rules import Broker, Config, Existing, Name
from cotal_manager.log import log
from cotal_manager.store.stream import ApiError, Stream, parse_reply
from cotal_manager.trust import jetstream, jwts
from cotal_manager.trust.keys import Key, KeyKind

_NOT_ENABLED = 10039


class AgentsJetStream:
    """It connects on first use, so a fleet with no bucket or stream has no such connection."""

    def __init__(self, core: Core) -> None:
        user, ttl_s = Key(KeyKind.USER), core.settings.credential_ttl
        grants = ["$JS.API.>"], [subjects.ANY_INBOX]
        mint = partial(jwts.user_creds, core.keys.agents, user, "streams", ttl_s, *grants)
        self._link = replace(core.links.agents, name="streams", mint=mint)
        self._revoker = core.revokers["agents"]
        self._folder = jetstream.folder_of(core.home, core.keys.agents.public) / "streams"
        self._replicas = core.identity.broker.replicas
        self._wanted = anyio.Event()

    @property
    def has_files_here(self) -> bool:
        """True if this host's server holds a bucket or a stream. Finding out costs no request."""
        return any(self._folder.glob("*/meta.inf"))

    async def keep_linked(self) -> None:
        await self._wanted.wait()
        await self._link.run()

    async def read(self) -> dict[Name, Existing]:
        """Return every bucket and stream, after turning JetStream on if it is off."""
        self._wanted.set()
        await self._patiently(self._turn_on)
        reply = await self._patiently(partial(self._request, "STREAM.LIST"))
        if missing := reply.get("missing"):
            what = f"{Name.of_stream(missing[0])} is offline"
            remedy = "run `cotal status --components`; if all servers are up, restart them"
            raise CotalError(Code.UNREACHABLE, what, remedy, Reason.STORE_UNAVAILABLE)
        return {
            Name.of_stream(info["config"]["name"]): Existing(info["config"], info["state"])
            for info in reply.get("streams") or ()
        }

    async def broker(self) -> Broker:
        version = (await self._link.connection()).nats.connected_server_version
        return Broker(self._replicas, (version.major, version.minor, version.patch))

    async def read_one(self, name: Name) -> Existing:
        info = await self._call(name, "INFO")
        return Existing(info["config"], info["state"])

    async def create(self, name: Name, config: Config) -> None:
        await self._call(name, "CREATE", **config)

    async def update(self, name: Name, config: Config) -> None:
        await self._call(name, "UPDATE", **config)

    async def delete(self, name: Name) -> None:
        await self._call(name, "DELETE")

    async def _turn_on(self) -> dict[str, Any]:
        """An earlier release's JWT for the account has no JetStream. The data is still there."""
        try:
            return await self._request("INFO")
        except ApiError as error:
            if error.number != _NOT_ENABLED:
                raise
        log.info("turning JetStream on for the agents' account")
        await self._revoker.push_again()
        try:
            return await self._request("INFO")
        except ApiError:
            what = "the broker does not turn JetStream on for agents"
            remedy = "see broker.log in the home"
            raise CotalError(Code.FAILED, what, remedy, Reason.STORE_REFUSED) from None

    async def _request(self, operation: str) -> dict[str, Any]:
        return parse_reply((await self._link.request(f"$JS.API.{operation}")).data)

    async def _call(self, name: Name, operation: str, /, **request: object) -> dict[str, Any]:
        call = partial(Stream(self._link, name.stream).call, f"STREAM.{operation}", **request)
        try:
            return await self._patiently(call)
        except ApiError as error:
            raise CotalError(error.code, f"{name}: {error.message}", error.remedy) from None

    async def _patiently(self, call: Callable[[], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
        """A push of the account's JWT, or an election, can leave one request unanswered."""
        return await retries.RECONNECT.within(self._link.timeout_s).retry(call, on=Unreachable)
