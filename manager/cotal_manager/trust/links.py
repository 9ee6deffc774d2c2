"""The manager's four connections to the broker, each with no more rights than its job needs."""

from collections.abc import Iterator
from functools import partial

from cotal import subjects
from cotal_manager.bus import Link
from cotal_manager.trust import claims
from cotal_manager.trust.keys import Key, Keyring, Kind


class Links:
    def __init__(self, keys: Keyring, url: str, ttl_s: float, timeout_s: float) -> None:
        def link(name: str, account: Key, user: Key, publish: str, subscribe: str) -> Link:
            mint = partial(claims.user_creds, account, user, name, ttl_s, [publish], [subscribe])
            return Link(name, url, mint, timeout_s)

        inboxes, witness = subjects.ANY_INBOX, Key(Kind.USER)
        self.store = link("store", keys.control, Key(Kind.USER), ">", inboxes)
        self.service = link("service", keys.control, Key(Kind.USER), inboxes, ">")
        self.system = link("system", keys.system, Key(Kind.USER), "$SYS.REQ.>", inboxes)
        self.agents = link("agents", keys.agents, witness, inboxes, "cotal.>")
        self.agents_user = witness.public

    def __iter__(self) -> Iterator[Link]:
        return iter((self.store, self.service, self.system, self.agents))
