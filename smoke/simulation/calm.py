"""After the storm: no more faults, and the fleet must converge."""

import anyio

from cotal import commands
from cotal.errors import Reason
from cotal.models import messages
from cotal.models.agents import Phase
from cotal.models.hosts import HostName
from cotal.models.launch import Restart
from cotal.models.status import Disposition
from cotal_keeper.protocol import Activity
from cotal_manager.lifecycle.rows import Cause, Desired
from smoke.simulation.excuses import Excuse
from smoke.simulation.process import SWEEP_INTERVAL_S


class Calm:
    def __init__(self, world):
        self._world, self._require = world, world.require
        self._hosts = list(world.hosts.values())

    async def run(self):
        """The operator lifts its own holds and cordons, and has a failed cleanup tried again."""
        world = self._world
        world.note("-- calm")
        world.fault_rate = 0
        world.broken_cleanups.clear()
        world.broker.full_disk.end()
        for server in world.broker.servers.values():
            server.silence.end()
            server.clock.lead_s = 0
        for host in self._hosts:
            host.full_disk.end()
            host.clock.lead_s = 0
            host.bring_back()
        for rounds_left in reversed(range(5)):
            await anyio.sleep(2 * SWEEP_INTERVAL_S + 30)
            chores = [(host, *chore) for host in self._hosts for chore in self._chores(host)]
            if not chores or not rounds_left:
                break
            for host, command, request in chores:
                world.note(f"-- command {command.name} to {host.name}")
                host.manager.command(command, request, lambda: None)
        for host in self._hosts:
            self._check_host(host)
        live = {
            slot.lifecycle_uid for alias in world.aliases() if (slot := self._check_alias(alias))
        }
        self._check_leftovers(live)
        world.outboxes.check_parity()

    def _chores(self, host):
        if host.manager.ports.directory.own_entry.cordoned:
            yield commands.UNCORDON, HostName(name=host.name)
            return
        for failure in host.manager.fleet.reconciliation().failures:
            if failure.disposition.needs_operator:
                self._world.note(f"{failure.alias}: stuck on {host.name}: {failure.last_error}")
            if failure.disposition is Disposition.REFUSED_FOREIGN:
                yield commands.RELEASE, messages.Name(name=failure.alias)
            elif failure.disposition.needs_operator and failure.reason == Reason.CLEANUP_FAILED:
                self._world.refills[failure.alias] += 1
                yield commands.RECONCILE, messages.ReconcileInput(name=failure.alias)

    def _check_host(self, host):
        state, directory = host.manager.fleet.reconciliation().state, host.manager.ports.directory
        self._require(state in ("idle", "running", "recovered"), "reconciliation rests")
        self._require(set(directory.hosts.live) == set(self._world.hosts), "every host is back")
        self._require(not (directory.loss and directory.loss.awaiting), "no host is still awaited")

    def _check_alias(self, alias):
        """The slot, if it is active."""
        world = self._world
        slot, spec = world.slot(alias), world.spec(alias)
        seats = {host: (seat.uid, seat.activity) for host, seat in world.seats(alias).items()}
        wanted = spec is not None and spec.desired is Desired.RUNNING
        if slot is not None and slot.phase is Phase.ACTIVE:
            self._require(wanted and spec.run == slot.run, f"{alias} runs what is wanted")
            self._require(
                seats == {slot.instance: (slot.lifecycle_uid, Activity.RUNNING)},
                f"{alias} is active, and alive exactly once",
            )
            self._require(slot.launch.on in (None, slot.host), f"{alias} runs where it is pinned")
            order = world.hosts[slot.instance].keeper.orders[alias]
            graces = {order.grace_s * 1000, slot.launch.grace_ms, spec.launch.grace_ms}
            self._require(len(graces) == 1, f"{alias} has the settings that are wanted")
            return slot
        self._require(slot is None or slot.phase is Phase.RETIRED, f"{alias} is not halfway")
        self._require(not seats, f"{alias} has leaked no seat")
        if wanted:
            over = slot is not None and slot.run >= spec.run and _is_final(slot)
            lost = slot and slot.lifecycle_uid in world.losses.requests
            self._require(
                over,
                f"{alias} is wanted, and has a reason not to run",
                unless=lost and _was_asked_to_stay_down(slot) and Excuse.REQUEST_LOST,
            )
        return None

    def _check_leftovers(self, live):
        world, servers = self._world, self._world.broker.servers.values()
        for host in self._hosts:
            host.drop_revoked_credentials()
        files = {uid for host in self._hosts for uid in host.creds_files}
        self._require(not world.revocations.noted(), "every server has confirmed")
        for number, (uid, first) in enumerate(world.lifecycles.items()):
            name, refusals = f"#{number}", [first.actor in server.refused for server in servers]
            if uid in live:
                self._require(not any(refusals), f"{name} lives, and is accepted")
                lost = uid in world.losses.retirements and Excuse.RETIREMENT_LOST
                self._require(uid in files, f"{name} lives, and has its credential file", lost)
            elif uid in world.issued:
                self._check_ended(name, uid, has_file=uid in files, is_refused=all(refusals))

    def _check_ended(self, name, uid, *, has_file, is_refused):
        world, first = self._world, self._world.lifecycles[uid]
        orphan = uid in world.losses.rows and uid not in world.ran and Excuse.ORPHAN_CREDENTIAL
        self._require(not has_file, f"{name} has leaked no credential file", orphan)
        if world.revocations.is_usable(first.actor):
            pruned = first.actor in world.revocations.pruned_by_fast_clocks
            connected = any(first.actor in s.connected for s in world.broker.servers.values())
            self._require(
                is_refused and not connected,
                f"{name} is refused, and is not connected",
                unless=orphan or (pruned and Excuse.EVERY_CLOCK_FAST),
            )
        owed = uid in world.ran - world.cleanup_dropped and first.launch.cleanup is not None
        self._require(not owed or uid in world.cleaned, f"{name} is cleaned up")


def _is_final(slot):
    cut_off = slot.cause in (Cause.LOST, Cause.ABANDONED)
    return slot.cause in (Cause.FINISHED, Cause.CANNOT_START) or (
        cut_off and slot.launch.restart is Restart.NEVER
    )


def _was_asked_to_stay_down(slot):
    job = slot.launch.restart is Restart.NEVER
    return slot.cause is Cause.STOPPED or (job and slot.cause is Cause.REPLACED)
