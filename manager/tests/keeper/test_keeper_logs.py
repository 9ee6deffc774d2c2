import shutil

import pytest

from cotal_keeper import logs


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MAX_FILE_BYTES", 100)
    return tmp_path / "logs" / "a.log"


def read_all(path, cursor=None, lines=0):
    chunk = logs.read(path, cursor, lines, limit=7)
    data = chunk.data
    while chunk.remaining_bytes:
        chunk = logs.read(path, chunk.cursor, limit=7)
        data += chunk.data
    return data, chunk.cursor


def test_a_follower_misses_and_repeats_nothing_across_rotations(path):
    writer, (seen, cursor) = logs.Writer(path), read_all(path)
    lines = [b"line %d\n" % n for n in range(300)]
    for number, line in enumerate(lines, 1):
        writer.write(line)
        if number % 15 == 0:
            data, cursor = read_all(path, cursor)
            seen += data
    assert (seen, writer.dropped_bytes) == (b"".join(lines), 0)
    assert sum(file.stat().st_size for file in path.parent.glob("a.log*")) < 330


@pytest.mark.parametrize("ending", [b"\n", b""])
def test_the_tail_counts_lines_across_files(path, ending):
    writer, text = logs.Writer(path), b"\n".join(b"line %d" % n for n in range(30)) + ending
    for start in range(0, len(text), 11):
        writer.write(text[start : start + 11])
    for count in (1, 2, 17, 30, 1000):
        assert read_all(path, lines=count)[0] == b"".join(text.splitlines(keepends=True)[-count:])
    assert read_all(path, lines=0)[0] == b""


def test_a_full_disk_drops_and_counts(path):
    path.parent.mkdir()
    path.symlink_to("/dev/full")
    writer = logs.Writer(path)
    writer.write(b"12345")
    path.unlink()
    writer.write(b"back")
    assert (writer.dropped_bytes, path.read_bytes()) == (5, b"back")


def test_a_deleted_file_is_counted_and_created_again(path):
    writer = logs.Writer(path)
    writer.write(b"12345")
    shutil.rmtree(path.parent)
    writer.write(b"back")
    assert (writer.dropped_bytes, path.read_bytes()) == (5, b"back")


def test_a_reader_that_rotation_has_overtaken_is_told_even_if_its_inode_is_used_again(tmp_path):
    path, megabytes = tmp_path / "a.log", b"x" * logs.MAX_FILE_BYTES
    (writer := logs.Writer(path)).write(b"first\n")
    first = logs.read(path, "0:0")
    assert (first.skipped, logs.read(path, logs.plain(first.cursor)).data) == (False, b"")
    for _ in range(logs.OLD_FILES + 1):
        writer.write(megabytes)
    writer.write(b"a line in a new file\n")
    assert logs.read(path, first.cursor).skipped and logs.read(path, "0:0").skipped
