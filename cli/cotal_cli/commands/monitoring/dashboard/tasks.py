"""The dashboard's view of the backlog."""

import asyncio
from collections import Counter
from typing import ClassVar

from rich.text import Text
from textual import work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widgets import DataTable, Footer, Static

from cotal.client import Client
from cotal.errors import CotalError
from cotal.models.tasks import State, Task, Tasks
from cotal.text import printable
from cotal_cli.commands.monitoring.dashboard.polling import TIMEOUT_S, poll
from cotal_cli.commands.monitoring.dashboard.table import GREEN, GREY, RED
from cotal_cli.display import phrases

_EVERY_S = 1.0
_MAX_TASKS = 300
_COLOURS = {State.CLAIMED: GREEN, State.BLOCKED: RED, State.OPEN: "", State.DEFERRED: GREY}


class TaskView(Screen[None]):
    AUTO_FOCUS = "DataTable"
    CSS = """
    #counts { padding: 0 1; background: $panel; }
    DataTable { height: 1fr; scrollbar-size-vertical: 1; overflow-x: hidden; }
    #why { height: 5; padding: 0 1; border-top: solid $primary; border-title-color: $text; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [Binding("t,escape", "dismiss", "agents")]

    def __init__(self, client: Client) -> None:
        super().__init__()
        self._client = client
        self._tasks: list[Task] = []
        self._counts, self._why = Static(id="counts"), Static(id="why")
        self._table: DataTable[Text] = DataTable(cursor_type="row")

    def compose(self) -> ComposeResult:
        yield from (self._counts, self._table, self._why, Footer())

    def on_mount(self) -> None:
        self._table.add_columns(*phrases.TASK_COLUMNS)
        self._follow()

    @work(group="tasks")
    async def _follow(self) -> None:
        async def refresh() -> None:
            self._show(await self._client.list_tasks(limit=_MAX_TASKS, timeout_s=TIMEOUT_S))

        await poll(refresh, lambda why: self._counts.update(Text(printable(why), RED)), _EVERY_S)

    def _show(self, found: Tasks) -> None:
        """Replace the list. The selection follows its task to the task's new row."""
        table, counts = self._table, Counter(task.state for task in found.tasks)
        summary = Text(f"{'the oldest ' * found.more}{len(found.tasks)} unfinished tasks   ")
        for state in filter(counts.get, _COLOURS):
            summary.append(f"{counts[state]} {state}  ", _COLOURS[state])
        self._counts.update(summary)
        row, top = table.cursor_row, table.scroll_y
        selected = self._tasks[row].id if row < len(self._tasks) else None
        self._tasks = found.tasks
        table.clear().add_rows(
            [
                Text(printable(cell(task)), _COLOURS.get(task.state, "") * (label == "STATE"))
                for label, cell in phrases.TASK_COLUMNS.items()
            ]
            for task in found.tasks
        )
        row = next((n for n, task in enumerate(found.tasks) if task.id == selected), row)
        table.move_cursor(row=row, scroll=False)
        table.scroll_y = top
        self.on_data_table_row_highlighted()

    @work(group="why", exclusive=True)
    async def on_data_table_row_highlighted(self) -> None:
        await asyncio.sleep(0.05)  # Holding an arrow key down then sends no requests.
        self._why.border_title, lines = "", []
        if self._table.cursor_row < len(self._tasks):
            self._why.border_title = name = self._tasks[self._table.cursor_row].id
            try:
                found = await self._client.show_task(name, timeout_s=TIMEOUT_S)
                lines = found.obstacles or [f"{', '.join(found.eligible)} can take it"]
            except CotalError as error:
                lines = [error.message]
        self._why.update(Text("\n".join(map(printable, lines))))
