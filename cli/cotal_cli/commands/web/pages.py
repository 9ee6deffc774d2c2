"""The console's pages, and what each of their parts is made from."""

import asyncio
import hashlib
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from cotal import commands, console
from cotal.errors import Code, CotalError, ExitCode, is_about_a_silent_host, is_passing
from cotal.models.agents import AgentDetail
from cotal.models.mail import Inbox
from cotal_cli.commands.web import actions, needs, screens, templating
from cotal_cli.commands.web.action_log import ActionLog
from cotal_cli.commands.web.reader import TIMEOUT_S, FleetReader
from cotal_cli.commands.web.usage import UsageSamples
from cotal_cli.display.headlines import headline

_LIMITS = {
    "cards": 50, "log": 300, "events": 30, "tasks": 300, "runs": 50, "diff": 5000, "line": 2000,
}  # fmt: skip

_PAGES = {
    "/": "needs",
    "/fleet": "fleet",
    console.agent_page("{name}"): "agent",
    "/work": "work",
    "/tasks/{name}": "task",
    console.lane_page("{name}"): "lane",
    "/hosts": "hosts",
}

_Values = dict[str, Any]
_Part = Callable[[str], Awaitable[_Values]]
"""This takes the name of the agent, task or lane that the page is about, if there is one."""


class Pages:
    def __init__(self, reader: FleetReader, samples: UsageSamples, action_log: ActionLog) -> None:
        self._reader = reader
        self._client = reader.client
        self._samples = samples
        self._action_log = action_log

    def routes(self) -> list[Route]:
        parts: dict[str, _Part] = {
            "notices": self._notices,
            "count": self._count,
            "needs": self._needs,
            "fleet": self._fleet,
            "agent": self._agent,
            "scrollback": self._scrollback,
            "past": self._past,
            "work": self._work,
            "task": self._task,
            "lane": self._lane,
            "hosts": self._hosts,
        }
        return [
            *(Route(path, partial(self._page, page)) for path, page in _PAGES.items()),
            *(Route(f"/parts/{name}", partial(self._part, name, parts[name])) for name in parts),
        ]

    async def _page(self, page: str, request: Request) -> Response:
        name, query = request.path_params.get("name"), request.query_params
        return templating.page("frame.html", page=page, name=name, query=query)

    async def _part(self, template: str, read: _Part, request: Request) -> Response:
        try:
            values = await read(request.query_params.get("name", ""))
            if "may_act" not in values:
                values["may_act"] = await self._client.permits(commands.STOP)
        except CotalError as error:
            if _is_outage(error):
                return PlainTextResponse(f"{error.message}; {error.remedy}", 503)
            template, values = "error", {"error": error}
        rules = {"needs": needs, "actions": actions, "limits": _LIMITS}
        html = templating.render(f"parts/{template}.html", **rules, **values)
        tag = f'"{hashlib.blake2b(html.encode(), digest_size=12).hexdigest()}"'
        if request.headers.get("if-none-match") in (tag, f"W/{tag}"):
            return Response(status_code=304)
        return HTMLResponse(html, headers={"ETag": tag})

    async def _count(self, _: str) -> _Values:
        reader = self._reader
        listing, hosts, lanes, mail = await asyncio.gather(
            reader.agents(), reader.hosts(), reader.lanes(), reader.mail()
        )
        found = needs.among(listing, hosts, lanes, mail or Inbox(messages=[], waiting=0))
        return {"listing": listing, "found": found, "sees_mail": mail is not None}

    async def _notices(self, _: str) -> _Values:
        """This asks the manager nothing, since it matters most when that does not answer."""
        return {"log": self._action_log, "may_act": True}

    async def _needs(self, _: str) -> _Values:
        values = await self._count("")
        names = [agent.name for agent in values["found"].asking[: _LIMITS["cards"]]]
        return values | {"asking": await self._reader.asking(names)}

    async def _fleet(self, _: str) -> _Values:
        listing = await self._reader.agents(wide=True)
        return {"listing": listing, "tally": Counter(map(headline, listing.agents))}

    async def _agent(self, name: str) -> _Values:
        """The question and the screen are one part, so that a key is tied to what is in view."""
        agent, question = await self._reader.agent(name)
        values: _Values = {"name": name, "agent": agent, "question": question}
        values |= {"rows": None, "lines": [], "lack": None}
        try:
            return values | await self._output(name, agent)
        except CotalError as error:
            if agent is None or _is_outage(error):
                raise
            return values | {"lack": error}

    async def _output(self, name: str, agent: AgentDetail | None) -> _Values:
        if agent and agent.spec and agent.spec.tty:
            try:
                screen = await self._client.screen(name, styled=True, timeout_s=TIMEOUT_S)
                return {"rows": screens.rows(screen)}
            except CotalError as error:
                if error.code != Code.REFUSED:  # That means that it has no screen yet, or any more.
                    raise
        # A finished job is no agent any more, but it has a log.
        lines = self._client.log_lines(name, lines=_LIMITS["log"], timeout_s=TIMEOUT_S)
        return {"lines": [line async for line in lines][-_LIMITS["log"] :]}

    async def _scrollback(self, name: str) -> _Values:
        screen = await self._client.screen(name, styled=True, scrollback=True, timeout_s=TIMEOUT_S)
        return {"name": name, "rows": screens.rows(screen)}

    async def _past(self, name: str) -> _Values:
        listing = await self._reader.agents(wide=True)
        measured = [agent for agent in listing.agents if agent.name == name and agent.usage]
        self._samples.add(measured)
        history = await self._client.history(name, limit=_LIMITS["events"], timeout_s=TIMEOUT_S)
        return {"plots": self._samples.plots(name), "is_measured": measured, "history": history}

    async def _work(self, _: str) -> _Values:
        tasks, queues, runs, lanes = await asyncio.gather(
            self._client.list_tasks(limit=_LIMITS["tasks"], timeout_s=TIMEOUT_S),
            self._client.list_queues(timeout_s=TIMEOUT_S),
            self._client.runs(timeout_s=TIMEOUT_S),
            self._reader.lanes(),
        )
        return {"tasks": tasks, "queues": queues, "runs": runs, "lanes": lanes}

    async def _task(self, name: str) -> _Values:
        return {"task": await self._client.show_task(name, timeout_s=TIMEOUT_S)}

    async def _lane(self, name: str) -> _Values:
        lanes = await self._reader.lanes()
        if (lane := next((each for each in lanes if each.name == name), None)) is None:
            raise CotalError(Code.NOT_FOUND, f"no lane is named {name}", "see the page Work")
        values: _Values = {"lane": lane, "diff": None, "lack": None}
        try:
            return values | {"diff": await self._reader.diff(lane)}
        except CotalError as error:
            if _is_outage(error):
                raise
            return values | {"lack": error}

    async def _hosts(self, _: str) -> _Values:
        return {"reports": await self._reader.hosts(), "broker": await self._client.connect()}


def _is_outage(error: CotalError) -> bool:
    """True if the page should keep what it has. One silent host is shown like any other fact."""
    is_unknown = is_passing(error) or error.exit_code is ExitCode.UNKNOWN
    return is_unknown and not is_about_a_silent_host(error)
