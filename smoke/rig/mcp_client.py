"""The SDK's own client, talking to a real `cotal mcp`, for tests that are not async."""

import contextlib
import json
import os
from pathlib import Path

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters

from smoke.rig.site import BIN


def variables_of(site, name):
    """Return the environment of an agent's process, which its MCP server would inherit."""
    data = Path(f"/proc/{site.await_agent(name, state='running')['pid']}/environ").read_text()
    return dict(entry.split("=", 1) for entry in data.split("\0") if entry)


class Session:
    def __init__(self, portal, client):
        self._portal = portal
        self.client = client

    def tools(self):
        return {tool.name: tool for tool in self._portal.call(self.client.list_tools).tools}

    def begin(self, tool, /, **arguments):
        """Return a future of the result. Cancelling it cancels the call."""
        return self._portal.start_task_soon(self.client.call_tool, tool, arguments)

    def call(self, tool, /, **arguments):
        return text_of(self.begin(tool, **arguments))

    def row(self, tool, /, **arguments):
        """Return the result's first line, which is JSON."""
        return json.loads(self.call(tool, **arguments).partition("\n")[0])

    def refusal(self, tool, /, **arguments):
        return text_of(self.begin(tool, **arguments), is_error=True)


def text_of(call, is_error=False):
    result = call.result(120)
    assert result.is_error == is_error, result.content
    return result.content[0].text


@contextlib.contextmanager
def session(env, *options, cwd=None):
    env = env | {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}  # This names a mutant's copy.
    arguments = ["mcp", *map(str, options)]
    server = StdioServerParameters(command=str(BIN / "cotal"), args=arguments, env=env, cwd=cwd)
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(Client(server)) as client,
    ):
        failure = None
        try:
            yield Session(portal, client)
        except Exception as error:
            failure = error  # The SDK's task groups would turn a failed assertion into a group.
    if failure:
        raise failure
