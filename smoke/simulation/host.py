"""One machine: its keeper and the files of its home, with the rules checked at each effect."""

from collections import Counter

from cotal.errors import Reason
from cotal.home import Home
from cotal.models.agents import Phase
from cotal.models.status import Disposition
from cotal_keeper.protocol import Activity, EndReason
from cotal_manager.lifecycle.rows import Cause, Slot
from cotal_manager.store.mirror import Mirror
from cotal_manager.store.rows import Lease, Registry, Revocations
from smoke.simulation.clocks import Clock
from smoke.simulation.excuses import Excuse
from smoke.simulation.faults import Line
from smoke.simulation.keeper import Keeper, KeeperObserver
from smoke.simulation.process import Process

_JUST_FAILED = (Disposition.RETRY_SCHEDULED, Disposition.RETRY_EXHAUSTED)


class Host(KeeperObserver):
    def __init__(self, world, name, folder):
        self._world, self._require, self.name = world, world.require, name
        folder.mkdir()
        self.home, self.clock = Home(folder), Clock()
        self.keeper = Keeper(world.tasks, self)
        self.full_disk = self.keeper.full_disk
        self.creds_files = {}
        """By uid: when the credential in it expires."""
        self.mirrors = {model: Mirror(model) for model in (Lease, Registry, Revocations)}
        self.network, self.socket = Line(), Line()
        """To the broker, and so to the peers; and to the keeper."""
        self.manager, self._epoch = None, 0
        self.granted_on_seeing = {}
        """By alias: the view of the steward that last chose this host for it."""
        self._cleanup_runs = Counter()
        """By alias and uid, since the last event that may refill the alias's budget unasked."""
        self._asked_while_halting = set()

    def start_manager(self):
        """Unless one is running."""
        if self.manager is None or self.manager.ended.is_set():
            self._epoch += 1
            self._cleanup_runs.clear()
            self.manager = Process(self._world, self, self._epoch)
            self._world.tasks.start_soon(self.manager.run)

    def pause(self):
        self.network.freeze()
        self.socket.freeze()

    def resume(self):
        self.network.thaw()
        self.socket.thaw()

    def bring_back(self):
        self.network.cut = False
        self.resume()
        self.start_manager()

    def lose_connection(self):
        self.network.connection += 1
        self._cleanup_runs.clear()
        self.manager.lose_connection()

    def had_a_row_first(self, uid):
        """Only a takeover or the loss of that row may have come between the row and its effect."""
        world, first = self._world, self._world.lifecycles.get(uid)
        slot = first and world.slot(first.alias)
        named = slot is not None and slot.lifecycle_uid == uid and slot.taken
        return named or uid in world.taken_over or uid in world.losses.rows

    def note_troubles(self, troubles):
        """An alias that has failed on anything but its cleanup may get a fresh budget."""
        for trouble in troubles:
            if trouble.disposition in _JUST_FAILED and trouble.reason != Reason.CLEANUP_FAILED:
                for key in [key for key in self._cleanup_runs if key[0] == trouble.key]:
                    del self._cleanup_runs[key]

    def drop_revoked_credentials(self):
        """A renewal does that. Only a takeover that left no seat may rely on it."""
        world, listed = self._world, self.manager.ports.revoker.listed
        for uid in world.taken_over - world.ran:
            if world.issued.get(uid) in listed:
                self.creds_files.pop(uid, None)

    # The methods of KeeperObserver.

    def starting(self, order):
        world = self._world
        world.note(f"{order.alias}: process starts on {self.name}, restart {order.restart}")
        self._require(self.had_a_row_first(order.uid), "a process has a row first")
        for host, seat in world.seats(order.alias).items():
            self._require(
                seat.fate is not None or world.taken_over & {seat.uid, order.uid},
                "a name has two live copies only after a takeover",
                unless=self._why_unseen(host, seat.uid, order.uid),
            )
            slot = world.slot(order.alias)
            if slot is not None and slot.lifecycle_uid in (order.uid, seat.uid):
                world.doubled |= {order.uid, seat.uid} - {slot.lifecycle_uid}
        slot = world.slot(order.alias)
        is_launching = slot and slot.lifecycle_uid == order.uid and slot.phase is Phase.PROVISIONING
        if order.restart == "never" and is_launching:
            self._require(self._slot_is_on_disk(order.alias), "`never` has its row on disk first")
        if order.restart == "never" and order.uid not in world.pruned:
            job = order.alias, Slot.model_validate_json(order.origin).run
            earlier, world.runs_of_jobs[job] = world.runs_of_jobs.get(job), order.uid
            why = earlier and self._why_run_again(earlier, order)
            self._require(earlier is None, "`never` runs once", unless=why)
        world.started[order.alias] += 1
        world.ran.add(order.uid)
        world.random.choice(list(world.broker.servers.values())).connect(order.actor)

    def _why_unseen(self, host, uid, newcomer):
        """Why the manager that placed the newcomer could not know of the seat on that host."""
        world = self._world
        if uid not in world.losses.rows:
            return None
        view = world.placed_on_seeing[newcomer]
        look = view.looks.get(host)
        if look and look.truth.evicted:
            return Excuse.EVICTED_UNSEEN
        if look and look.seeming.evicted:
            return Excuse.RETURN_LOST
        return view.loss_hidden and host not in view.awaited and Excuse.LOSS_UNSEEN

    def _why_run_again(self, earlier, order):
        world = self._world
        for host, seat in world.seats(order.alias).items():
            if seat.uid == earlier:
                return self._why_unseen(host, earlier, order.uid)
        lost = earlier in world.losses.rows or earlier in world.losses.starts
        return lost and Excuse.JOB_FORGOTTEN

    def asked_while_halting(self, order):
        """Only an attempt that was already under way may do so."""
        attempt = order.alias, self._epoch, self.keeper.generation
        self._require(attempt not in self._asked_while_halting, "a halting keeper is waited for")
        self._asked_while_halting.add(attempt)

    def ending(self, uid):
        self._require(self._world.may_be_ended(uid), "only a condemned lifecycle's seat is ended")

    def gone(self, seat):
        # Its connection stays: anyone may hold a copy of the credential.
        self._world.note(f"{seat.alias}: processes gone on {self.name} ({seat.fate})")
        if seat.fate is EndReason.HALTED:
            self._world.forget_runs(seat.alias)

    def forgetting(self, seat):
        world, slot = self._world, self._world.slot(seat.alias)
        world.note(f"{seat.alias}: seat forgotten on {self.name}")
        is_named = slot and slot.lifecycle_uid == seat.uid
        if is_named and (slot.cause is Cause.FINISHED or (slot.runs_once and not slot.taken)):
            on_disk = self._slot_is_on_disk(seat.alias)
            self._require(on_disk, "a job is forgotten only once its row is on the disk")

    def _slot_is_on_disk(self, alias):
        return self._world.broker.get(f"slot.{alias}").revision <= self._world.synced

    def cleaning(self, uid, program):
        world, alias = self._world, self._world.lifecycles[uid].alias
        seat, works = self.keeper.seats.get(alias), alias not in world.broken_cleanups
        self._require(world.may_be_ended(uid), "only a condemned lifecycle is cleaned up")
        self._require(
            seat is None or seat.activity is Activity.GONE, "no cleanup under a live agent"
        )
        # An old copy's cleanup is bound to no row, so any command by that name refills its budget.
        slot = world.slot(alias)
        if slot and slot.lifecycle_uid == uid and slot.cause and slot.left_on is None:
            self._cleanup_runs[alias, uid] += 1
            budget = 4 * (1 + world.refills[alias])
            self._require(self._cleanup_runs[alias, uid] <= budget, "a cleanup has four attempts")
        if works:
            world.cleaned.add(uid)
        world.note(f"{alias}: cleanup {'succeeds' if works else 'fails'} on {self.name}")
        return works

    def stop_takes_s(self, grace_s):
        return self._world.random.choice((0, 0, grace_s / 2, grace_s))
