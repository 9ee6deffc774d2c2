"""Probing hosts: for `host doctor`, and to choose one for a lane."""

from collections import Counter
from collections.abc import Collection
from functools import partial

from cotal import commands
from cotal.errors import Code, CotalError
from cotal.models import lanes as models
from cotal.models.launch import Launch
from cotal_manager.concurrency import side_by_side
from cotal_manager.features.lanes import probes
from cotal_manager.features.lanes.confinement import beside
from cotal_manager.features.lanes.rows import LaneRow, all_lanes
from cotal_manager.hosts.peers import PeerSilent
from cotal_manager.lifecycle import placement
from cotal_manager.lifecycle.start_errors import cannot_start
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.changes import Changes


class HostDoctor:
    def __init__(self, reconciler: Reconciler, prober: probes.ToolProber) -> None:
        self._reconciler = reconciler
        self._ports = reconciler.ports
        self._directory = reconciler.ports.directory
        self._prober = prober

    async def _probe(self, request: models.ProbeInput, instance: str) -> models.Probes:
        if instance == self._ports.instance:
            return await self._prober.probe(request)
        if instance not in self._reconciler.peers.worth_asking():
            raise PeerSilent(self._directory.name_of(instance))
        return await self._reconciler.peers.call(instance, commands.PROBE, request)

    async def _examine(
        self, request: models.ProbeInput, sandboxed: Collection[LaneRow], instance: str
    ) -> models.Probes:
        """Probe the host, and then the sandbox of each of its lanes that has one."""
        found = await self._probe(request, instance)
        probed, asked = list(found.probes), []
        for lane in (lane for lane in sandboxed if lane.instance == instance):
            wanted = [*dict.fromkeys([*lane.spec.requires, probes.GIT])][: models.MAX_CHECKS]
            launch = beside(lane.spec.launch, ["/bin/sh"], "/")
            if (inside := models.ProbeInput(launch=launch, requires=wanted)) not in asked:
                asked.append(inside)
        answers = await side_by_side(range(len(asked)), lambda n: self._probe(asked[n], instance))
        for answer in answers.values():
            probed += [one for one in answer.probes if one not in probed]
        return found.model_copy(update={"probes": probed})

    async def choose_host(
        self, lane: models.AddInput, others: Collection[LaneRow]
    ) -> tuple[str, models.Probes]:
        """Place the lane on a host that meets its requirements and reaches its repository."""
        await Changes(self._reconciler).wait(self._ports.seats.wait_until_adopted)
        placer, name_of = self._reconciler.scheduler.placer, self._directory.name_of
        launch = lane.launch.model_copy(update={"cwd": "/"})
        program = launch.command[0] if launch.connector is None else "/"
        if "/" in program and program[0] != "/":  # It is in the repository, which no host has yet.
            launch = launch.model_copy(update={"command": ["/bin/sh"]})
        offers = await placer.offers(launch, [])
        request = models.ProbeInput(launch=launch, requires=lane.requires, repo=lane.repo)
        willing = [instance for instance, offer in offers.items() if offer.objection is None]
        found = await self._reconciler.peers.each(willing, partial(self._probe, request))
        unmet = False
        for instance, answer in found.items():
            why: str | None
            if isinstance(answer, CotalError):
                why = answer.message
            elif why := probes.mismatch(answer.probes):
                unmet = True
            offers[instance] = offers[instance].model_copy(update={"objection": why})
        unstarted = Counter(other.instance for other in others if not other.started)
        chosen = placement.choose(lane.name, offers, unstarted)
        if isinstance(chosen, str) and isinstance(answer := found[chosen], models.Probes):
            return chosen, answer
        reasons = chosen.reasons if isinstance(chosen, placement.NoHostFits) else {}
        pinned = {i: why for i, why in reasons.items() if name_of(i) == launch.on}
        error = cannot_start(lane.name, placer.explain(pinned or reasons))
        remedy = "install that version there, change --require, or choose another host with --on"
        raise CotalError(error.code, error.message, remedy if unmet else error.remedy)

    async def examine(self, request: models.DoctorInput) -> models.Examination:
        await self._directory.refresh()
        hosts = {
            entry.instance: name
            for name, entry in sorted(self._directory.registry.last.hosts.items())
            if not entry.removed and request.host in (None, name)
        }
        if not hosts:
            what = f"no host is named {request.host}"
            raise CotalError(Code.NOT_FOUND, what, "see `cotal hosts`")
        lanes = (await all_lanes(self._ports.store)).values()
        sandboxed = [lane for lane in lanes if lane.spec.launch.sandbox]
        pins = [pin for lane in lanes if lane not in sandboxed for pin in lane.spec.requires]
        wanted = [*dict.fromkeys([probes.GIT, *request.requires, *pins])][: models.MAX_CHECKS]
        launch = Launch(command=["/bin/sh"], cwd="/", inherited_path=request.search_path)
        asked = models.ProbeInput(launch=launch, requires=wanted, recent=True)
        found = await self._reconciler.peers.each(hosts, partial(self._examine, asked, sandboxed))
        return models.Examination(
            hosts=[
                models.Examined(name=hosts[instance], problem=answer.message)
                if isinstance(answer, CotalError)
                else models.Examined(
                    name=hosts[instance], probes=answer.probes, limits=answer.limits
                )
                for instance, answer in found.items()
            ]
        )
