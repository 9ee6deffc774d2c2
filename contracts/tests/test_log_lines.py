"""Cutting logs into lines with times, and merging them."""

import asyncio
import contextlib

from cotal import log_lines
from cotal.models.messages import LogChunk


def chunk(*pieces, remaining=0):
    data, marks = b"", []
    for at_ms, piece in pieces:
        marks.append((len(data), at_ms))
        data += piece
    return LogChunk.of(data, "1:1", remaining, False, marks)


async def source(*chunks, then_waits=False):
    for each in chunks:
        for _ in range(20):
            await asyncio.sleep(0)
        yield each
    if then_waits:
        await asyncio.Event().wait()


def merge(follow=False, until=None, **sources):
    async def collect():
        found = []
        async with contextlib.aclosing(log_lines.merged(sources, follow=follow)) as batches:
            async for batch in batches:
                found += [(x.at and round(x.at.timestamp() * 1000), x.text) for x in batch]
                if until in (text for _, text in found):
                    break
        return found

    return asyncio.run(collect())


def test_a_line_has_the_time_of_its_first_byte_however_it_was_split():
    pieces = [(1, b"caf\xc3"), (2, b"\xa9\r"), (3, b"\n\n10%\r"), (4, b"20%"), (None, b"\nend")]
    expected = [(1, "café"), (3, ""), (3, "10%"), (4, "20%"), (None, "end")]
    assert merge(a=source(chunk(*pieces))) == expected
    assert merge(a=source(*map(chunk, pieces))) == expected


def test_the_merge_waits_for_a_log_that_has_more_and_keeps_each_logs_order():
    a = source(chunk((1, b"a1\n"), remaining=9), chunk((None, b"a?\n"), (3, b"a3\n"), (0, b"a0\n")))
    b = source(chunk((None, b"b?\n"), (2, b"b2\n"), (4, b"b4\n")))
    assert [text for _, text in merge(a=a, b=b)] == ["b?", "a1", "a?", "b2", "a3", "a0", "b4"]


def test_a_follower_sorts_lines_that_arrive_out_of_order_and_shows_a_prompt():
    a = source(chunk(), chunk((2, b"second\nprompt> ")), then_waits=True)
    b = source(chunk(), chunk(), chunk((1, b"first\n")), then_waits=True)
    found = merge(follow=True, until="prompt> ", a=a, b=b, silent=source(None, then_waits=True))
    assert found == [(1, "first"), (2, "second"), (2, "prompt> ")]


def test_a_busy_agent_with_a_slow_clock_does_not_hold_the_others_back():
    async def busy():
        for at_ms in range(1000):
            yield chunk((at_ms, b"busy\n"))
            await asyncio.sleep(0.005)

    quiet = source(chunk(), chunk((10**6, b"quiet\n")), then_waits=True)
    assert (999, "busy") not in merge(follow=True, until="quiet", busy=busy(), quiet=quiet)
