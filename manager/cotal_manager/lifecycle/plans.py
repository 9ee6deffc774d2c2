"""Everything that the planner can decide."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from cotal.models.agents import Operation
from cotal_keeper.protocol import Seat
from cotal_manager.lifecycle.rows import Cause, Slot, Spec, Unreadable


@dataclass(frozen=True)
class Leave:
    """All is as it should be, or is another instance's business."""


@dataclass(frozen=True)
class Defer:
    """Nothing can be decided until a keeper has been adopted."""


@dataclass(frozen=True)
class CannotTell:
    """The plan depends on a seat, and the keeper has fallen silent."""


@dataclass(frozen=True)
class BackOff:
    until: datetime


@dataclass(frozen=True)
class LaunchHere:
    spec: Spec
    relaunches: int
    first_of_run: bool


@dataclass(frozen=True)
class Retire:
    slot: Slot
    cause: Cause


@dataclass(frozen=True)
class Update:
    """The spec has changed within its run, so the lifecycle goes on with the new settings."""

    slot: Slot
    spec: Spec


@dataclass(frozen=True)
class RecordSession:
    """The seat's tool has reported another session than the slot has."""

    slot: Slot
    seat: Seat


@dataclass(frozen=True)
class CloseSockets:
    """The keeper still listens for the alias, though no lifecycle of it is coming here."""


@dataclass(frozen=True)
class Frozen:
    by: Operation


@dataclass(frozen=True)
class Corrupt:
    which: Literal["slot", "spec"]
    row: Unreadable


@dataclass(frozen=True)
class RebuildSlot:
    seat: Seat


@dataclass(frozen=True)
class RebuildSpec:
    slot: Slot


@dataclass(frozen=True)
class ReleaseSeat:
    seat: Seat


@dataclass(frozen=True)
class Prune:
    pass


@dataclass(frozen=True)
class FindHost:
    """A launch that must first find a host, or make sure that no other has the alias."""

    launch: LaunchHere
    stays: bool


@dataclass(frozen=True)
class Refer:
    """The alias needs work, which is another instance's to do."""

    instance: str


@dataclass(frozen=True)
class TakeOver:
    slot: Slot


@dataclass(frozen=True)
class EndOldCopy:
    """The seat's lifecycle was ended without this host."""

    seat: Seat


@dataclass(frozen=True)
class Duplicate:
    """Another host has the alias, and no row says that the seat here has ended.

    Either copy may be the one to keep, and only that host can say whether its own still runs.
    """

    slot: Slot
    seat: Seat


@dataclass(frozen=True)
class ConfirmLaunch:
    """The seat was started, but the write of `active` was lost or, for a job, never made."""

    slot: Slot


NoLaunch = (
    Leave | Defer | CannotTell | BackOff | Refer | Frozen | Corrupt | Duplicate | Retire
    | TakeOver | EndOldCopy | RebuildSlot | RebuildSpec | ConfirmLaunch | ReleaseSeat | Prune
    | Update | RecordSession | CloseSockets
)  # fmt: skip
Plan = LaunchHere | FindHost | NoLaunch
