"""Find a user's pattern as plain text, or as a regular expression with a time limit."""

import contextlib
import re
import signal

_SEARCH_S = 0.05


class OutputPattern:
    """Use this only on the main thread, because the time limit needs a signal handler."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._expression: re.Pattern[str] | None = None
        self.too_slow = False
        """True once a search has timed out. From then on the pattern is only plain text."""
        with contextlib.suppress(re.error, RecursionError, OverflowError):
            self._expression = re.compile(text, re.MULTILINE)

    def find(self, text: str) -> int | None:
        """Return the position at which a match starts, or None."""
        if (position := text.find(self._text)) >= 0:
            return position
        if self._expression is None:
            return None
        # A pattern can backtrack for years, and every agent would wait for it.
        signal.signal(signal.SIGVTALRM, _interrupt)
        try:
            try:
                signal.setitimer(signal.ITIMER_VIRTUAL, _SEARCH_S)
                match = self._expression.search(text)
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        except TimeoutError:
            self._expression, self.too_slow = None, True
            return None
        return None if match is None else match.start()


def _interrupt(*_: object) -> None:
    raise TimeoutError
