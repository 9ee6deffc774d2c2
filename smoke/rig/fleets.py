"""Writing fleet files, and applying them through the public client."""

import os
import textwrap

from cotal.manifest import load

HEADER = "apiVersion: cotal/v1\nkind: Fleet\n"

# Notes its start and stop. It is ready unless `unready.VERSION` or `unready.NAME` exists.
SERVER = """\
trap 'echo "stop $COTAL_NAME" >> events; exit' TERM
echo "start $COTAL_NAME $1" >> events
sleep 3600 &
while [ -e "unready.$1" ] || [ -e "unready.$COTAL_NAME" ]; do sleep 0.02; done
echo "ready $COTAL_NAME" >> events; echo serving
wait
"""


def write(site, agents, name="fleet.yaml"):
    """Write a fleet file. `agents` is the YAML under that key; `SERVER(v1)` runs `SERVER`."""
    (site.folder / "server.sh").write_text(SERVER)
    body = textwrap.indent(textwrap.dedent(agents), "  ")
    for version in ("v1", "v2", "v3"):
        body = body.replace(f"SERVER({version})", f"command: [sh, server.sh, {version}]")
    (site.folder / name).write_text(f"{HEADER}agents:\n{body}")
    return name


def request(site, agents, name="fleet.yaml", **options):
    return {"fleet": load.load(site.folder / write(site, agents, name), os.defpath), **options}


def apply(site, agents, **options):
    changes = site.call("apply", **request(site, agents, **options))["changes"]
    return {change["name"]: change["action"] for change in changes}


def changes(site, agents, **options):
    """Apply as `apply` does, but return each agent's changed fields beside its action."""
    found = site.call("apply", **request(site, agents, **options))["changes"]
    return {change["name"]: (change["action"], change["fields"]) for change in found}


def pids(site):
    return {agent["name"]: agent.get("pid") for agent in site.call("ps")["agents"]}


def events(site):
    path = site.folder / "events"
    return path.read_text().splitlines() if path.exists() else []


def versions(site):
    """Return the version that each agent was last started with."""
    return dict(line.split()[1:] for line in events(site) if line.startswith("start"))
