"""Remember which lifecycles have ended, so that a late or repeated request starts nothing."""

from collections import OrderedDict

from cotal_keeper.state import State

MAX_REMEMBERED_UIDS = 20_000

_KEY = ("ended",)


class EndedLifecycles:
    def __init__(self, state: State) -> None:
        self._state = state
        self._cleaned: OrderedDict[str, bool] = OrderedDict(state.get(_KEY, ()))
        for uid, cleaned in state.follow(_KEY, lambda: list(self._cleaned.items())):
            self._remember(uid, cleaned)

    def __contains__(self, uid: str) -> bool:
        return uid in self._cleaned

    def is_cleaned(self, uid: str) -> bool:
        return self._cleaned.get(uid, False)

    def add(self, uid: str, *, cleaned: bool = False) -> None:
        if not self.is_cleaned(uid):
            self._remember(uid, cleaned)
            self._state.add(_KEY, (uid, cleaned))

    def _remember(self, uid: str, cleaned: bool) -> None:
        self._cleaned[uid] = cleaned
        if len(self._cleaned) > MAX_REMEMBERED_UIDS:
            self._cleaned.popitem(last=False)
