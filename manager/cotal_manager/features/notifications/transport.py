"""Sends one notice to a target, by whichever means that has."""

import importlib
import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import anyio

from cotal import console
from cotal.home import Home
from cotal.models.notifications import Notice, NoticeKind
from cotal_manager.features.notifications import bodies, shell
from cotal_manager.features.notifications.outcome import Outcome
from cotal_manager.features.notifications.rows import Target


@dataclass
class Transport:
    home: Home
    _is_loaded: bool = False

    async def prepare(self, target: Target) -> None:
        """Load the HTTP client if the target needs it. In a thread, that delays nothing else."""
        if target.url is not None and not self._is_loaded:
            await anyio.to_thread.run_sync(importlib.import_module, f"{__package__}.webhook")
            self._is_loaded = True

    async def send(self, target: Target, notice: Notice) -> Outcome:
        if target.console is not None:
            notice = notice.model_copy(update={"link": target.console + _page_for(notice)})
        if target.url is None:
            cwd = Path(target.cwd) if target.cwd else Path.home()
            env = os.environ | {"COTAL_HOME": str(self.home.root)}
            return await shell.run(target.command or "", cwd, env, notice.encode())
        await self.prepare(target)
        from cotal_manager.features.notifications import webhook

        return await webhook.send(target.url, bodies.post(notice, target.format, datetime.now(UTC)))


def _page_for(notice: Notice) -> str:
    """Return the path of the console's page on which a person can deal with the notice."""
    if notice.agent is None or notice.kind == NoticeKind.MAIL:
        return "/"
    is_of_lane = notice.kind == NoticeKind.LANE_VERDICT or notice.cause == "lane"
    return console.lane_page(notice.agent) if is_of_lane else console.agent_page(notice.agent)
