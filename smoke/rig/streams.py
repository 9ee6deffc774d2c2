"""Declaring buckets and streams, and using them with an agent's own credential."""

import json
import os
import textwrap

from nats.errors import Error as NatsError

from cotal.manifest import load
from cotal_manager.trust import jwts
from cotal_manager.trust.keys import Key, KeyKind, Keyring
from smoke.rig.fleets import HEADER

USER = """
buckets:
  mine: {maxSize: 1M, history: 3}
  other: {maxSize: 1M}
streams:
  jobs: {maxSize: 1M, retention: workqueue}
  secrets: {maxSize: 1M}
agents:
  user: {command: [sleep, "3600"], buckets: mine, streams: jobs}
  owner: {command: [sleep, "3600"], buckets: other, streams: secrets}
"""
"""Two agents that do nothing. A test connects as them."""


def write(site, body, name="fleet.yaml"):
    body = textwrap.dedent(body)
    (site.folder / name).write_text(HEADER + body + "\nagents: {}\n" * ("agents:" not in body))
    return name


def request(site, body, name="fleet.yaml", **options):
    return {"fleet": load.load(site.folder / write(site, body, name), os.defpath), **options}


def apply(site, body, **options):
    """Return what happened to each bucket and stream, by name."""
    changes = site.call("apply", **request(site, body, **options)).get("streams", ())
    return {change["name"]: change["action"] for change in changes}


def refusal(site, body, **options):
    return site.refusal("apply", **request(site, body, **options))


def stored(site):
    listed = site.call("list-streams")
    return {each["name"]: each for each in listed["buckets"] + listed["streams"]}


def connect_as(site, name, errors=None):
    agent = site.agent(name)
    return site.connect(site.creds(agent), errors, inbox_prefix=f"_INBOX.{agent['lifecycleUid']}")


def bucket_as(site, agent, bucket):
    return site.run(connect_as(site, agent).jetstream(timeout=20).key_value(bucket))


def takes_a_write(site, kv):
    try:
        return site.run(kv.put("probe", b""))
    except NatsError:
        return False


def connect_as_system(site):
    account = Keyring.open(site.home).system
    creds = jwts.user_creds(account, Key(KeyKind.USER), "test", 600, [">"], [">"])
    return site.connect(creds.render())


def connections(site, name):
    """Count the broker's connections that have this name."""
    reply = site.run(connect_as_system(site).request("$SYS.REQ.SERVER.PING.CONNZ", b"{}", 20))
    return [each.get("name") for each in json.loads(reply.data)["data"]["connections"]].count(name)
