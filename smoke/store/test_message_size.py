"""What the manager writes to a broker whose messages are small."""

import anyio

from cotal.errors import CotalError
from cotal_keeper.outbox import Outbox, event
from cotal_manager.store.jetstream import JetStreamBucket
from smoke.rig.deployment import limit_messages
from smoke.rig.links import link_to

MAX_PAYLOAD = 4096
HEADERS = b"NATS/1.0\r\nNats-Expected-Last-Subject-Sequence: 0\r\n\r\n"
"""The headers of a row's first write. The server counts them, and nats-py does not."""


def test_a_write_that_its_headers_make_too_large_is_refused_and_costs_no_connection(site):
    limit_messages(site, MAX_PAYLOAD).start()
    largest = MAX_PAYLOAD - len(HEADERS)

    async def outcome(bucket, size):
        try:
            await bucket.put(f"row{size}", b"x" * size, 0)
        except CotalError as error:
            return error.code
        return "stored"

    async def outcomes(sizes):
        async with link_to(site) as link:
            bucket = JetStreamBucket(link, "sizes", 1)
            await bucket.open()
            return [await outcome(bucket, size) for size in sizes], link.losses

    sizes = largest + 1, MAX_PAYLOAD, MAX_PAYLOAD + 1, largest
    assert anyio.run(outcomes, sizes) == (["too-large"] * 3 + ["stored"], 0)


def test_the_history_is_delivered_in_batches_that_the_broker_carries(site):
    limit_messages(site, MAX_PAYLOAD).start("--journal-interval", "off")
    outbox = Outbox(site.home.outbox, "keeper")
    for number in range(500):
        outbox.append(event("started", alias="a", pid=number, detail="é" * number))
    with open(site.home.outbox / "current", "ab") as current:
        current.write(b"torn\n" * 200)  # Each becomes an event that is far longer than its line.

    drained = site.cotal("journal", "drain")

    assert drained.stdout == "delivered 700, 0 pending, cursor 700\n"
    events = site.history()
    assert [found["pid"] for found in events[:500]] == list(range(500))
    assert [found["cause"] for found in events[500:]] == ["damaged"] * 200
    assert site.events("lost the broker") == []


def test_an_event_too_large_for_the_broker_is_cut_and_holds_up_no_other(site):
    limit_messages(site, MAX_PAYLOAD).start()
    outbox = Outbox(site.home.outbox, "keeper")
    outbox.append(event("signalled", alias="a", detail="SIGHUP", requester="x" * MAX_PAYLOAD))
    outbox.append(event("started", alias="a" * MAX_PAYLOAD))
    site.spawn("b")

    history = site.call("history")

    assert history["complete"]
    cut, gap, *later = history["events"]
    assert (cut["detail"], "requester" in cut, gap["cause"]) == ("SIGHUP", False, "too-large")
    assert [found["kind"] for found in later] == ["provisioning", "started", "active"]
