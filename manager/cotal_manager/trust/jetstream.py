"""JetStream in the agents' account: the account's limits, and an agent's rights.

A stream's subjects follow from its name. So no two overlap, none captures an inbox or a system
subject, and an agent's grants follow from its launch alone.
"""

from pathlib import Path
from typing import Any

from cotal.home import Home, Network
from cotal.models import streams
from cotal.models.launch import Launch
from cotal.models.streams import Kind

BUCKET_PREFIX = "KV_"
"""Clients put this before a bucket's name to get its stream's. No other name has capitals."""

_MAX_UNACKNOWLEDGED = 10_000


def stream_of(kind: Kind, name: str) -> str:
    return f"{BUCKET_PREFIX}{name}" if kind is Kind.BUCKET else name


def subjects_of(kind: Kind, name: str) -> list[str]:
    return [f"$KV.{name}.>"] if kind is Kind.BUCKET else [name, f"{name}.>"]


def named_by(launch: Launch) -> list[tuple[Kind, str]]:
    return [
        *((Kind.BUCKET, name) for name in launch.buckets or ()),
        *((Kind.STREAM, name) for name in launch.streams or ()),
    ]


def folder_of(home: Home, account: str) -> Path:
    return home.broker / "store/jetstream" / account


def copies_on(network: Network) -> int:
    """Return how many servers hold each stream, or 0 if the servers are somebody else's."""
    is_own = all(server.startswith("cotal-") for server in network.servers)
    return network.replicas if is_own else 0


def account_limits(copies: int) -> dict[str, Any]:
    """These never change, so every host pushes the same, and none has to read a row first."""
    return {
        "mem_storage": 0,
        "disk_storage": streams.MAX_TOTAL_BYTES * copies,
        "max_bytes_required": True,
        "streams": streams.MAX_DECLARED,
        "consumer": streams.MAX_CONSUMERS,
        "max_ack_pending": _MAX_UNACKNOWLEDGED,
    }


def api_import(system_account: str) -> dict[str, Any]:
    """Return the import of JetStream's API, which the server would otherwise add by itself.

    At each push, and so at each retirement, the server removes the account's imports. It adds its
    own again only afterwards, and requests in between fail. One that the JWT names is added first.
    """
    return {"subject": "$JS.API.>", "account": system_account, "type": "service", "share": True}


def grants(launch: Launch) -> list[str]:
    """Return what stock clients publish to, to use the launch's buckets and streams."""
    named = named_by(launch)
    # nats.js asks for the first as it starts, and nats-py finds a subject's stream by the second.
    allowed = ["$JS.API.INFO", "$JS.API.STREAM.NAMES"] if named else []
    for kind, name in named:
        stream = stream_of(kind, name)
        allowed += [
            *subjects_of(kind, name),
            f"$JS.API.STREAM.INFO.{stream}",
            f"$JS.API.STREAM.MSG.GET.{stream}",
            f"$JS.API.CONSUMER.*.{stream}",
            f"$JS.API.CONSUMER.*.{stream}.>",
            *_answers("FC", stream),
        ]
        if kind is Kind.STREAM:
            allowed += [
                f"$JS.API.CONSUMER.DURABLE.CREATE.{stream}.*",
                f"$JS.API.CONSUMER.MSG.NEXT.{stream}.*",
                *_answers("ACK", stream),
            ]
    return allowed


def _answers(kind: str, stream: str) -> list[str]:
    """The second is the newer form, which has the domain (none) and a hash of the account."""
    return [f"$JS.{kind}.{stream}.>", f"$JS.{kind}._.*.{stream}.>"]
