"""The dashboard: a summary, the agents, and the selected one's output and events."""

import asyncio
import subprocess
import sys
import time
from collections import Counter
from typing import ClassVar

from rich.text import Text
from textual import work
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen
from textual.widgets import Footer, Input, Static

from cotal.client import Client
from cotal.errors import Code, CotalError
from cotal.models.agents import Agent, State
from cotal.models.status import ReconciliationState, Status
from cotal.text import printable
from cotal_cli.commands.monitoring.dashboard.polling import TIMEOUT_S, poll
from cotal_cli.commands.monitoring.dashboard.table import (
    COLOURS,
    GREY,
    RED,
    YELLOW,
    AgentTable,
)
from cotal_cli.commands.monitoring.dashboard.tasks import TaskView
from cotal_cli.display import phrases
from cotal_cli.display.headlines import headline
from cotal_cli.display.plain import plain, without_reordering

_EVERY_S = 1.0
_PAUSE_FACTOR = 3
"""A pause is at least this many times as long as the listing took, to spare a busy manager."""
_OUTPUT_EVERY_S = 0.5
_EVENTS = 3
_EVENTS_EVERY_S = 2.0
_SETTLE_S = 0.08
"""A new selection waits this long, so that holding an arrow key down sends no requests."""
_MAX_FAILURES = 3


class ConfirmDialog(ModalScreen[bool]):
    CSS = """
    ConfirmDialog { align: center middle; }
    ConfirmDialog Static { width: auto; padding: 1 3; border: round $warning;
                           background: $surface; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "dismiss(True)"),
        Binding("n,escape,q", "dismiss(False)"),
    ]

    def __init__(self, question: str) -> None:
        super().__init__()
        self._question = question

    def compose(self) -> ComposeResult:
        yield Static(Text(f"{self._question}  y / n"))


class Dashboard(App[None]):
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "AgentTable"
    CSS = """
    #summary { padding: 0 1; background: $panel; text-wrap: nowrap; text-overflow: ellipsis; }
    AgentTable { height: 1fr; overflow-x: hidden; scrollbar-size-vertical: 1; }
    #output { height: 1fr; padding: 0 1; border-top: solid $primary; border-title-color: $text;
              text-wrap: nowrap; text-overflow: clip; }
    #events { height: auto; padding: 0 1; border-top: solid $primary; border-title-color: $text;
              text-wrap: nowrap; text-overflow: ellipsis; }
    Input { display: none; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("a,enter", "attach", "attach"),
        Binding("r", "ask('restart')", "restart"),
        Binding("s", "ask('stop')", "stop"),
        Binding("t", "tasks", "tasks"),
        Binding("slash", "filter", "filter"),
        Binding("escape", "unfilter", show=False),
        Binding("q,ctrl+c", "quit", "quit"),
    ]

    def __init__(self, client: Client) -> None:
        super().__init__()
        self._client = client
        self._agents: list[Agent] = []
        self._summary = Static(Text("asking the manager"), id="summary")
        self._table = AgentTable()
        self._output = Static(id="output")
        self._events = Static(id="events")
        self._events.border_title = "recent events"
        self._filter = Input(placeholder="part of a name, state or condition", compact=True)

    def compose(self) -> ComposeResult:
        yield from (self._summary, self._table, self._filter, self._output)
        yield from (self._events, Footer())

    def on_mount(self) -> None:
        self._follow_fleet()

    @work(group="fleet")
    async def _follow_fleet(self) -> None:
        while True:
            began = time.monotonic()
            try:
                status = await self._client.status(timeout_s=TIMEOUT_S)
                listing = await self._client.ps(all=True, wide=True, timeout_s=TIMEOUT_S)
            except CotalError as error:
                self._agents = [Agent(name=a.name, state=State.UNKNOWN) for a in self._agents]
                self._summary.update(Text(printable(f"{error.message}; {error.remedy}"), RED))
                pause_s = _EVERY_S
            else:
                self._agents, self._table.with_hosts = listing.agents, bool(listing.host_count)
                self._summary.update(_summary(status, listing.agents))
                pause_s = max(_EVERY_S, (time.monotonic() - began) * _PAUSE_FACTOR)
            self._show_agents()
            await asyncio.sleep(pause_s)

    def _show_agents(self) -> None:
        part = self._filter.value.strip().lower()
        self._table.show([a for a in self._agents if part in _searched(a)])

    def on_agent_table_selection_changed(self) -> None:
        self._follow_output(self._table.selected)
        self._follow_events(self._table.selected)

    @work(group="events", exclusive=True)
    async def _follow_events(self, agent: Agent | None) -> None:
        self._events.update("\n" * (_EVENTS - 1))
        await asyncio.sleep(_SETTLE_S)
        if agent is None:
            return

        def show(*lines: str) -> None:
            padded = [*lines, *[""] * (_EVENTS - len(lines))]
            self._events.update(Text("\n".join(map(printable, padded)), GREY))

        async def refresh() -> None:
            found = await self._client.history(agent.name, limit=_EVENTS, timeout_s=TIMEOUT_S)
            show(*map(phrases.event_line, found.events))

        await poll(refresh, show, _EVENTS_EVERY_S)

    @work(group="output", exclusive=True)
    async def _follow_output(self, agent: Agent | None) -> None:
        self._output.border_title = agent.name if agent else ""
        self._output.update("")
        await asyncio.sleep(_SETTLE_S)
        if agent is None:
            return

        def show_error(message: str) -> None:
            self._output.update(Text(printable(message), GREY))

        async def refresh() -> None:
            lines = await self._lines_of(agent.name, max(1, self._output.content_size.height))
            self._output.update(Text("\n").join(lines))

        await poll(refresh, show_error, _OUTPUT_EVERY_S)

    async def _lines_of(self, name: str, rows: int) -> list[Text]:
        try:
            screen = await self._client.screen(name, styled=True, timeout_s=TIMEOUT_S)
        except CotalError as error:
            if error.code != Code.REFUSED:
                raise
            text = plain(await self._client.logs(name, rows, timeout_s=TIMEOUT_S))
            return [Text(line[: self.size.width]) for line in text.splitlines()[-rows:]]
        used = max((y + 1 for y, line in enumerate(screen.lines) if line), default=0)
        return [Text.from_ansi(without_reordering(line)) for line in screen.lines[:used][-rows:]]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action not in ("attach", "ask", "filter", "tasks") or (
            self._table.has_focus and len(self.screen_stack) == 1
        )

    def action_attach(self) -> None:
        agent = self._table.selected
        if agent is not None:
            argv = [sys.executable, "-P", "-m", "cotal_cli", "attach", agent.name]
            creds = self._client.creds_file
            connection = ("--creds", creds) if creds else ("--home", self._client.home.root)
            with self.suspend():
                done = subprocess.run([*argv, *connection], stderr=subprocess.PIPE)
            if done.returncode:
                self.notify(
                    plain(done.stderr.decode(errors="replace")), severity="error", markup=False
                )

    def action_ask(self, command: str) -> None:
        # The name is fixed now: the list may move while the question is open.
        agent = self._table.selected
        if agent is not None:
            self._change(command, agent.name)

    @work(group="changes")
    async def _change(self, command: str, name: str) -> None:
        if await self.push_screen_wait(ConfirmDialog(f"{command.capitalize()} {name}?")):
            try:
                change = self._client.stop if command == "stop" else self._client.restart
                (agent,) = await change(name)
                self.notify(f"{name}: {agent.state}", markup=False)
            except CotalError as error:
                self.notify(printable(error.message), severity="error", timeout=15, markup=False)

    def action_tasks(self) -> None:
        self.push_screen(TaskView(self._client))

    def action_filter(self) -> None:
        self._filter.display = True
        self._filter.focus()

    def action_unfilter(self) -> None:
        self._filter.value, self._filter.display = "", False
        self._table.focus()

    def on_input_changed(self) -> None:
        self._show_agents()

    def on_input_submitted(self) -> None:
        self._table.focus()


def _summary(status: Status, agents: list[Agent]) -> Text:
    counts = Counter(map(headline, agents))
    text = Text(f"{len(agents)} agents", "").append("   ")
    for word, colour in COLOURS.items():
        if counts[word]:
            text.append(f"{counts[word]} {word}  ", colour)
    reconciliation = status.static_reconciliation
    healthy = reconciliation.state is not ReconciliationState.FAILED
    text.append(f" reconciliation: {reconciliation.state}", GREY if healthy else RED)
    open_failures = [failure for failure in reconciliation.failures if not failure.recovered_at]
    problems = [
        status.not_serving,
        status.store_loss and status.store_loss.awaiting and phrases.store_loss(status.store_loss),
        status.keeper_problem and f"no keeper: {status.keeper_problem}",
        reconciliation.last_sweep and reconciliation.last_sweep.error,
        *(
            f"{f.alias} is {f.disposition}: {f.remedy or f.last_error}"
            for f in open_failures[:_MAX_FAILURES]
        ),
        len(open_failures) > _MAX_FAILURES and "and more: see `cotal status`",
    ]
    for problem in filter(None, problems):
        text.append(f"\n{printable(str(problem))}", YELLOW)
    return text


def _searched(agent: Agent) -> str:
    activity = agent.activity.state if agent.activity else ""
    return f"{agent.name} {agent.state} {headline(agent)} {activity}"
