"""`cotal status --components`: checks the broker, the manager and the keeper separately.

It works with any of them down. A component's lock says whether it is alive, but only an answer from
it proves that it serves.
"""

import asyncio
import json
import shutil
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any
from urllib.parse import urlsplit

from nats.errors import Error as NatsError

from cotal import commands, files
from cotal.client import Client
from cotal.detach import last_words
from cotal.errors import Code, CotalError
from cotal.home import Component
from cotal.models.messages import Empty
from cotal.models.status import ReconciliationState
from cotal.text import format_duration
from cotal_cli import offline
from cotal_cli.commands.monitoring import builds
from cotal_cli.display import phrases, render, status_lines
from cotal_cli.invocation import Invocation
from cotal_keeper import client as keeper
from cotal_keeper.protocol import Activity

RECONCILIATION_FAILED = 4

_LOW_SPACE_BYTES = 32 * 1024 * 1024


class Health(StrEnum):
    """A component's verdict. Each member's position is its exit code."""

    SERVING = "serving"
    ABSENT = "absent"
    NOT_SERVING = "not-serving"
    REFUSED = "refused"


@dataclass
class ComponentReport:
    verdict: Health
    facts: list[str]
    pid: int | None = None
    reconciliation_failed: bool = False
    standby_pid: int | None = None


async def report(cli: Invocation) -> int:
    """Check all three components, print the results, and return the exit code."""
    probes: dict[Component, Callable[[Invocation, float], Awaitable[ComponentReport]]] = {
        "broker": _broker,
        "manager": _manager,
        "keeper": _keeper,
    }
    found = await asyncio.gather(*(_probe(cli, name, probe) for name, probe in probes.items()))
    reports = dict(zip(probes, found, strict=True))
    cli.show(
        {"components": [_document(*item) for item in reports.items()]}, lambda: _print(reports)
    )
    worst = max(list(Health).index(result.verdict) for result in found)
    return worst or (RECONCILIATION_FAILED if reports["manager"].reconciliation_failed else 0)


def _document(name: str, result: ComponentReport) -> dict[str, Any]:
    pids = {"pid": result.pid, "standbyPid": result.standby_pid}
    known = {key: pid for key, pid in pids.items() if pid}
    return {"name": name, "verdict": result.verdict, **known, "facts": result.facts}


def _print(reports: dict[Component, ComponentReport]) -> None:
    lines: list[tuple[str, str, str]] = []
    for name, result in reports.items():
        first, *rest = result.facts
        if result.standby_pid:
            first = f"standbyPid={result.standby_pid} {first}"
        lines.append((name, result.verdict, f"pid={result.pid} {first}" if result.pid else first))
        lines.extend(("", "", fact) for fact in rest)
    render.table(lines, 1)


async def _probe(
    cli: Invocation,
    name: Component,
    probe: Callable[[Invocation, float], Awaitable[ComponentReport]],
) -> ComponentReport:
    pid, timeout_s = None, min(cli.timeout_s, offline.PROBE_TIMEOUT_S)
    failures: tuple[type[Exception], ...] = (*offline.keeper_errors(), ValueError, KeyError)
    where = "alive"
    try:
        pid = files.lock_holder(cli.home.lock(name))
        identity = cli.home.identity() if name == "broker" and pid is None else None
        if pid is None and (identity is None or identity.broker.server is not None):
            return ComponentReport(Health.ABSENT, ["not running; `cotal up` starts it"])
        where = "alive" if identity is None else f"expected at {identity.url}"
        result = await probe(cli, timeout_s)
    except TimeoutError:
        result = _silent(cli, name, f"{where}, but no answer in {format_duration(timeout_s)}")
    except (ConnectionError, FileNotFoundError):
        result = _silent(cli, name, f"{where}, but not listening")
    except CotalError as error:
        silent = error.code in (Code.UNREACHABLE, Code.TIMEOUT, Code.EXPIRED_CREDENTIAL)
        verdict = Health.NOT_SERVING if silent else Health.REFUSED
        result = ComponentReport(
            verdict, [f"alive, but {error.message}"] if silent else [error.message, error.remedy]
        )
    except failures as error:
        result = ComponentReport(Health.REFUSED, [f"cannot probe it: {error}"])
    result.pid = pid
    return result


def _silent(cli: Invocation, name: Component, fact: str) -> ComponentReport:
    facts, log = [fact], cli.home.own_log(name)
    # A keeper that keeps crashing looks alive, because its standby starts it again.
    if name == "keeper" and log.exists():
        facts.append(f"its log ends with: {last_words(log)}")
    return ComponentReport(Health.NOT_SERVING, facts)


async def _broker(cli: Invocation, timeout_s: float) -> ComponentReport:
    async with Client(cli.home, silence_s=timeout_s) as client:
        identity = client.identity()
        # The greeting needs no credential, which may have expired with no manager to renew it.
        async with asyncio.timeout(timeout_s):
            address = urlsplit(identity.url)
            reader, writer = await asyncio.open_connection(address.hostname, address.port or 4222)
            try:
                greeting = await reader.readline()
            finally:
                writer.close()
        if not greeting:
            raise ConnectionResetError
        version = json.loads(greeting.removeprefix(b"INFO "))["version"]
        facts = [f"url={identity.url} version={version}"]
        if identity.broker.server:
            free = shutil.disk_usage(cli.home.root).free
            if free < _LOW_SPACE_BYTES:
                facts.append(f"the home's disk has only {free // 1024} KiB free")
        try:
            await (await client.connect()).request("$JS.API.INFO", timeout=timeout_s)
        except NatsError:
            # After a full disk, nats-server 2.9 still takes connections while its store is hung.
            remedy = "the manager restarts it if it is hung, once the home's disk has room"
            return ComponentReport(
                Health.NOT_SERVING, [*facts, f"its store does not answer; {remedy}"]
            )
        except CotalError as error:
            if error.code != Code.EXPIRED_CREDENTIAL:
                raise
    return ComponentReport(Health.SERVING, facts)


async def _manager(cli: Invocation, timeout_s: float) -> ComponentReport:
    async with Client(cli.home, silence_s=timeout_s) as client:
        status = await client.call(commands.STATUS, Empty(), timeout_s=timeout_s)
    facts = [
        f"instance={status.instance_id} epoch={status.epoch} agents={status.agent_count} "
        f"uptime={format_duration(status.uptime_ms // 1000)}",
        *filter(None, [status.not_serving]),
        *filter(None, [status.keeper_problem and f"no keeper: {status.keeper_problem}"]),
        *([phrases.store_loss(status.store_loss)] if status.store_loss else []),
        *status_lines.of_problems(status),
        *status_lines.of_each(builds.of_manager(status)),
        *status_lines.of_reconciliation(status.static_reconciliation),
        *status_lines.of_controllers(status.controllers),
    ]
    states = [
        engine.state for engine in (status.static_reconciliation, *(status.controllers or ()))
    ]
    return ComponentReport(
        Health.NOT_SERVING if status.not_serving else Health.SERVING,
        facts,
        reconciliation_failed=ReconciliationState.FAILED in states or bool(status.problems),
    )


async def _keeper(cli: Invocation, timeout_s: float) -> ComponentReport:
    hello = await asyncio.to_thread(keeper.hello, cli.home, timeout_s)
    running = sum(seat.activity is Activity.RUNNING for seat in hello.seats)
    dropped = sum(seat.dropped_bytes for seat in hello.seats)
    facts = [f"seats={len(hello.seats)} running={running}"]
    if dropped:
        facts.append(f"droppedLogBytes={dropped}")
    facts += [f"damaged seat record: {name}" for name in hello.damaged]
    if hello.halting:
        facts.append("it is shutting down; launches wait for the next keeper")
    if hello.build is not None and hello.standby_pid is None:
        facts.append("it has no standby, so its death would restart every agent; see its log")
    facts += status_lines.of_each(builds.of_keeper(hello))
    verdict = Health.NOT_SERVING if hello.halting else Health.SERVING
    return ComponentReport(verdict, facts, standby_pid=hello.standby_pid)
