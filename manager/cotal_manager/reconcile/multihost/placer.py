"""Asking the hosts for offers, and handing a launch to the one that is chosen."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial

from cotal import commands
from cotal.errors import Code, CotalError, Reason
from cotal.models.launch import Launch
from cotal.models.peers import DriveInput, Offer, OfferInput
from cotal_manager.concurrency import SharedCall
from cotal_manager.hosts.drives import await_company
from cotal_manager.hosts.peers import Peers, PeerSilent
from cotal_manager.lifecycle import placement
from cotal_manager.lifecycle.hosts import PeerHost
from cotal_manager.lifecycle.placement import NoHostFits
from cotal_manager.lifecycle.rows import Slot, Spec, needs_credential
from cotal_manager.reconcile.launch import Launcher
from cotal_manager.reconcile.multihost.remote_status import FITS_NOWHERE
from cotal_manager.reconcile.ports import Ports
from cotal_manager.reconcile.snapshot import Snapshot


class Offers(dict[str, Offer]):
    """The hosts' offers, by instance. They include the launches under way when they were asked."""

    promised_by_then: Counter[str]
    replicas: Counter[tuple[str, str]]
    """This counts each set's replicas on each instance, less those ever promised by then."""


@dataclass
class _OfferRound:
    """One request for offers, shared by the replicas that are placed at the same moment."""

    aliases: set[str] = field(default_factory=set)
    sets: set[str] = field(default_factory=set)
    ask: "SharedCall[Offers]" = field(init=False)


class Placer:
    def __init__(self, ports: Ports, peers: Peers, launcher: Launcher) -> None:
        self._ports = ports
        self._directory = ports.directory
        self._peers = peers
        self._launcher = launcher
        self._rounds: dict[tuple[bytes, bool], _OfferRound] = {}
        self._promised: Counter[str] = Counter()
        """How many launches each instance has ever been chosen for."""
        self._promised_replicas: Counter[tuple[str, str]] = Counter()
        """The same, by replica set and instance."""
        self._under_way: dict[str, str] = {}
        """The chosen instance of each alias whose launch is under way."""

    def objection(self, launch: Launch) -> str | None:
        """Return why this host's name, labels, memory, cordon or removal bars the launch."""
        ports, entry = self._ports, self._directory.own_entry
        if entry is None or entry.cordoned:
            return "it has been removed" if entry is None else "it is cordoned"
        needs_memory = ports.memory_floor_bytes or launch.min_free_memory_bytes
        free_bytes = ports.free_memory_bytes() if needs_memory else 0
        return placement.objection(
            launch, ports.host, entry.labels, free_bytes, ports.memory_floor_bytes
        )

    def fault(self) -> str | None:
        """Return what keeps this host from launching anything for now, if anything does."""
        ports = self._ports
        if problem := ports.seats.problem:
            return f"no keeper: {problem}"
        return ports.disk_problem() if ports.lease.held else "it has no lease"

    async def offer(self, request: OfferInput) -> Offer:
        seats, launch, for_job = self._ports.seats, request.launch, request.for_job
        objection = self.objection(launch) or await self._launcher.obstacle(
            launch, request.aliases, for_job=for_job
        )
        if objection is None and for_job and needs_credential(launch, for_job=True):
            objection = self._launcher.no_more_credentials()
        fault = None if objection else self.fault()
        if not (seats.adopted and self._ports.lease.held):
            return Offer(objection=objection or fault, passing=bool(fault) or None)
        live = (seats.known.get(alias) for alias in request.aliases)
        return Offer(
            objection=objection or fault,
            passing=bool(fault) or None,
            agents=len(seats.known),
            max_agents=self._ports.max_agents,
            holds=[seat.alias for seat in live if seat is not None and seat.fate is None],
        )

    async def offers(
        self,
        launch: Launch,
        aliases: Collection[str],
        *,
        for_job: bool = False,
        of_set: str | None = None,
    ) -> Offers:
        """Return an offer from every host. Each was asked for after this call began."""
        key = launch.encode(), for_job
        if (shared := self._rounds.get(key)) is None:
            shared = self._rounds[key] = _OfferRound()
            shared.ask = SharedCall(partial(self._ask, launch, for_job, shared))
        shared.aliases.update(aliases)
        shared.sets.update([of_set] if of_set else [])
        try:
            return await shared.ask()
        finally:
            if not shared.ask.callers:
                del self._rounds[key]

    async def _ask(self, launch: Launch, for_job: bool, shared: _OfferRound) -> Offers:
        await await_company(len(self._under_way))
        await self._directory.refresh()
        hosts = self._directory.hosts
        under_way = dict(self._under_way)
        offers = Offers()
        offers.promised_by_then = self._promised.copy()
        aliases = sorted({*shared.aliases, *under_way})
        offers.replicas = await self._count_replicas(set(shared.sets), under_way)
        request = OfferInput(launch=launch, aliases=aliases, for_job=for_job)

        async def ask(instance: str) -> Offer:
            if instance == hosts.me:
                return await self.offer(request)
            return await self._peers.call(instance, commands.OFFER, request)

        offers |= {
            # Until its lease has expired, it may only be starting.
            instance: Offer(objection="it is silent", passing=self._may_return(peer, launch))
            for instance, peer in hosts.peers.items()
            if not peer.removed
        }
        for instance, answer in (await self._peers.each(hosts.live, ask)).items():
            if isinstance(answer, Offer):
                coming = {a for a, i in under_way.items() if i == instance} - set(answer.holds)
                offers[instance] = answer.model_copy(update={"agents": answer.agents + len(coming)})
            elif not isinstance(answer, PeerSilent):
                offers[instance] = Offer(objection=answer.message)
        return offers

    async def _count_replicas(
        self, sets: set[str], under_way: Mapping[str, str]
    ) -> Counter[tuple[str, str]]:
        counts = Counter({key: -n for key, n in self._promised_replicas.items() if key[0] in sets})
        for seen in (await self._ports.store.listing()).observe({}, None) if sets else ():
            slot, spec = seen.slot, seen.spec
            running_on = slot.instance if isinstance(slot, Slot) and slot.taken else None
            instance = under_way.get(seen.alias, running_on)
            if instance and isinstance(spec, Spec) and (name := spec.replica_set) in sets:
                counts[name, instance] += 1
        return counts

    def _may_return(self, peer: PeerHost, launch: Launch) -> bool:
        return not (peer.expired or peer.evicted) and launch.on in (None, peer.name)

    def choose(self, spec: Spec, offers: Offers, last: str | None) -> str | NoHostFits:
        keys = {instance: (spec.replica_set or "", instance) for instance in offers}
        siblings = {
            i: offers.replicas[key] + self._promised_replicas[key] for i, key in keys.items()
        }
        promised = self._promised - offers.promised_by_then
        return placement.choose(spec.alias, offers, promised, last, siblings)

    async def misfits(
        self, wanted: Collection[tuple[Launch, Collection[str]]], leaving: Collection[str]
    ) -> dict[str, str]:
        """Return why each alias would fit nowhere, if `leaving` ended and all were launched."""
        promised: Counter[str] | None = None
        found: dict[str, str] = {}
        alike: dict[bytes, tuple[Launch, list[str]]] = {}
        for launch, names in wanted:
            alike.setdefault(launch.encode(), (launch, []))[1].extend(names)
        for launch, aliases in alike.values():
            offers = await self.offers(launch, [*aliases, *leaving])
            if promised is None:
                promised = Counter(
                    {i: -len(set(o.holds) & set(leaving)) for i, o in offers.items()}
                )
            if launch.schedule is not None:  # It needs a host that could run it, and no room yet.
                reasons = {i: offer.objection for i, offer in offers.items() if offer.objection}
                if len(reasons) == len(offers):
                    found |= dict.fromkeys(aliases, self.explain(reasons))
                continue
            holder = {alias: i for i, offer in offers.items() for alias in offer.holds}
            for alias in aliases:
                chosen = placement.choose(alias, offers, promised, holder.get(alias))
                if isinstance(chosen, NoHostFits):
                    found[alias] = self.explain(chosen.reasons)
                elif chosen != holder.get(alias):
                    promised[chosen] += 1
        return found

    def explain(self, reasons: Mapping[str, str]) -> str:
        each = sorted(f"{self._directory.name_of(i)}: {why}" for i, why in reasons.items())
        return f"{FITS_NOWHERE} ({'; '.join(each)})"

    def paused(self) -> str | None:
        """Return why nothing may launch: after a loss, any name may run on an unheard host."""
        loss = self._directory.loss
        if loss is None or not loss.awaiting or self._directory.hosts.alone:
            return None
        return f"{loss.what}; waiting for {', '.join(loss.awaiting)} to say what runs there"

    @contextlib.contextmanager
    def promise(self, spec: Spec, instance: str) -> Iterator[None]:
        alias = spec.alias
        if spec.replica_set is not None:
            self._promised_replicas[spec.replica_set, instance] += 1
        self._promised[instance] += 1
        self._under_way[alias] = instance
        try:
            yield
        finally:
            del self._under_way[alias]

    async def hand_over(self, snapshot: Snapshot, spec: Spec, instance: str) -> None:
        request = DriveInput(alias=spec.alias, until="paused", rearm="if-unbound", grant=spec.run)
        try:
            await self._peers.drive(instance, request)
        except PeerSilent:
            return  # The next read shows whether it got as far as the slot.
        slot_now, spec_now = await self._ports.store.read_alias(spec.alias)
        if (slot_now.revision, spec_now.revision) == snapshot.revisions:
            host = self._directory.name_of(instance)
            what, remedy = f"{host} did not launch it", "see `cotal status --fleet`"
            raise CotalError(Code.FAILED, what, remedy, Reason.NOT_TAKEN_BY_HOST)
