"""Decodes a request, and encodes a reply in the revision that the caller has pinned."""

import json
import math
from collections.abc import Mapping
from functools import cache
from typing import Any

from pydantic import ValidationError

from cotal import revisions, schema, subjects
from cotal.commands import DEFAULT_TIMEOUT_S, MAX_TIMEOUT_S, Command, In
from cotal.errors import UNKNOWN_DIGEST, Code, CotalError, Reason
from cotal.models.agents import AgentDetail
from cotal.models.base import Wire, invalid_input
from cotal.models.messages import Agents
from cotal.text import quoted


def decode(command: Command[In, Any], data: bytes) -> In:
    command.check_size(data)
    try:
        return command.input.model_validate_json(data or b"{}", strict=True, by_name=False)
    except ValidationError as error:
        raise invalid_input(error) from None


def timeout_of(headers: Mapping[str, str]) -> float:
    stated = headers.get(subjects.TIMEOUT_HEADER, str(DEFAULT_TIMEOUT_S))
    try:
        seconds = float(stated)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= MAX_TIMEOUT_S:
        raise CotalError(
            Code.INVALID_INPUT,
            f"{subjects.TIMEOUT_HEADER} is {quoted(stated)}",
            f"give seconds, above 0 and up to {MAX_TIMEOUT_S:.0f}",
        )
    return seconds


def read_earlier_schemas() -> None:
    """Read them at the start: an upgrade on disk must not change what a running manager serves."""
    for command in revisions.load(revisions.newest()):
        for digest in revisions.output_digests(command) - {revisions.output_digest(command)}:
            _schema_text(digest)


@cache
def _schema_text(digest: str) -> bytes:
    return revisions.schema_file(digest).read_bytes()


@cache
def _schema(digest: str) -> Any:
    """Parse a schema only once a caller has pinned it. All of them would take megabytes."""
    return json.loads(_schema_text(digest))


def check_pin(command: str, pin: str | None) -> None:
    """Raise for an unknown pin, so that a caller who could not read the answer changes nothing."""
    if pin is not None and pin not in revisions.output_digests(command):
        raise _mismatch(command, pin[:100], UNKNOWN_DIGEST, Reason.UNKNOWN_DIGEST)


def encode(command: str, output: Wire, pin: str | None) -> bytes:
    if pin is None or pin == revisions.output_digest(command):
        return output.encode()
    pinned = _schema(pin)
    silent = output.unconfirmed_servers if isinstance(output, Agents) else None
    if silent and "unconfirmedServers" not in pinned["properties"]:
        # To a caller of an earlier release, success means that every server refuses the credential.
        raise CotalError(
            Code.FAILED,
            f"it is retired, but its revocation is unconfirmed on {', '.join(silent)}",
            "nothing: a server gets it when it is back",
            Reason.REVOCATION_UNVERIFIED,
        )
    reply = schema.cut_down(output.document(), pinned)
    if isinstance(output, AgentDetail):
        _drop_unknown_probes(reply.get("spec", {}))
    if problem := schema.misfit(reply, pinned):
        raise _mismatch(command, pin, f"the command ran, but its reply does not fit ({problem})")
    return json.dumps(reply, separators=(",", ":")).encode()


def _drop_unknown_probes(spec: dict[str, Any]) -> None:
    """Drop a probe whose kind has been cut away, because an older client would refuse the rest."""
    for key in spec.keys() & {"ready", "liveness"}:
        if spec[key].keys() <= {"timeoutMs", "everyMs", "failures"}:
            del spec[key]


def _mismatch(command: str, pin: str, why: str, reason: Reason | None = None) -> CotalError:
    return CotalError(
        Code.CONTRACT_MISMATCH,
        f"the caller pinned `{command}` to {pin}, and this manager serves "
        f"{revisions.output_digest(command)}: {why}",
        "upgrade the older of the two; a manager is upgraded by `cotal upgrade` on its host",
        reason,
    )
