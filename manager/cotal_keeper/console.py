"""A process's console: its input and screen, the status that it reports, and its prompts.

These take more memory than all the rest of a seat, and a program that only writes plain text to a
pipe uses none of them. So `ProcessMonitor` makes the console when it is first needed.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from cotal_keeper import status_reports
from cotal_keeper.conditions import BLOCKED
from cotal_keeper.input_writer import InputWriter
from cotal_keeper.loop import Callback
from cotal_keeper.process_io import Ends, ProcessIO
from cotal_keeper.prompts import PromptTyper
from cotal_keeper.protocol import ProgramStatus, Refused, SeatConfig
from cotal_keeper.queries import ANSWER_WITHIN_S, Queries
from cotal_keeper.services import SeatServices
from cotal_keeper.status_tracker import StatusListener, StatusTracker
from cotal_keeper.streams import ProcessStreams
from cotal_keeper.suspension import SuspensionWatch
from cotal_keeper.terminal_buffer import Size


class Console:
    def __init__(
        self,
        services: SeatServices,
        config: SeatConfig,
        process_key: str,
        spawned_at: float,
        streams: ProcessStreams,
        size: Size,
        on_change: Callback,
        on_session: Callable[[str], None],
    ) -> None:
        """This may run while output is fed, so it must not commit."""
        self._services = services
        self._config = config
        self._streams = streams
        self._on_change = on_change
        loop, state, mark = services.loop, services.state, services.trees.mark(config.uid)
        writer = InputWriter(
            loop,
            state,
            services.input_stage,
            process_key,
            spawned_at,
            *streams.input(),
            lambda: self.status,
        )
        self.io = ProcessIO(
            state,
            process_key,
            Ends(streams, writer, Queries(loop, state, process_key, writer)),
            size if config.program.tty else None,
            config.patterns,
            partial(services.on_render_due, config.alias),
        )
        listener = StatusListener(
            self._note_status, on_session, self._accept_reports, self._note_reset
        )
        self.reports = StatusTracker(
            loop, state, process_key, config.titles or (), listener, config.messages
        )
        self.suspension = SuspensionWatch(services, process_key, mark, streams, on_change)
        self.prompts = PromptTyper(
            loop,
            state,
            config.alias,
            process_key,
            writer,
            lambda: self.status,
            lambda: self.reports.is_interrupted,
            on_change,
        )

    @property
    def status(self) -> ProgramStatus | None:
        """Return what the process is doing. A suspended one is not doing what it last said."""
        return None if self.suspension.is_away else self.reports.status

    @property
    def full_screen(self) -> bool:
        return self._config.full_screen and self._config.program.tty

    def facts(self) -> dict[str, Any]:
        """Return the fields of `Seat` that the console supplies."""
        return {
            "status": self.status,
            "suspended": self.suspension.is_stopped or None,
            "prompt_note": self.prompts.note,
            "interrupted": self.reports.is_interrupted or None,
        }

    def feed(self, data: bytes) -> None:
        self.io.writer.note_output()
        self.io.feed(data)
        self.reports.feed(data)
        if not self.full_screen:  # A connector's tool has no shell to return to.
            self.reports.follow_job(self._streams.foreground)

    def close(self) -> None:
        self.reports.cancel()
        self.suspension.cancel()
        self.io.close()
        self.prompts.close()

    def _note_status(self) -> None:
        ends_turn = self.reports.take_turn_end()
        if (status := self.reports.status) is not None:
            cause = status.kind
            if ends_turn and status.state == "idle":
                is_cut_short = self.prompts.was_interrupted or self.reports.was_denied
                cause = "interrupted" if is_cut_short else "finished"
            question = status.id if status.state == BLOCKED else None
            events = self._services.events
            events.reported(self._config, status.state, cause, status.detail, question)
        self.prompts.look()
        self._on_change()

    def _note_reset(self) -> None:
        self.prompts.cut_short("its program has ended, or has reset its terminal")

    def _accept_reports(self) -> None:
        if self.io.has_terminal:
            deadline = time.monotonic() + ANSWER_WITHIN_S
            with suppress(Refused):
                self.io.writer.add(status_reports.SUPPORTED, deadline, ahead=True)
