"""The dashboard's list of agents. Only visible lines are drawn, so a long list stays fast."""

from typing import ClassVar

from rich.cells import set_cell_size
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from cotal.models.agents import ActivityState, Agent, ConditionKind, State
from cotal.text import printable
from cotal_cli.display import headlines, phrases, schedules

RED, YELLOW, GREEN, GREY = "#ff7b86", "#f2c464", "#8fd694", "#9aa0aa"
COLOURS: dict[str, str] = {
    ConditionKind.BLOCKED: RED,
    ConditionKind.WAITING: YELLOW,
    ActivityState.ERROR: RED,
    State.FAILED: RED,
    ConditionKind.STALLED: YELLOW,
    headlines.DISCONNECTED: YELLOW,
    State.BACKOFF: YELLOW,
    State.UNKNOWN: YELLOW,
    State.STARTING: GREY,
    State.STOPPING: GREY,
    State.RUNNING: GREEN,
    schedules.SCHEDULED: GREEN,
    State.EXITED: GREY,
    State.STOPPED: GREY,
}
"""The order is the sort order of the list: agents that need a person come first."""

_URGENCY = {word: rank for rank, word in enumerate(COLOURS)}
_SELECTED = Style(bgcolor="#2b4a6f", bold=True)


_Column = tuple[str, int, int, phrases.Cell]
"""A column's label, its width, the narrowest window that shows it, and its content."""

_COLUMNS: list[_Column] = [
    ("STATE", 10, 0, schedules.state),
    ("CONDITION", 28, 0, headlines.condition),
    ("UPTIME", 7, 100, lambda agent: phrases.age(agent.started_at)),
    ("RESTARTS", 9, 100, lambda agent: str(agent.restarts)),
    ("BUS", 4, 120, lambda a: {True: "yes", False: "no", None: ""}[a.connected]),
    ("ACTIVE", 11, 120, phrases.last_active),
    ("CPU", 5, 0, phrases.cpu),
    ("MEMORY", 9, 0, phrases.memory),
    ("NOTE", 200, 0, headlines.remark),
]


class AgentTable(ScrollView, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home,g", "page(-100000)", show=False),
        Binding("end,G", "page(100000)", show=False),
    ]

    class SelectionChanged(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.agents: list[Agent] = []
        self.with_hosts = False
        self._row = 0
        self._name_width = 0

    @property
    def selected(self) -> Agent | None:
        return self.agents[self._row] if self.agents else None

    def show(self, agents: list[Agent]) -> None:
        """Replace the list. The selection follows its agent to the agent's new row."""
        before = self.selected
        self.agents = sorted(agents, key=lambda agent: _URGENCY[headlines.headline(agent)])
        self._name_width = min(max((len(a.name) for a in agents), default=0), 32) + 2
        self.virtual_size = Size(0, len(agents) + 1)
        names = [agent.name for agent in self.agents]
        row = names.index(before.name) if before and before.name in names else self._row
        self._select(row, before)

    def action_move(self, rows: int) -> None:
        self._select(self._row + rows, self.selected)

    def action_page(self, pages: int) -> None:
        self.action_move(pages * max(1, self.size.height - 1))

    def on_click(self, event: events.Click) -> None:
        if event.y:
            self._select(event.y - 1 + self.scroll_offset.y, self.selected)

    def _select(self, row: int, before: Agent | None) -> None:
        row = max(0, min(row, len(self.agents) - 1))
        if row != self._row:
            lowest = row - (self.size.height - 2)
            self.scroll_to(y=min(max(self.scroll_offset.y, lowest), row), animate=False)
        self._row = row
        self.refresh()
        if (self.selected and self.selected.name) != (before and before.name):
            self.post_message(self.SelectionChanged())

    def render_line(self, y: int) -> Strip:
        width, row, base = self.size.width, y - 1 + self.scroll_offset.y, self.rich_style
        columns: list[_Column] = [
            ("NAME", max(self._name_width, 6), 0, lambda a: a.name),
            *_COLUMNS,
        ]
        if self.with_hosts:
            columns.insert(1, ("HOST", 12, 0, lambda agent: agent.host or ""))
        if y and row >= len(self.agents):
            return Strip.blank(width, base)
        base += (
            Style(color=GREY, bold=True) if not y else _SELECTED if row == self._row else Style()
        )
        segments = [Segment(" ", base)]
        for label, cell_width, least, cell in columns:
            if width >= least:
                text = printable(cell(self.agents[row])) if y else label
                word = text.partition(" ")[0] if label in ("STATE", "CONDITION") else ""
                style = base + Style(color=COLOURS.get(word))
                segments.append(Segment(set_cell_size(text, cell_width - 1) + " ", style))
        return Strip(segments).crop_extend(0, width, base)
