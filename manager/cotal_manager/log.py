"""The manager's own log: one line an event, as key=value pairs or JSON."""

import contextlib
import os
import sys
from pathlib import Path

from cotal.errors import CotalError
from cotal.files import open_private
from cotal.text import printable

# structlog loads Rich if it can, for a renderer that is not used here: a sixth of the start-up.
_hides_rich = "rich" not in sys.modules
if _hides_rich:
    sys.modules["rich"] = None  # type: ignore[assignment]
import structlog  # noqa: E402
from structlog.typing import EventDict, FilteringBoundLogger, WrappedLogger  # noqa: E402

if _hides_rich:
    del sys.modules["rich"]

MAX_FILE_BYTES = 10 * 1024 * 1024

log: FilteringBoundLogger = structlog.get_logger()


class _Sink:
    """Writes to standard error. A full disk or a closed pipe loses the line, and stops nothing."""

    def __init__(self) -> None:
        self.file: Path | None = None
        self._torn = False
        """True if the last line was cut short, so that the next must not continue it."""

    def write(self, line: str) -> None:
        with contextlib.suppress(OSError):
            data = b"\n" * self._torn + line.encode(errors="backslashreplace") + b"\n"
            self._torn = os.write(sys.stderr.fileno(), data) < len(data)
            if self.file is not None and os.fstat(sys.stderr.fileno()).st_size > MAX_FILE_BYTES:
                # It is gone already if there was no room for the new file last time.
                with contextlib.suppress(FileNotFoundError):
                    self.file.replace(f"{self.file}.1")
                redirect(self.file)

    info = warning = error = write


_sink = _Sink()


def configure(log_format: str) -> None:
    as_text = structlog.processors.LogfmtRenderer(
        key_order=["time", "level", "event"], bool_as_flag=False
    )
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", key="time"),
            structlog.processors.format_exc_info,
            _plain_values,
            structlog.processors.JSONRenderer() if log_format == "json" else as_text,
        ],
        logger_factory=lambda: _sink,
        cache_logger_on_first_use=True,
    )


def redirect(path: Path) -> None:
    """Send standard error to this file from now on, and rotate it by size."""
    fd = open_private(path, os.O_WRONLY | os.O_APPEND)
    os.dup2(fd, sys.stderr.fileno())
    os.close(fd)
    _sink.file = path


def describe(error: Exception) -> str:
    """Return an error's text for a user. For an unexpected one, log the traceback instead."""
    if isinstance(error, CotalError | OSError):
        return str(error)
    log.error("unexpected error", exc_info=error)
    return f"internal error ({type(error).__name__}): see the manager's log"


def _plain_values(_: WrappedLogger, __: str, event: EventDict) -> EventDict:
    return {
        key: printable(value) if isinstance(value, str) else value
        for key, value in event.items()
        if value is not None
    }
