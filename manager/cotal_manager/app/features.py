"""The features, in the order in which they are installed. Each comes after those that it uses."""

from cotal_manager.features import (
    access,
    activity,
    agents,
    apply,
    backup,
    cluster,
    exec,
    history,
    invitations,
    jobs,
    lanes,
    mail,
    monitoring,
    notifications,
    prompts,
    schedules,
    streams,
    tasks,
    terminals,
)
from cotal_manager.store.migrations import Migration

FEATURES = (
    agents.install,
    apply.install,
    terminals.install,
    activity.install,
    prompts.install,
    cluster.install,
    access.install,
    invitations.install,
    backup.install,
    history.install,
    exec.install,
    jobs.install,
    schedules.install,
    mail.install,
    tasks.install,
    lanes.install,
    notifications.install,
    streams.install,
    monitoring.install,
)

# These are listed apart, because they run in one order across features, and with no core.
MIGRATIONS: list[Migration] = [
    tasks.CREATE_BOARD,
]
