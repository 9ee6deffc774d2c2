"""The pure parts of jobs: the queue's row, the gate's verdict, and an agent's rights."""

import contextlib
from collections import Counter
from datetime import UTC, datetime
from itertools import product
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cotal.errors import CotalError
from cotal.models.jobs import Outcome, Result, RunInput
from cotal.models.launch import Launch
from cotal_manager.features.jobs import queue_rules, views
from cotal_manager.features.jobs.rights import confine, covers
from cotal_manager.features.jobs.rows import Ending, QueueRow, RunRow

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def run_row(name, results, key=None, head=None):
    launch = Launch(command=["true"], cwd="/")
    return RunRow(
        id=name, queue="q", key=key, head=head, launch=launch, submitted_at=NOW, results=results
    )


@pytest.mark.parametrize(("first", "second"), list(product([*Outcome, None], repeat=2)))
def test_the_gate_opens_only_if_every_expected_shard_succeeded(first, second):
    results = [outcome and Result(outcome=outcome, waited_ms=0) for outcome in (first, second)]
    shown = views.run(run_row("r", results), None, {}, NOW)
    assert (shown.outcome is Outcome.SUCCEEDED) == (first is second is Outcome.SUCCEEDED)
    assert (shown.outcome is None) == (None in (first, second))
    assert [shard.outcome for shard in shown.shards] == [first, second]


STEPS = st.lists(
    st.tuples(
        st.sampled_from(["join", "join", "finish", "cancel"]),
        st.integers(0, 20),
        st.sampled_from([None, "a", "b"]),
    ),
    max_size=40,
)


@given(st.integers(1, 3), st.integers(0, 4), st.booleans(), STEPS)
def test_a_queue_keeps_its_limit_and_order_and_wastes_no_place(limit, room, per_shard, steps):
    queue, keys = QueueRow(limit=limit, max_waiting=room, per_shard=per_shard), {}
    for number, (step, choice, key) in enumerate(steps):
        before, name = queue, f"{number:02}"
        ticket = queue.tickets[choice % len(queue.tickets)] if queue.tickets else None
        if step == "join":
            with contextlib.suppress(CotalError):
                queue = queue_rules.join(queue, run_row(name, [None] * (1 + choice % 3), key, name))
                keys[name] = key
            for old, new in zip(before.tickets, queue.tickets, strict=False):
                displaced = name in keys and key is not None and keys[old.run] == key
                assert bool(new.ending) == bool(old.ending or displaced)
        elif ticket and step == "cancel":
            queue = queue_rules.end_runs(queue, [ticket.run], Ending(outcome=Outcome.CANCELLED))
        elif ticket:
            gone = ticket.waiting if ticket.ending else []
            queue = queue_rules.free_places(queue, ticket.run, ticket.holding[:1], gone)

        taken = Counter(n * per_shard for ticket in queue.tickets for n in ticket.holding)
        assert max(taken.values(), default=0) <= limit and len(queue.line) <= room
        for ticket in queue.line:
            for lane in (n * per_shard for n in ticket.waiting):
                later = (t for t in queue.tickets if t.run > ticket.run)
                assert taken[lane] == limit
                assert lane not in [n * per_shard for t in later for n in t.holding]


def test_a_grant_covers_a_subject_only_if_it_matches_all_that_the_subject_does():
    def matches(pattern, words):
        if pattern[-1] == ">":
            return len(words) >= len(pattern) and matches(
                [*pattern[:-1], "*"], words[: len(pattern)]
            )
        return len(pattern) == len(words) and all(
            token in ("*", word) for token, word in zip(pattern, words, strict=True)
        )

    patterns = [[*p, last] for n in range(3) for p in product("a*", repeat=n) for last in "ab*>"]
    subjects = [words for n in range(1, 5) for words in product("abc", repeat=n)]
    for grant, wanted in product(patterns, repeat=2):
        truth = all(matches(grant, words) for words in subjects if matches(wanted, words))
        assert covers(".".join(grant), ".".join(wanted)) == truth, (grant, wanted)


def submitted(by, **keys):
    agent = SimpleNamespace(alias="a", launch=Launch(command=["x"], cwd="/a", queues=["q"], **by))
    job = Launch(command=["y"], cwd="/b", restart="never", **keys)
    return confine(RunInput(launch=job, queue="q"), agent)


def test_a_job_has_at_most_the_limits_of_its_agent():
    own = {"max_cpu": 2, "max_processes": 50, "max_memory_bytes": 2**30}
    job = submitted(own | {"sandbox": True}, max_cpu=1, max_processes=500)
    assert (job.max_cpu, job.max_processes, job.max_memory_bytes) == (1, 50, 2**30)
    # Released agents with a small `maxMemory` submit large builds.
    assert (submitted(own).max_cpu, submitted(own).max_memory_bytes) == (2, None)


def test_a_sandboxed_agents_job_has_no_socket_made_outside():
    assert submitted({}, sockets=["/b/socket"]).sockets
    with pytest.raises(CotalError, match="lacks itself: sockets"):
        submitted({"sandbox": True}, sockets=["/b/socket"])
