"""Writing a file that holds keys."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

from cotal import files
from cotal.errors import Code, CotalError
from cotal.models.hosts import Secret
from cotal_cli.invocation import option, warn

Out = Annotated[Path, option("--out -o FILE", "The file to write. Only you can read it.")]
Force = Annotated[bool, option("--force", "Replace FILE if it exists.")]


@contextlib.contextmanager
def reserved(path: Path, *, force: bool) -> Iterator[Callable[[str], None]]:
    """Check that `path` can be written, and yield the function that writes it.

    The check comes first, so that no secret is issued which could not be saved.
    """
    if os.path.lexists(path) and not (force and path.is_file()):
        remedy = "name another file, or pass --force" if path.is_file() else "name a plain file"
        raise CotalError(Code.CONFLICT, f"{path} exists", remedy)
    try:
        os.close(files.open_private(files.draft_of(path), os.O_WRONLY))
        files.draft_of(path).unlink()
    except OSError as error:
        raise CotalError(
            Code.INVALID_INPUT, f"cannot write {path}: {error.strerror}", "name another file"
        ) from None
    yield lambda text: files.replace(path, text.encode(), durable=True)


def warn_if_only_local(secret: Secret) -> None:
    if secret.urls[0].partition("://")[2].startswith(("127.", "localhost:", "[::1]")):
        warn(
            "the broker listens on loopback, so this file works only on this machine; "
            "to reach it from others, see --listen in `manager run --help`"
        )
