"""The rules of a mailbox, under seeded orders of sends, prompts, reads, crashes and expiry."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta

from cotal.models.prompts import Receipt, Stage
from cotal_manager.features.mail import rules
from cotal_manager.features.mail.rows import Entry, Mailbox, Typing

MAX_AGE = timedelta(hours=20)


class World:
    """One mailbox, with what its keeper, its readers and its agent know."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.box = Mailbox.new(self.now)
        self.stage = None
        """This is the keeper's receipt for the noted prompt."""
        self.has_rebooted = False
        self.readers = {}
        self.arrivals = Counter()

    def arrive(self, ids):
        for entry in map(self.box.entry, ids):
            assert entry.repeat or not self.arrivals[entry.id], "it came twice, and did not say so"
            assert entry.outcome in (None, "read"), "it came after it was delivered or had failed"
            earlier = self.box.entries[: int(entry.id)]
            assert all(self.arrivals[e.id] or e.outcome == "failed" for e in earlier), "it overtook"
            self.arrivals[entry.id] += 1

    def send(self):
        entry = Entry(id=str(len(self.box.entries)), sender="a", sent_at=self.now)
        self.box = self.box.changed(entries=[*self.box.entries, entry])

    def note(self):
        if self.box.waiting and self.box.is_free:
            ids = [entry.id for entry in rules.next_turn(self.box)]
            note = Typing(ids=ids, prompt_id="", instance="", lifecycle="")
            self.box, self.stage, self.has_rebooted = self.box.changed(typing=note), None, False

    def type(self):
        if self.box.typing and self.stage is None and not self.has_rebooted:
            self.stage = Stage.TYPING

    def begin_turn(self):
        if self.stage is Stage.TYPING:
            self.stage = Stage.BEGUN
            self.arrive(self.box.typing.ids)

    def begin_no_turn_in_time(self):
        if self.stage is Stage.TYPING:
            if self.random.random() < 0.3:
                self.arrive(self.box.typing.ids)
            self.stage = Stage.LOST

    def reboot(self):
        self.stage, self.has_rebooted = None, True
        self.readers.clear()

    def settle(self):
        receipt = self.stage and Receipt(name="a", id="", stage=self.stage, process="", turn=1)
        self.box = rules.after_typing(self.box, receipt, self.now, is_unsent=not self.has_rebooted)
        if self.box.typing is None:
            self.stage = None

    def take(self):
        reader = str(self.random.random())
        self.box = rules.taken(self.box, reader, None, self.random.randint(1, 3))
        if self.box.reading and self.box.reading.reader == reader:
            self.readers[reader] = self.box.reading.ids
            self.arrive(self.box.reading.ids)

    def mark(self):
        """The reader may be one whose time is up, and it may give some messages back."""
        if self.readers:
            ids = self.readers.pop(reader := self.random.choice(list(self.readers)))
            read = ids[: self.random.randint(0, len(ids))]
            self.box = rules.marked_read(self.box, reader, read, self.now)

    def give_up_on_reader(self):
        self.box = rules.without_reader(self.box)

    def wait_an_hour(self):
        self.now += timedelta(hours=1)
        self.box = rules.expired(self.box, MAX_AGE, self.now)

    def run(self):
        calm = [self.note, self.type, self.begin_turn, self.settle]
        steps = [*calm, self.send, self.take, self.mark, self.give_up_on_reader]
        steps += [self.begin_no_turn_in_time, self.reboot, self.wait_an_hour]
        weights = [self.random.random() for _ in steps]
        for step in self.random.choices(steps, weights, k=150):
            step()
        self.give_up_on_reader()
        for step in calm * (len(self.box.waiting) + 1):
            step()


def test_no_message_is_lost_or_overtaken_and_none_comes_twice_without_saying_so():
    outcomes = set()
    for seed in range(300):
        world = World(seed)
        world.run()
        for entry in world.box.entries:
            if entry.outcome == "failed":
                is_old = entry.settled_at - entry.sent_at >= MAX_AGE
                assert is_old or entry.setbacks == rules.MAX_SETBACKS, seed
            else:
                assert entry.outcome and world.arrivals[entry.id], seed
            outcomes.add((entry.outcome, entry.repeat))
    assert len(outcomes) == 6, "some way for a message to end was never tried"
