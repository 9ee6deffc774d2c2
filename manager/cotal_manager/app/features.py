"""What is built on reconciliation, and which method answers which command."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from anyio.abc import TaskGroup

from cotal import commands
from cotal.commands import Command
from cotal.home import Home, Identity
from cotal_manager.app.parts import Parts
from cotal_manager.features.access.commands import AccessCommands
from cotal_manager.features.agents.commands import AgentCommands
from cotal_manager.features.agents.queries import AgentQueries
from cotal_manager.features.apply.commands import ApplyCommands
from cotal_manager.features.backup.commands import BackupCommands
from cotal_manager.features.cluster.commands import HostCommands
from cotal_manager.features.cluster.peer_commands import PeerCommands
from cotal_manager.features.history.commands import HistoryCommands
from cotal_manager.features.history.journal import Journal
from cotal_manager.features.jobs.commands import JobCommands
from cotal_manager.features.jobs.controller import JobController
from cotal_manager.features.jobs.queue_commands import QueueCommands
from cotal_manager.features.lanes.checks import CheckRunner
from cotal_manager.features.lanes.commands import LaneCommands
from cotal_manager.features.lanes.controller import LaneController
from cotal_manager.features.lanes.doctor import HostDoctor
from cotal_manager.features.lanes.probes import ToolProber
from cotal_manager.features.lanes.steps import LaneSteps
from cotal_manager.features.tasks.commands import TaskCommands
from cotal_manager.features.tasks.controller import TaskController
from cotal_manager.features.tasks.writer import TaskWriter
from cotal_manager.features.terminals.commands import TerminalCommands
from cotal_manager.reconcile.reconciler import Reconciler
from cotal_manager.service.agent_endpoints import AgentHandler
from cotal_manager.service.responder import Endpoint
from cotal_manager.settings import Settings


class Features(NamedTuple):
    endpoints: list[Endpoint[Any, Any]]
    for_agents: dict[Command[Any, Any], AgentHandler]
    on_seat: Callable[[str], None]


def plug_in(
    home: Home,
    me: Identity,
    settings: Settings,
    parts: Parts,
    reconciler: Reconciler,
    work: TaskGroup,
    queries: AgentQueries,
    consoles: TerminalCommands,
    journal: Journal,
) -> Features:
    ports = reconciler.ports
    queries.problems, queries.warnings = parts.problems, parts.warnings
    chronicler = HistoryCommands(reconciler, journal, parts.audit)
    controller = JobController(reconciler, work, settings.retention, parts.metrics.note_result)
    jobs, queues = (
        JobCommands(reconciler, controller, queries),
        QueueCommands(reconciler, controller),
    )
    claims = TaskWriter(ports)
    task_controller = TaskController(reconciler, claims, work, settings.task_retention)
    tasks = TaskCommands(reconciler, claims, task_controller)
    prober = ToolProber(ports.environment, home.lanes, settings.time_scale)
    checker, doctor = (
        CheckRunner(ports, controller, settings.time_scale),
        HostDoctor(reconciler, prober),
    )
    lane_controller = LaneController(
        reconciler, work, partial(LaneSteps, reconciler, claims, checker, prober)
    )
    lanes = LaneCommands(reconciler, lane_controller, doctor)

    actions = AgentCommands(reconciler, queries.view, jobs.cancel_all)
    applier, siblings = ApplyCommands(reconciler), PeerCommands(reconciler)
    hosts, at_its_host = HostCommands(reconciler, queries, actions, parts.servers), siblings.host_of
    trustees = AccessCommands(
        home, me, parts.keys, ports.directory.registry, parts.revokers["operators"]
    )
    backups = BackupCommands(home, reconciler, parts.keys.control.public, parts.revokers, journal)
    at_its_journal = partial(Endpoint[Any, Any], writes_rows=False, elsewhere=chronicler.host_of)
    endpoints: list[Endpoint[Any, Any]] = [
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
        Endpoint(commands.ADD_LANE, lanes.add),
        Endpoint(commands.LIST_LANES, lanes.list_lanes),
        Endpoint(commands.AWAIT_LANE, lanes.wait),
        Endpoint(commands.SIGNAL_LANE, lanes.signal),
        Endpoint(commands.LAND_LANE, lanes.land),
        Endpoint(commands.REMOVE_LANE, lanes.remove),
        Endpoint(commands.SET_WINDOW, lanes.set_window),
        Endpoint(commands.DOCTOR, doctor.examine, writes_rows=False),
        Endpoint(commands.GLANCE, queries.glance),
        Endpoint(commands.OFFER, reconciler.scheduler.placer.offer),
        Endpoint(commands.DRIVE, siblings.drive, writes_rows=False),
        Endpoint(commands.SWEEP, actions.sweep_here, writes_rows=False),
        Endpoint(commands.RECOUNT, siblings.refresh),
        Endpoint(commands.SYNC, siblings.sync),
        Endpoint(commands.FLUSH, chronicler.flush),
        Endpoint(commands.PROBE, prober.probe, writes_rows=False),
        Endpoint(commands.TEND, lane_controller.tend, writes_rows=False),
    ]
    for_agents: dict[Command[Any, Any], AgentHandler] = {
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
        commands.LIST_LANES: lanes.list_lanes,
        commands.AWAIT_LANE: lanes.wait,
        commands.SIGNAL_LANE: lanes.signal,
    }
    return Features(endpoints, for_agents, task_controller.seat_changed)
