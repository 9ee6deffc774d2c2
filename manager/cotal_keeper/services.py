"""What all seats share."""

from collections.abc import Callable
from dataclasses import dataclass

from cotal_keeper import logs
from cotal_keeper.event_recorder import Witness
from cotal_keeper.loop import Loop
from cotal_keeper.process_io import Console
from cotal_keeper.protocol import Seat
from cotal_keeper.records import Records
from cotal_keeper.spawn import Spawner
from cotal_keeper.trees import Trees
from cotal_keeper.usage import Ceilings


@dataclass(frozen=True)
class Host:
    loop: Loop
    trees: Trees
    spawner: Spawner
    records: Records
    ceilings: Ceilings
    witness: Witness
    log_of: Callable[[str], logs.Writer]
    on_change: Callable[[Seat], None]
    on_output: Callable[[str], None]
    on_tape: Callable[[str, bool], None]
    """The manager should read this alias's tape; if true, at once."""
    on_closed: Callable[[str, Console], None]
