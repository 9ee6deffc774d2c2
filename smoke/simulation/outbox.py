"""A stand-in for the outbox, with the rules that each verdict and each write is checked by."""

import json
from collections import defaultdict

from cotal_keeper.outbox import EntryState, OutboxEntry
from cotal_manager.features.history import entries
from cotal_manager.features.history.parity import Fold, Trace
from cotal_manager.lifecycle.rows import Slot


class Outboxes:
    """All the hosts', in the order of their entries."""

    def __init__(self, world):
        self._world, self._require = world, world.require
        self.entries, self._abandoned, self._prepared = [], set(), set()
        self._with_gaps = set()
        """The aliases of entries that a full disk had no room for."""
        self._landed = defaultdict(set)
        """By write: its revisions. One that is sent again can also land in a store gone back."""

    def of(self, host):
        return _Outbox(self, host)

    def append(self, host, fields, state):
        self._prepared.add(fields.get("writeId"))
        if host in self._world.hosts and self._world.hosts[host].full_disk:
            self._with_gaps.add(fields["alias"])
            return None
        self.entries.append((host, OutboxEntry(len(self.entries), _line(state, 0, fields))))
        return self.entries[-1][1]

    def settle(self, entry, state, revision):
        host, present = self.entries[entry.offset]
        if present != entry:
            return
        fields = json.loads(entry.line[18:])
        self.entries[entry.offset] = host, OutboxEntry(entry.offset, _line(state, revision, fields))
        if (write_id := fields.get("writeId")) and state is EntryState.COMMITTED:
            self._require(revision in self._landed[write_id], "a committed entry has landed")
        elif write_id and state is EntryState.ABANDONED:
            self._abandoned.add(write_id)
            self._require(not self._landed[write_id], "an abandoned entry has not landed")

    def landing(self, before, after, revision):
        self._landed[after.write_id].add(revision)
        self._require(after.write_id not in self._abandoned, "an abandoned entry never lands")
        self._require(
            (after.write_id in self._prepared) != entries.changes_nothing(before, after),
            "a write has an entry first, unless it changes nothing",
        )

    def check_parity(self):
        """A store that has lost data begins a new lineage, which is not simulated."""
        rows = {k[5:]: e for k, e in self._world.broker.entries.items() if k.startswith("slot.")}
        rows = {alias: row for alias, row in rows.items() if alias not in self._with_gaps}
        fold = Fold({a: Trace(Slot.model_validate_json(d), n) for a, (d, n) in rows.items()})
        # Host by host: no order between them may be relied on.
        for _, entry in sorted(self.entries, reverse=True):
            whole = entry.fields()["alias"] not in self._with_gaps
            if whole and entry.state is not EntryState.ABANDONED:
                fold.take(entry.fields())
        drift = fold.missing + [t.drift(-1) for t in fold.traces.values() if t.drift(-1)]
        self._require(self._world.losses.count or not drift, f"the history has parity: {drift}")


class _Outbox:
    def __init__(self, shared, host):
        self._shared, self._host = shared, host

    def append(self, fields, state):
        return self._shared.append(self._host, fields, state)

    def settle(self, entry, state, revision):
        self._shared.settle(entry, state, revision)

    def unsent(self):
        return [entry for host, entry in self._shared.entries if host == self._host]


def _line(state, revision, fields):
    return b"%016x%s %s\n" % (revision, state.value, json.dumps(fields).encode())
