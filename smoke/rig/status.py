"""Feed status reports to the keeper's tracker, without a keeper."""

from cotal_keeper.status_tracker import StatusListener, StatusTracker


def osc(*bodies):
    return "".join(f"\x1b]7501;{body}\x1b\\" for body in bodies).encode()


class Terminal:
    """A tracker, with a loop whose timers are run by hand, and a state that saves nothing."""

    def __init__(self, titles=(), messages=None):
        self.heard, self.sessions, self.timers = [], [], []
        listener = StatusListener(
            lambda: self.heard.append(self.status), self.sessions.append, lambda: None
        )
        self.tracker = StatusTracker(self, self, "process", titles, listener, messages)

    def at(self, _, callback):
        self.timers.append(callback)
        return callback

    after = at

    def keep(self, _, kept):
        return kept

    @property
    def status(self):
        return self.tracker.status

    def given(self, data):
        self.tracker.feed(data)
        return self.status and (self.status.state, self.status.kind, self.status.detail)
