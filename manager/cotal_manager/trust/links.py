"""The manager's four connections to the broker, each with no more rights than its job needs."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from cotal import subjects
from cotal.access import authority_of
from cotal.home import Home, Network
from cotal_manager.bus import Link, Route, UnfitServer
from cotal_manager.trust import jwts
from cotal_manager.trust.keys import Key, KeyKind, Keyring


class Links:
    def __init__(
        self,
        keys: Keyring,
        route: Route,
        ttl_s: float,
        timeout_s: float,
        system_account: str | None = None,
    ) -> None:
        users = {name: Key(KeyKind.USER) for name in ("store", "service", "system", "agents")}

        def link(name: str, account: Key, publish: str, *subscribe: str) -> Link:
            issuer = system_account if name == "system" else None
            grants = [publish], subscribe
            mint = partial(jwts.user_creds, account, users[name], name, ttl_s, *grants, issuer)
            return Link(name, route, mint, timeout_s)

        inboxes = subjects.ANY_INBOX
        self.store = link("store", keys.control, ">", inboxes)
        self.service = link("service", keys.control, inboxes, ">")
        agents_events = f"$SYS.ACCOUNT.{keys.agents.public}.*"
        self.system = link("system", keys.system, "$SYS.REQ.>", inboxes, agents_events)
        self.agents = link("agents", keys.agents, inboxes, "cotal.>")
        self.store_user, self.agents_user = users["store"].public, users["agents"].public

    def __iter__(self) -> Iterator[Link]:
        return iter((self.store, self.service, self.system, self.agents))


def route_of(
    home: Home,
    network: Network,
    proxy_url: str | None = None,
    on_refused: Callable[[str], None] = lambda why: None,
) -> Route:
    urls = [proxy_url] if proxy_url else network.urls
    return Route(urls, authority_of(home), partial(check_greeting, network.replicas), on_refused)


def check_greeting(replicas: int, greeting: Mapping[str, Any]) -> None:
    """Raise `UnfitServer` if the server could not revoke credentials or hold the store safely."""
    if not (greeting.get("auth_required") and greeting.get("nonce")):
        raise UnfitServer("it is not in operator (JWT) mode, so no credential could be revoked")
    if not greeting.get("jetstream"):
        raise UnfitServer("it has no JetStream, so it cannot hold the store")
    check_version(replicas, str(greeting.get("version")))


def check_version(replicas: int, version: str) -> None:
    numbers = tuple(int(part) for part in version.partition("-")[0].split(".") if part.isdecimal())
    if replicas > 1 and numbers < (2, 10):
        raise UnfitServer(
            f"it is version {version}, and before 2.10 a compare-and-set on a replicated store "
            "can have several winners"
        )
