"""Keep Python's cycle collector from walking objects that will never be garbage."""

import contextlib
import gc
from collections.abc import Iterator

_YOUNG_OBJECTS = 20_000
"""At the default of 700, collecting takes a fifth of the time of starting a thousand agents."""
_OLDER_THRESHOLDS = (0, 1)
"""Each counts collections of the generation below, so they must fall as the first one rises.

With these, every generation is collected after 100,000 new objects, about as by default. At 10 each
it would take millions, and each closed broker connection is a cycle that would wait that long.
"""


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """Wrap a program's imports in this, to leave what they create out of all later collections."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(_YOUNG_OBJECTS, *_OLDER_THRESHOLDS)
        gc.enable()
