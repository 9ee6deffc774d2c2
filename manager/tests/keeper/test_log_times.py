"""The index of a log's times: exact where it has a record, and silent where it has none."""

import os
import time

import pytest

from cotal_keeper import log_times, logs


class Log:
    """A log whose writes happen at chosen times, in ms."""

    def __init__(self, path, monkeypatch):
        self.path, self.now_ms = path, 0
        self._writer = logs.Writer(path)
        monkeypatch.setattr(time, "time_ns", lambda: self.now_ms * 1_000_000)

    def write(self, at_ms, data):
        self.now_ms = at_ms
        self._writer.write(data)

    def append_without_a_record(self, data):
        with self.path.open("ab") as file:
            file.write(data)

    def pieces(self, limit=1000):
        found, chunk = [], logs.Chunk(b"", "0:0", 1)
        while chunk.remaining_bytes:
            chunk = logs.read(self.path, chunk.cursor, limit=limit, timed=True)
            ends = [offset for offset, _ in chunk.times[1:]] + [None]
            for (offset, at_ms), end in zip(chunk.times, ends, strict=False):
                earlier = found.pop()[1] if found and found[-1][0] == at_ms else b""
                found.append((at_ms, earlier + chunk.data[offset:end]))
        return found

    def since(self, moment_ms, cursor="0:0", lines=0):
        chunk = logs.read(self.path, cursor, lines, since_ms=self.now_ms - moment_ms)
        data = chunk.data
        while chunk.remaining_bytes:
            chunk = logs.read(self.path, chunk.cursor)
            data += chunk.data
        return data


@pytest.fixture
def log(tmp_path, monkeypatch):
    return Log(tmp_path / "a.log", monkeypatch)


def test_times_follow_their_files_through_rotations_and_go_with_them(log, monkeypatch):
    monkeypatch.setattr(logs, "MAX_FILE_BYTES", 100)
    written = [(10 * n, b"line %04d\n" % n) for n in range(95)]
    for at_ms, data in written:
        log.write(at_ms, data)
    assert log.pieces() == log.pieces(limit=7) == written[70:]
    assert log.since(785) == b"".join(data for _, data in written[79:])
    assert len(os.listdir(log.path.parent)) == 6
    logs.remove(log.path)
    assert os.listdir(log.path.parent) == []


def test_a_flood_shares_spans_and_a_full_index_forgets_the_oldest_times(log, monkeypatch):
    monkeypatch.setattr(log_times, "MAX_SPANS", 4)
    for at_ms in range(100):
        log.write(at_ms, b"x")
    assert log.pieces() == [(None, b"x" * 40), *((at, b"x" * 5) for at in range(40, 100, 5))]
    assert [path.stat().st_size for path in log_times.paths(log.path)] == [100] * 3


def test_what_another_writer_appended_has_no_time_and_is_not_dropped(log):
    log.append_without_a_record(b"first\n")
    log.write(100, b"a\n")
    log.append_without_a_record(b"second\n")
    log.write(101, b"b\n")
    log.append_without_a_record(b"third\n")
    assert [at_ms for at_ms, _ in log.pieces()] == [None, 100, None, 101, None]
    log.now_ms = 200
    assert log.since(100) == b"first\na\nsecond\nb\nthird\n"
    assert log.since(101) == b"second\nb\nthird\n"
    assert log.since(150) == b"third\n"
    assert log.since(100, cursor=None, lines=1) == log.since(150, cursor=None, lines=9)


def test_since_keeps_a_line_that_began_earlier_whole(log):
    log.write(10, b"old\nworking...")
    log.now_ms = 20
    assert log.since(15) == b""
    log.write(30, b"done\n")
    assert log.since(15) == b"working...done\n"


def test_since_skips_a_rotated_file_that_was_last_changed_earlier(log):
    log.append_without_a_record(b"old\n")
    os.utime(log.path, (1, 1))
    log.path.rename(logs.generations(log.path)[1])
    log.write(9000, b"new\n")
    assert (log.since(1000), log.since(8000)) == (b"old\nnew\n", b"new\n")


def test_a_clock_that_was_set_back_hides_no_line(log):
    for at_ms in (100, 300, 50, 400):
        log.write(at_ms, b"%d\n" % at_ms)
    assert [at_ms for at_ms, _ in log.pieces()] == [100, 300, 50, 400]
    assert log.since(200) == b"300\n50\n400\n"


def test_a_truncated_log_takes_no_time_from_what_it_held(log):
    for at_ms in (10, 20, 30):
        log.write(at_ms, b"tick\n")
    os.truncate(log.path, 0)
    log.write(40, b"tick\n")
    log.append_without_a_record(b"tick\n")
    assert log.pieces() == [(40, b"tick\n"), (None, b"tick\n")]


def test_a_rewritten_log_takes_no_time_from_what_it_held(log):
    log.write(10, b"before\n")
    log.path.write_bytes(b"after, and longer\n")
    log.now_ms = 100
    assert (log.pieces(), log.since(50)) == (
        [(None, b"after, and longer\n")],
        log.path.read_bytes(),
    )


def test_a_log_that_was_moved_keeps_its_times_and_its_successor_has_its_own(log):
    log.write(10, b"tick\n")
    log.path.rename(logs.generations(log.path)[1])
    log.append_without_a_record(b"tick\n")
    log.write(30, b"tick\n")
    assert log.pieces() == [(10, b"tick\n"), (None, b"tick\n"), (30, b"tick\n")]


@pytest.mark.parametrize("lost_at_ms", [11, 20])
def test_a_span_whose_bytes_never_arrived_lends_no_time(log, lost_at_ms):
    log.write(10, b"kept\n")
    log.write(lost_at_ms, b"tick\n")
    os.truncate(log.path, 5)
    log.write(90, b"tick\n")
    assert log.pieces() == [(10, b"kept\n"), (90, b"tick\n")]


@pytest.mark.parametrize("damage", ["full", "fifo", "folder", "garbage", "torn"])
def test_a_broken_index_costs_no_output(log, damage):
    index = log_times.paths(log.path)[0]
    {
        "full": lambda: index.symlink_to("/dev/full"),
        "fifo": lambda: os.mkfifo(index),
        "folder": index.mkdir,
        "garbage": lambda: index.write_bytes(b"\xff" * 333),
        "torn": lambda: index.write_bytes(b"cotal"),
    }[damage]()
    log.write(10, b"said\n")
    assert log.pieces() == [(10 if damage in ("garbage", "torn") else None, b"said\n")]
