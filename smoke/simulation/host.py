"""One machine: its keeper and the files of its home, with the rules checked at each effect."""

from collections import Counter

from cotal_keeper.protocol import Activity, Fate
from cotal_manager.lifecycle.rows import Cause, Slot
from cotal_manager.store.mirror import Mirror
from cotal_manager.store.rows import Lease, Registry, Revocations
from cotal_manager.trust.keys import Key, Kind
from smoke.simulation.excuses import Excuse
from smoke.simulation.faults import Line
from smoke.simulation.keeper import Keeper, Witness
from smoke.simulation.process import Process


class Host(Witness):
    def __init__(self, world, name):
        self._world, self._require, self.name = world, world.require, name
        self.keeper = Keeper(world.tasks, self)
        self.creds_files = set()
        self.mirrors = {model: Mirror(model) for model in (Lease, Registry, Revocations)}
        self.network, self.socket = Line(), Line()
        """To the broker, and so to the peers; and to the keeper."""
        self.manager, self._epoch = None, 0
        self._cleanup_runs = Counter()
        """By uid, in the present manager process."""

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
        self.manager.lose_connection()

    def _had_a_row_first(self, alias, uid):
        """Only a takeover or a loss of data may have come between the row and its effect."""
        world, slot = self._world, self._world.slot(alias)
        named = slot is not None and slot.lifecycle_uid == uid and slot.taken
        return named or uid in world.taken_over or uid in world.before_loss

    # The issuer of credentials.

    def new_key(self):
        return Key(Kind.USER)

    def brief_until(self, uid):
        return None

    def issue(self, slot, key, *, brief):
        uid = slot.lifecycle_uid
        self._require(self._had_a_row_first(slot.alias, uid), "a credential has a row first")
        self.creds_files.add(uid)
        self._world.issued[uid] = key.public

    def withdraw(self, uid):
        self._require(
            uid in self._world.condemned, "only a condemned lifecycle loses its credential"
        )
        self.creds_files.discard(uid)

    def renew_credentials(self):
        """A renewal drops a revoked one. Only a takeover that left no seat may rely on that."""
        world, listed = self._world, self.manager.ports.revoker.listed
        self.creds_files -= {
            uid for uid in world.taken_over - world.ran if world.issued.get(uid) in listed
        }

    # The keeper's witness.

    def starting(self, order):
        world = self._world
        world.note(f"{order.alias}: process starts on {self.name}, restart {order.restart}")
        self._require(self._had_a_row_first(order.alias, order.uid), "a process has a row first")
        for host, seat in world.seats(order.alias).items():
            self._require(
                seat.fate is not None or world.taken_over & {seat.uid, order.uid},
                "a name has two live copies only after a takeover",
                unless=self._why_unseen(host, seat.uid, order.uid),
            )
        if order.restart == "never" and order.uid not in world.pruned:
            job = order.alias, Slot.model_validate_json(order.origin).run
            earlier, world.runs_of_jobs[job] = world.runs_of_jobs.get(job), order.uid
            forgotten = earlier in world.before_loss and Excuse.JOB_FORGOTTEN
            self._require(earlier is None, "`never` runs once", unless=forgotten)
        world.started[order.alias] += 1
        world.ran.add(order.uid)
        world.broker.connect(order.actor)

    def _why_unseen(self, host, uid, newcomer):
        world = self._world
        if uid not in world.before_loss:
            return None
        standing, seen = world.leases.standing(host), world.launched_on_seeing[newcomer].get(host)
        if standing.evicted or (seen and seen.evicted):
            return Excuse.EVICTED_UNSEEN
        if standing.return_lost:
            return Excuse.RETURN_LOST
        return self.name in world.leases.unaware and Excuse.LOSS_UNSEEN

    def ending(self, uid):
        self._require(uid in self._world.condemned, "only a condemned lifecycle's seat is ended")

    def gone(self, seat):
        # Its connection stays: anyone may hold a copy of the credential.
        self._world.note(f"{seat.alias}: processes gone on {self.name} ({seat.fate})")
        if seat.fate is Fate.HALTED:
            self._world.forget_runs(seat.alias)

    def forgetting(self, seat):
        world, slot = self._world, self._world.slot(seat.alias)
        world.note(f"{seat.alias}: seat forgotten on {self.name}")
        if slot and slot.lifecycle_uid == seat.uid and slot.cause is Cause.FINISHED:
            on_disk = world.broker.get(f"slot.{seat.alias}").revision <= world.synced
            self._require(on_disk, "a finished job is forgotten only once its row is on the disk")

    def cleaning(self, uid, program):
        world, alias = self._world, self._world.lifecycles[uid].alias
        seat, works = self.keeper.seats.get(alias), alias not in world.broken_cleanups
        self._require(uid in world.condemned, "only a condemned lifecycle is cleaned up")
        self._require(
            seat is None or seat.activity is Activity.GONE, "no cleanup under a live agent"
        )
        # An old copy's cleanup is bound to no row, so any command by that name refills its budget.
        if uid not in world.taken_over and uid not in world.before_loss:
            self._cleanup_runs[uid] += 1
            budget = 4 * (1 + world.refills[alias])
            self._require(self._cleanup_runs[uid] <= budget, "a lifecycle has four attempts")
        if works:
            world.cleaned.add(uid)
        world.note(f"{alias}: cleanup {'succeeds' if works else 'fails'} on {self.name}")
        return works

    def stop_takes_s(self, grace_s):
        return self._world.random.choice((0, 0, grace_s / 2, grace_s))
