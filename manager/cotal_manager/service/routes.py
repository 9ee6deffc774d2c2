"""Which method answers which command."""

from functools import partial
from typing import Any

from cotal import commands
from cotal.commands import Command
from cotal_manager.reconcile.fleet import Fleet
from cotal_manager.service.actions import Actions
from cotal_manager.service.applier import Applier
from cotal_manager.service.backups import Backups
from cotal_manager.service.chronicler import Chronicler
from cotal_manager.service.consoles import Consoles
from cotal_manager.service.desk import AgentHandler
from cotal_manager.service.jobs import Jobs
from cotal_manager.service.maintenance import Maintenance
from cotal_manager.service.queries import Queries
from cotal_manager.service.queues import QueueCommands
from cotal_manager.service.responder import Endpoint
from cotal_manager.service.siblings import Siblings
from cotal_manager.service.tasks import TaskCommands
from cotal_manager.service.trustees import Trustees


def routes(
    fleet: Fleet,
    queries: Queries,
    consoles: Consoles,
    trustees: Trustees,
    backups: Backups,
    chronicler: Chronicler,
    jobs: Jobs,
    queues: QueueCommands,
    tasks: TaskCommands,
    servers: list[str],
) -> list[Endpoint[Any, Any]]:
    actions, applier, siblings = (
        Actions(fleet, queries.view, jobs.cancel_all),
        Applier(fleet),
        Siblings(fleet),
    )
    hosts, at_its_host = Maintenance(fleet, queries, actions, servers), siblings.host_of
    at_its_journal = partial(Endpoint[Any, Any], writes_rows=False, elsewhere=chronicler.host_of)
    return [
        Endpoint(commands.STATUS, queries.status),
        Endpoint(commands.PS, queries.ps),
        Endpoint(commands.INSPECT, queries.inspect),
        Endpoint(commands.LOGS, queries.logs, elsewhere=at_its_host),
        Endpoint(commands.RESOLVE, queries.resolve),
        Endpoint(commands.APPLY, applier.apply, applier.progress),
        Endpoint(commands.SCALE, applier.scale, applier.progress),
        Endpoint(commands.SPAWN, actions.spawn),
        Endpoint(commands.STOP, actions.stop),
        Endpoint(commands.START, actions.start),
        Endpoint(commands.RESTART, actions.restart),
        Endpoint(commands.RM, actions.remove),
        Endpoint(commands.HOLD, actions.hold),
        Endpoint(commands.RELEASE, actions.release),
        Endpoint(commands.RECONCILE, actions.reconcile),
        Endpoint(commands.SCREEN, consoles.screen, elsewhere=at_its_host),
        Endpoint(commands.WATCH, consoles.watch, elsewhere=at_its_host),
        Endpoint(commands.INPUT, consoles.input, writes_rows=False, elsewhere=at_its_host),
        Endpoint(commands.RESIZE, consoles.resize, writes_rows=False, elsewhere=at_its_host),
        Endpoint(commands.HOSTS, hosts.hosts),
        Endpoint(commands.CORDON, hosts.cordon),
        Endpoint(commands.UNCORDON, partial(hosts.cordon, cordoned=False)),
        Endpoint(commands.DRAIN, hosts.drain),
        Endpoint(commands.EVICT, hosts.evict),
        Endpoint(commands.REMOVE_HOST, hosts.remove),
        Endpoint(commands.INVITE, trustees.invite),
        Endpoint(commands.ISSUE_CREDS, trustees.issue),
        Endpoint(commands.LIST_CREDS, trustees.list),
        Endpoint(commands.REVOKE_CREDS, trustees.revoke),
        Endpoint(commands.BACKUP, backups.backup),
        Endpoint(commands.RESTORE, backups.restore),
        Endpoint(commands.HISTORY, chronicler.history),
        Endpoint(commands.JOURNAL_VERIFY, chronicler.verify),
        at_its_journal(commands.JOURNAL_STATUS, chronicler.status),
        at_its_journal(commands.JOURNAL_DRAIN, chronicler.drain),
        at_its_journal(commands.JOURNAL_ROLLBACK, chronicler.rollback),
        at_its_journal(commands.JOURNAL_BOOTSTRAP, chronicler.bootstrap),
        Endpoint(commands.RUN, jobs.submit),
        Endpoint(commands.FOLLOW, jobs.follow),
        Endpoint(commands.CANCEL, jobs.cancel),
        Endpoint(commands.RUNS, jobs.runs),
        Endpoint(commands.SET_QUEUE, queues.set),
        Endpoint(commands.LIST_QUEUES, queues.list),
        Endpoint(commands.SHOW_QUEUE, queues.show),
        Endpoint(commands.REMOVE_QUEUE, queues.remove),
        Endpoint(commands.ADD_TASK, tasks.add),
        Endpoint(commands.LIST_TASKS, tasks.list_tasks),
        Endpoint(commands.SHOW_TASK, tasks.show),
        Endpoint(commands.MARK_TASK, tasks.mark),
        Endpoint(commands.GLANCE, queries.glance),
        Endpoint(commands.OFFER, fleet.starter.placer.offer),
        Endpoint(commands.DRIVE, siblings.drive, writes_rows=False),
        Endpoint(commands.SWEEP, actions.sweep_here, writes_rows=False),
        Endpoint(commands.RECOUNT, siblings.recount),
        Endpoint(commands.SYNC, siblings.sync),
        Endpoint(commands.FLUSH, chronicler.flush),
    ]


def agents_routes(jobs: Jobs, tasks: TaskCommands) -> dict[Command[Any, Any], AgentHandler]:
    return {
        commands.RUN: jobs.submit,
        commands.FOLLOW: jobs.follow,
        commands.CANCEL: jobs.cancel,
        commands.RUNS: jobs.runs,
        commands.ADD_TASK: tasks.add,
        commands.LIST_TASKS: tasks.list_tasks,
        commands.SHOW_TASK: tasks.show,
        commands.MARK_TASK: tasks.mark,
        commands.CLAIM_TASK: tasks.claim,
        commands.RENEW_TASK: tasks.renew,
        commands.RELEASE_TASK: tasks.release,
        commands.TRANSFER_TASK: tasks.transfer,
        commands.FINISH_TASK: tasks.finish,
    }
