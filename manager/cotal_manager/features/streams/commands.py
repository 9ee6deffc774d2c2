"""`cotal bucket` and `cotal stream`: listing them, and deleting one on purpose."""

from collections import defaultdict
from dataclasses import dataclass

from cotal.errors import Code, CotalError
from cotal.models.messages import Empty
from cotal.models.streams import Kind, RemoveInput, Stored, StoredList
from cotal.text import format_size
from cotal_manager.features.streams import rules
from cotal_manager.features.streams.account import AgentsJetStream
from cotal_manager.features.streams.hosts import BrokerHosts
from cotal_manager.features.streams.rules import Name
from cotal_manager.lifecycle.rows import Desired, Spec
from cotal_manager.store.rows import Store


@dataclass
class StreamCommands:
    account: AgentsJetStream
    hosts: BrokerHosts
    store: Store

    async def list_all(self, request: Empty) -> StoredList:
        found = (await self._stored()).values()
        return StoredList(
            buckets=[each for each in found if each.kind is Kind.BUCKET],
            streams=[each for each in found if each.kind is Kind.STREAM],
        )

    async def remove(self, request: RemoveInput) -> Empty:
        name = Name(request.kind, request.name)
        if (found := (await self._stored()).get(name)) is None:
            what = f"no {name.kind} is named {name.name}"
            raise CotalError(Code.NOT_FOUND, what, f"see `cotal {name.kind} ls`")
        objections = [
            *[f"holds {format_size(found.size_bytes)} of data"] * bool(found.messages),
            *[f"is named by {', '.join(found.agents)}"] * bool(found.agents),
        ]
        if objections and not request.force:
            what = f"{name} {' and '.join(objections)}"
            raise CotalError(Code.REFUSED, what, "give --force to delete it for good")
        await self.account.delete(name)
        return Empty()

    async def _stored(self) -> dict[Name, Stored]:
        existing = await self.account.read() if self.hosts.run_the_broker else {}
        users = await self._users()
        return {
            name: Stored(
                kind=name.kind,
                name=name.name,
                fleet=found.owner,
                size_bytes=found.size_bytes,
                max_size_bytes=max(found.config["max_bytes"], 0),
                messages=found.state["messages"],
                max_messages=rules.most_entries(found.config),
                consumers=found.state["consumer_count"],
                agents=sorted(users[name]),
            )
            for name, found in sorted(existing.items())
        }

    async def _users(self) -> defaultdict[Name, set[str]]:
        users: defaultdict[Name, set[str]] = defaultdict(set)
        for spec in (await self.store.specs.scan()).values():
            if isinstance(spec, Spec) and spec.desired is not Desired.REMOVED:
                for name in rules.named_by(spec.launch):
                    users[name].add(spec.member.group if spec.member else spec.alias)
        return users
