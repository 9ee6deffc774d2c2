"""The fleet's hosts and invitations, its operators' credentials, and its backups."""

from enum import StrEnum
from typing import Annotated

from cotal.models.agents import Agent
from cotal.models.base import MAX_BACKUP_BYTES as MAX_BACKUP_BYTES  # Released under this name too.
from cotal.models.base import Alias, Count, Time, Wire
from cotal.models.launch import Word
from cotal.models.library import Field
from cotal.models.status import Controller, Reconciliation
from cotal.text import MAX_DURATION_S

DEFAULT_CREDENTIAL_TTL_MS = 90 * 86_400_000
DEFAULT_INVITATION_TTL_MS = 3_600_000
MAX_INVITATION_TTL_MS = 7 * 86_400_000


class HostState(StrEnum):
    LIVE = "live"
    SILENT = "silent"
    """The host does not answer, but its lease has not expired."""
    EXPIRED = "expired"
    EVICTED = "evicted"


class Host(Wire):
    name: str
    instance_id: str
    state: HostState
    cordoned: bool
    labels: dict[str, str]
    version: str
    revision: Count
    agent_count: Count
    """This is counted from the store's rows, so it is known for a silent host too."""
    max_agents: Count
    silent_for_ms: Count | None = None
    """The host has been silent for at least this long."""
    free_memory_bytes: Count | None = None
    load_average: float | None = None
    static_reconciliation: Reconciliation | None = None
    note: str | None = None
    controllers: list[Controller] | None = None


class Hosts(Wire):
    complete: bool
    hosts: list[Host]


class HostName(Wire):
    name: Word


class Moved(Wire):
    host: str
    agents: list[Agent]
    """These agents were on the host. Each is shown as it is now."""


class InviteInput(Wire):
    name: Alias
    ttl_ms: Annotated[int, Field(ge=1000, le=MAX_INVITATION_TTL_MS)] | None = None
    """The default is an hour. A manager of an earlier release refuses this field."""


class Secret(Wire):
    text: str
    """Save this text in a file that only its owner can read."""
    urls: list[str]


class Invitation(Wire):
    host: str
    issued_at: Time
    expires_at: Time
    redeemed_at: Time | None = None
    """If this is set, a home has been sent the fleet's keys, but has not yet joined."""


class Invitations(Wire):
    invitations: list[Invitation]


class Invited(Secret):
    expires_at: Time | None = None
    """A manager of an earlier release leaves this out. Its text holds the fleet's keys."""
    replaced: Invitation | None = None
    """This is the host's earlier invitation, which has been withdrawn."""


class RedeemInput(Wire):
    host: Alias
    public_key: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
    """This is an X25519 key that the joining home has made, in hex."""


class SealedKeys(Wire):
    sealed: str
    """These are the fleet's keys, in a libsodium sealed box for that key, in base 64."""


class Role(StrEnum):
    ADMIN = "admin"
    READ_ONLY = "read-only"


class IssueInput(Wire):
    name: Alias
    role: Role
    ttl_ms: Annotated[int, Field(ge=1000, le=MAX_DURATION_S * 1000)] = DEFAULT_CREDENTIAL_TTL_MS


class Operator(Wire):
    name: str
    role: Role
    actor: str
    issued_at: Time
    expires_at: Time
    revoked: bool


class Operators(Wire):
    operators: list[Operator]


class Backup(Wire):
    files: dict[str, str]
    """These are the home's identity, settings and keys, by file name."""
    rows: str
    """These are the store's rows by key, as JSON, compressed with zlib and encoded in base 64."""
    spec_count: Count
    left_out: list[str] | None = None
    """These are the keys of the rows that could not be read."""


class RestoreInput(Wire):
    rows: str


class Restored(Wire):
    written: Count
    kept: Count
    """This counts the rows that the store already had, which stay as they are."""
    lineage: str | None = None
    """This is the journal's new lineage."""
