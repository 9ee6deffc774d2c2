"""A tripwire that is installed inside a `Build`, so that it also works after an `exec`.

The step itself runs unchanged, and nothing here supplies a result.
"""

import contextlib
import functools
import inspect
import os
import sys


def wire(module, function, when, number, armed):
    """Signal this process `before` or `after` a call, once, if the file `armed` exists.

    A manager's check is never signalled.
    """
    *path, name = function.split(".")
    owner = functools.reduce(getattr, path, sys.modules[module])
    original = getattr(owner, name)

    def trip(moment):
        if moment == when and "--check" not in sys.argv:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(armed)
                # As from a terminal, the signal for a group's leader goes to its whole group.
                os.kill(0 if os.getpgrp() == os.getpid() else os.getpid(), number)

    def plain(*arguments, **options):
        trip("before")
        result = original(*arguments, **options)
        trip("after")
        return result

    async def awaited(*arguments, **options):
        trip("before")
        result = await original(*arguments, **options)
        trip("after")
        return result

    setattr(owner, name, awaited if inspect.iscoroutinefunction(original) else plain)
