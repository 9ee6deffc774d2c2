"""Declarations as people mistype them, and changes to them that would lose data."""

import contextlib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import anyio
import jsonschema
import pytest
import yaml

from cotal import files
from cotal.errors import Code, CotalError
from cotal.home import Home, Identity
from cotal.manifest import format, load
from cotal.models.fleet import ApplyInput
from cotal.models.streams import BucketSpec, Kind, StreamSpec
from cotal_manager.features.streams import rules
from cotal_manager.features.streams.declarations import Declarations
from cotal_manager.store import repair
from cotal_manager.trust import jetstream
from cotal_manager.trust.broker import LocalBroker
from cotal_manager.trust.keys import Keyring

HEADER = "apiVersion: cotal/v1\nkind: Fleet\n"
NAME, NOW, MIB = rules.Name(Kind.STREAM, "jobs"), datetime.now(UTC), 1 << 20
NEW, OLD = rules.Broker(1, (2, 10, 5)), rules.Broker(1, (2, 9, 10))


def parse(body):
    return load.parse(HEADER + body + "\nagents: {}" * ("agents" not in body), Path("/f.yaml"))


def config(broker=NEW, **spec):
    return rules.config_of(NAME, StreamSpec(**{"max_size_bytes": 4 * MIB} | spec), "f", broker)


def holding(config, size=1000, messages=1):
    first = (NOW - timedelta(hours=2)).isoformat()
    return rules.Existing(config, {"bytes": size, "messages": messages, "first_ts": first})


def refusal(call, *arguments):
    try:
        call(*arguments)
    except CotalError as error:
        return error.message
    return "it was not refused"


def test_a_files_declarations_are_read_and_fit_the_schema():
    body = """
buckets: {state: {maxSize: 1.5G, maxAge: 30d, history: 5, maxEntrySize: 1K}}
streams:
defaults: {buckets: [b, a, b]}
agents: {w: {command: x}}
"""
    fleet = parse(body)
    limits = {"max_age_ms": 30 * 86_400_000, "history": 5, "max_entry_size_bytes": 1024}
    assert fleet.buckets == {"state": BucketSpec(max_size_bytes=1536 * MIB, **limits)}
    assert (fleet.streams, fleet.groups[0].launch.buckets) == (None, ["a", "b"])
    assert fleet.with_real_paths().buckets == fleet.buckets
    jsonschema.validate(yaml.safe_load(HEADER + body), format.json_schema())


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("buckets: [a]", "buckets: must be a mapping of names to limits"),
        ("buckets:\n  a:", "buckets.a.maxSize: is missing"),
        ("buckets: {a: {maxSize: 100}}", "must be from 1MiB to 100GiB"),
        ("buckets: {a: {maxSize: 1M, ttl: 1h}}", "did you mean maxAge?"),
        ("buckets: {a: {maxSize: 1M, storage: memory}}", "unknown key 'storage'"),
        ("buckets: {a: {maxSize: 1M, maxEntrySize: 1M}}", "at most half of `maxSize`"),
        ("streams: {KV_a: {maxSize: 1M}}", "KV_a"),
        ("streams: {_INBOX: {maxSize: 1M}}", "_INBOX"),
        ("streams: {cotal: {maxSize: 1M}}", "'cotal.' is reserved"),
        ("streams: {a: {maxSize: 1M, subjects: ['>']}}", "cannot be chosen: they are a and a.>"),
        ("streams: {a: {maxSize: 1M, retention: workqueue, whenFull: drop-oldest}}", "never drops"),
        ("agents: {a: {command: x, streams: cotal}}", "'cotal.' is reserved"),
        ("agents: {a: {command: x, buckets: '*'}}", "a.buckets"),
    ],
)
def test_a_wrong_declaration_is_refused_with_its_line(body, problem):
    with pytest.raises(load.InvalidFile) as caught:
        parse(body)
    assert problem in caught.value.message and caught.value.problems[0][0] >= 3


def test_a_change_that_would_lose_data_is_refused():
    for existing, wanted, why in (
        (holding(config()), config(max_age_ms=3_600_000), "oldest entry is 2h old"),
        (holding(config()), config(retention="workqueue"), "cannot be changed"),
        (holding(config(OLD), messages=2000), config(OLD, max_size_bytes=MIB), "2000 entries"),
        (holding(config(OLD)), config(OLD, max_entry_size_bytes=1024), "entries over 1KiB"),
    ):
        assert why in refusal(rules.check_loses_nothing, NAME, existing, wanted, NOW)


def test_a_stream_on_an_old_server_runs_out_of_entries_before_bytes():
    old, new = config(OLD), config(NEW)
    assert (old["max_msgs"], old["max_msg_size"]) == (963, 4096)
    assert (new["max_msgs"], new["max_msg_size"]) == (-1, -1)


def test_there_is_a_limit_on_their_number_and_on_their_total():
    rules.check_totals([1600 * MIB] * 64)
    for sizes in ([MIB] * 65, [51_200 * MIB, 51_201 * MIB]):
        assert "the limit is" in refusal(rules.check_totals, sizes)


class FillsMeanwhile:
    """Stands in for the account, the hosts and the lock. Its stream grows until it is closed."""

    def __init__(self):
        self.updates = []

    def held(self):
        return contextlib.nullcontext()

    async def confirm(self):
        pass

    async def check_fit(self):
        pass

    async def broker(self):
        return NEW

    async def read(self):
        return {NAME: holding(config())}

    async def read_one(self, name):
        return holding(self.updates[-1], size=2 * MIB)

    async def update(self, name, config):
        self.updates.append(config)


def test_a_size_is_not_lowered_below_what_was_written_since_the_plan():
    server, request = FillsMeanwhile(), ApplyInput(fleet=parse("streams: {jobs: {maxSize: 1M}}"))

    async def apply():
        await Declarations(server, server, server).apply(request, "f", lambda owner: True)

    assert "it holds 2MiB" in refusal(anyio.run, apply)
    closed, reopened = server.updates
    assert (closed["subjects"], reopened) == (["$CLOSED.jobs"], config())


def test_a_host_that_has_lost_the_lock_changes_nothing_more():
    class LosesTheLock(FillsMeanwhile):
        async def confirm(self):
            if self.updates:
                raise CotalError(Code.CONFLICT, "taken over", "")

    server, request = LosesTheLock(), ApplyInput(fleet=parse("streams: {jobs: {maxSize: 3M}}"))

    async def apply():
        await Declarations(server, server, server).apply(request, "f", lambda owner: True)

    assert (refusal(anyio.run, apply), len(server.updates)) == ("taken over", 1)


@pytest.fixture
def broker(tmp_path):
    """Return a broker that does not run, with a block of zeros in an agents' bucket."""
    home, keys = Home(tmp_path), Keyring.new()
    stream = jetstream.folder_of(home, keys.agents.public) / "streams/KV_cotal_default"
    (stream / "msgs").mkdir(parents=True)
    (stream / "msgs/1.blk").write_bytes(bytes(100))
    (stream / "meta.inf").touch()
    return LocalBroker(home, Identity("i", "default", "h", 1, str(tmp_path)), keys, "")


def test_a_command_does_not_wait_for_agents_data_to_be_synced(broker, monkeypatch):
    synced = set()
    monkeypatch.setattr(files, "sync", lambda path: synced.add(path.name))
    anyio.run(broker.flush)
    assert "meta.inf" in synced and "1.blk" not in synced


def test_a_torn_bucket_of_the_agents_is_not_taken_for_a_loss_of_rows(broker):
    repair.repair(broker.home, jetstream.folder_of(broker.home, broker.keys.agents.public))
    (kept,) = (broker.home.root / "damaged").iterdir()
    assert kept.name.endswith("KV_cotal_default")
