"""The objects and callbacks that all seats share."""

from collections.abc import Callable
from dataclasses import dataclass

from cotal_keeper import logs
from cotal_keeper.event_recorder import EventRecorder
from cotal_keeper.listeners import Listeners
from cotal_keeper.loop import Loop
from cotal_keeper.process_io import ProcessIO
from cotal_keeper.protocol import Seat
from cotal_keeper.records import SeatRecords
from cotal_keeper.spawn import Spawner
from cotal_keeper.staging import StagingPipe
from cotal_keeper.state import State
from cotal_keeper.tree_cgroups import TreeCgroups
from cotal_keeper.trees import ProcessTrees
from cotal_keeper.usage import MemoryLimits


@dataclass(frozen=True)
class SeatServices:
    loop: Loop
    state: State
    input_stage: StagingPipe
    trees: ProcessTrees
    cgroups: TreeCgroups
    listeners: Listeners
    spawner: Spawner
    records: SeatRecords
    memory_limits: MemoryLimits
    events: EventRecorder
    log_of: Callable[[str], logs.Writer]
    on_change: Callable[[Seat], None]
    on_output: Callable[[str], None]
    on_render_due: Callable[[str, bool], None]
    """This asks the manager to render an alias's terminal buffer, at once if given True."""
    on_closed: Callable[[str, ProcessIO | None], None]
    on_withdrawn: Callable[[str], object]
    """This removes an alias's seat, whose start is to be refused."""
