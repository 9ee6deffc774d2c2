"""The rows that no peer has: sweeps, adoption, connections, a flood, and growth."""

import asyncio
import json
import secrets
import statistics
import time
from datetime import UTC, datetime

from cotal.models.launch import Launch
from cotal_manager.lifecycle.rows import Slot, Spec
from cotal_manager.trust import jwts
from cotal_manager.trust.keys import Key, KeyKind, Keyring
from smoke.rig import fleets, hosts
from smoke.rig.processes import until

_BATCH = 256


def in_batches(site, act, items):
    async def every():
        for start in range(0, len(items), _BATCH):
            await asyncio.gather(*map(act, items[start : start + _BATCH]))

    site.run(every())


def _latencies_s(site, command, more):
    found = []
    while more(found):
        began = time.perf_counter()
        site.call(command)
        found.append(time.perf_counter() - began)
        time.sleep(0.005)
    return found


def _median_s(site, command, count=30):
    return statistics.median(_latencies_s(site, command, lambda found: len(found) < count))


def _replicas(site, count, name="a"):
    fleets.apply(site, f"{name}: {{command: [sleep, 1d], replicas: {count}}}", name=f"{name}.yaml")


def _plant(site, count, desired, **fields):
    """Rows as a manager leaves them, which is quicker than having one write so many."""
    launch, bucket = Launch(command=["sleep", "1d"], cwd="/", restart="never"), site.rows().bucket
    me, now = site.home.identity(), datetime.now(UTC)

    async def plant(alias):
        slot = Slot(
            alias=alias,
            lifecycle_uid=secrets.token_hex(16),
            actor=Key(KeyKind.USER).public,
            instance=me.instance,
            host=me.host,
            launch=launch,
            run=1,
            created_at=now,
            **fields,
        )
        await bucket.put(
            f"spec.{alias}", Spec(alias=alias, desired=desired, run=1, launch=launch).encode()
        )
        await bucket.put(f"slot.{alias}", slot.encode())

    in_batches(site, plant, [f"{desired}-{number}" for number in range(count)])


def _sweep_s(site):
    sweep = site.reconciliation()["lastSweep"]
    began, ended = (datetime.fromisoformat(sweep[key]) for key in ("startedAt", "completedAt"))
    return (ended - began).total_seconds(), sweep


def sweep(site, count, *, probed=False):
    """Active slots with no seat: each is frozen, revoked with verification, and retired."""
    site.start("--sweep-interval", "1h")
    idle_s = _median_s(site, "status")
    _plant(site, count, "running", phase="active")
    sweeping = site.send("reconcile", timeout_s=600)
    during = _latencies_s(site, "status", lambda _: probed and not sweeping.done())
    sweeping.result()
    took_s, summary = _sweep_s(site)
    assert summary["succeeded"] == count, summary
    if not probed:
        return {"sweep": took_s}
    return {"status-during": sorted(during)[int(len(during) * 0.99)], "status-idle": idle_s}


def bare_sweep(site, count):
    """A read and two compare-and-sets for each row, and a push and a scan for each batch."""
    site.start()
    _plant(site, count, "running", phase="active")
    site.kill_manager()
    keys, bucket, revoked = Keyring.open(site.home), site.rows().bucket, {}
    system = site.connect(
        jwts.user_creds(keys.system, Key(KeyKind.USER), "bench", 600, [">"], [">"]).render()
    )

    async def freeze(key):
        entry = await bucket.get(key)
        revoked[json.loads(entry.value)["actor"]] = 0
        return key, entry.value, await bucket.update(key, entry.value, entry.revision)

    async def batch(names):
        frozen = await asyncio.gather(*map(freeze, names))
        await system.request("$SYS.REQ.CLAIMS.UPDATE", jwts.agents_jwt(keys, revoked).encode(), 30)
        await system.request(f"$SYS.REQ.ACCOUNT.{keys.agents.public}.INFO", timeout=30)
        await system.request("$SYS.REQ.SERVER.PING.CONNZ", timeout=30)
        await asyncio.gather(*(bucket.update(*row) for row in frozen))

    names, began = [f"slot.running-{number}" for number in range(count)], time.perf_counter()
    for start in range(0, count, _BATCH):
        site.run(batch(names[start : start + _BATCH]))
    return {"bare-sweep": time.perf_counter() - began}


def _restart_s(site, count):
    site.kill_manager()
    began = time.perf_counter()
    site.start()
    took_s = time.perf_counter() - began
    assert site.call("status")["agentCount"] == count
    return took_s


def living(site, count):
    """Adoption; other commands beside a flood; and stopping agents that are connected."""
    results = {"restart-empty": _restart_s(site.start(), 0)}
    _replicas(site, count)
    results["restart-full"] = _restart_s(site, count)
    results |= {"ps-quiet": _median_s(site, "ps", 10), "status-quiet": _median_s(site, "status")}
    site.spawn("flood", ["yes"], tty=True, waiting_when=["never"])
    results |= {"ps-flood": _median_s(site, "ps", 10), "status-flood": _median_s(site, "status")}
    site.call("rm", names=["flood"])
    results["stop-unconnected"] = _stop_all_s(site)
    site.call("start", all=True)
    # One process holds them all, each with its agent's own credential. The broker cannot tell.
    connections = [site.connect(path.read_text()) for path in site.home.creds.glob("*.creds")]
    results["stop-connected"] = _stop_all_s(site)
    until(lambda: all(connection.is_closed for connection in connections))
    return results


def _stop_all_s(site):
    began = time.perf_counter()
    site.call("stop", all=True, timeout_s=600)
    return time.perf_counter() - began


def retired(site, count, rows):
    """Beside `count` agents, the rows of names that were removed and are still retained."""
    _replicas(site.start("--sweep-interval", "1h"), count)

    def measure():
        site.call("reconcile", timeout_s=600)
        site.call("reconcile")
        return _median_s(site, "ps", 10), _sweep_s(site)[0]

    few = measure()
    _plant(
        site, rows // 2, "removed", phase="retired", cause="stopped", retired_at=datetime.now(UTC)
    )
    many = measure()
    return {"ps-few": few[0], "periodic-few": few[1], "ps-many": many[0], "periodic-many": many[1]}


def spread(sites, count, names):
    first, *_ = fleet = hosts.fleet_of(sites, *names, lease="10s")
    began = time.perf_counter()
    _replicas(first, count)
    applied_s = time.perf_counter() - began
    assert sum(site.call("status")["agentCount"] for site in fleet) == count
    found = {"apply": applied_s, "ps": _median_s(first, "ps", 10), "stop": _stop_all_s(first)}
    return {f"{key}-on-{len(names)}": value for key, value in found.items()}
