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
        def link(
            name: str,
            account: Key,
            user: Key,
            publish: str,
            subscribe: str,
            issuer: str | None = None,
        ) -> Link:
            mint = partial(
                jwts.user_creds, account, user, name, ttl_s, [publish], [subscribe], issuer
            )
            return Link(name, route, mint, timeout_s)

        inboxes, storer, witness = subjects.ANY_INBOX, Key(KeyKind.USER), Key(KeyKind.USER)
        self.store = link("store", keys.control, storer, ">", inboxes)
        self.service = link("service", keys.control, Key(KeyKind.USER), inboxes, ">")
        self.system = link(
            "system", keys.system, Key(KeyKind.USER), "$SYS.REQ.>", inboxes, system_account
        )
        self.agents = link("agents", keys.agents, witness, inboxes, "cotal.>")
        self.store_user, self.agents_user = storer.public, witness.public

    def __iter__(self) -> Iterator[Link]:
        return iter((self.store, self.service, self.system, self.agents))


def route_of(
    home: Home,
    network: Network,
    proxy_url: str | None = None,
    on_refused: Callable[[str], None] = lambda why: None,
) -> Route:
    urls = [proxy_url] if proxy_url else network.urls
    return Route(urls, authority_of(home), partial(vet, network.replicas), on_refused)


def vet(replicas: int, greeting: Mapping[str, Any]) -> None:
    """Refuse a server that cannot keep the promises."""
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
