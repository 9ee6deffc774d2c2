"""The manager's commands: the one table that client, service and revisions all read."""

from typing import TYPE_CHECKING, Any, Generic, TypeVar

from cotal import light
from cotal.errors import Code, CotalError
from cotal.models import messages as m
from cotal.models.agents import Agent, AgentDetail
from cotal.models.base import MAX_BACKUP_BYTES, MAX_FLEET_BYTES, Wire
from cotal.models.status import Status
from cotal.records import dataclass

if TYPE_CHECKING or not light.is_chosen():
    from cotal.models import (
        activity,
        execs,
        fleet,
        history,
        hosts,
        jobs,
        lanes,
        mail,
        notifications,
        peers,
        prompts,
        roster,
        streams,
        taps,
        tasks,
        terminals,
    )
else:
    from cotal.light.later import Module

    activity = Module("cotal.models.activity")
    execs = Module("cotal.models.execs")
    fleet = Module("cotal.models.fleet")
    history = Module("cotal.models.history")
    hosts = Module("cotal.models.hosts")
    jobs = Module("cotal.models.jobs")
    lanes = Module("cotal.models.lanes")
    mail = Module("cotal.models.mail")
    notifications = Module("cotal.models.notifications")
    peers = Module("cotal.models.peers")
    prompts = Module("cotal.models.prompts")
    roster = Module("cotal.models.roster")
    streams = Module("cotal.models.streams")
    taps = Module("cotal.models.taps")
    tasks = Module("cotal.models.tasks")
    terminals = Module("cotal.models.terminals")

In = TypeVar("In", bound=Wire)
Out = TypeVar("Out", bound=Wire)

DEFAULT_TIMEOUT_S = 60.0
ROLLOUT_TIMEOUT_S = 3600.0
"""This is the time-out of a rollout. Each agent's readiness time-out usually ends it sooner."""
MAX_TIMEOUT_S = 86400.0


@dataclass(frozen=True)
class Command(Generic[In, Out]):
    name: str
    input: type[In]
    output: type[Out]
    mutates: bool
    max_bytes: int = 512 * 1024
    secret: bool = False
    """True if the answer can contain secrets, such as keys."""

    @property
    def harmless(self) -> bool:
        """True if a read-only operator may call the command."""
        return not (self.mutates or self.secret)

    def check_size(self, request: bytes) -> None:
        if len(request) > self.max_bytes:
            raise CotalError(
                Code.TOO_LARGE,
                f"the request is larger than the limit of {self.max_bytes // 1024} KiB",
                "split it into several",
            )


STATUS = Command("status", m.Empty, Status, mutates=False)
PS = Command("ps", m.PsInput, m.Listing, mutates=False)
INSPECT = Command("inspect", m.Name, AgentDetail, mutates=False)
LOGS = Command("logs", m.LogsInput, m.LogChunk, mutates=False)
RESOLVE = Command("resolve", m.Names, m.Resolved, mutates=False)
APPLY = Command("apply", fleet.ApplyInput, fleet.Applied, True, MAX_FLEET_BYTES)
SCALE = Command("scale", fleet.ScaleInput, fleet.Applied, mutates=True)
SPAWN = Command("spawn", m.SpawnInput, m.Spawned, mutates=True)
STOP = Command("stop", m.Selection, m.Agents, mutates=True)
START = Command("start", m.Selection, m.Agents, mutates=True)
RESTART = Command("restart", m.RestartInput, m.Agents, mutates=True)
RM = Command("rm", m.RemoveInput, m.Agents, mutates=True)
SIGNAL = Command("signal", m.SignalInput, Agent, mutates=True)
HOLD = Command("hold", m.HoldInput, Agent, mutates=True)
RELEASE = Command("release", m.Name, Agent, mutates=True)
RECONCILE = Command("reconcile", m.ReconcileInput, m.Reconciled, mutates=True)
SCREEN = Command("screen", terminals.ScreenInput, terminals.Screen, mutates=False)
WATCH = Command("watch", terminals.WatchInput, terminals.Frame, mutates=False)
INPUT = Command("input", terminals.KeysInput, terminals.Typed, mutates=True)
RESIZE = Command("resize", terminals.ResizeInput, m.Empty, mutates=True)
AWAIT_ACTIVITY = Command("await-activity", activity.AwaitInput, Agent, mutates=False)
WHO = Command("who", m.Empty, roster.Roster, mutates=False)
PROMPT = Command("prompt", prompts.PromptInput, prompts.Prompted, mutates=True)
ANSWER = Command("answer", prompts.AnswerInput, prompts.Answered, mutates=True)
EXEC_OPEN = Command("exec-open", execs.OpenInput, execs.Opened, mutates=True, secret=True)
EXEC_START = Command("exec-start", execs.SessionInput, m.Empty, mutates=True)
EXEC_READ = Command("exec-read", execs.ReadInput, execs.Output, mutates=False, secret=True)
"""This does not count as mutating, so that a stopping manager can still say how a command ended."""
EXEC_WRITE = Command("exec-write", execs.WriteInput, execs.Written, mutates=True)
EXEC_CONTROL = Command("exec-control", execs.ControlInput, m.Empty, mutates=True)
HOSTS = Command("hosts", m.Empty, hosts.Hosts, mutates=False)
CORDON = Command("cordon", hosts.HostName, m.Empty, mutates=True)
UNCORDON = Command("uncordon", hosts.HostName, m.Empty, mutates=True)
DRAIN = Command("drain", hosts.HostName, hosts.Moved, mutates=True)
EVICT = Command("evict", hosts.HostName, hosts.Moved, mutates=True)
REMOVE_HOST = Command("remove-host", hosts.HostName, m.Empty, mutates=True)
INVITE = Command("invite", hosts.InviteInput, hosts.Invited, mutates=True, secret=True)
LIST_INVITATIONS = Command("list-invitations", m.Empty, hosts.Invitations, mutates=False)
WITHDRAW_INVITATION = Command("withdraw-invitation", m.Name, hosts.Invitation, mutates=True)
ISSUE_CREDS = Command("issue-creds", hosts.IssueInput, hosts.Secret, mutates=True, secret=True)
LIST_CREDS = Command("list-creds", m.Empty, hosts.Operators, mutates=False)
REVOKE_CREDS = Command("revoke-creds", m.Name, hosts.Operator, mutates=True)
TAP = Command("tap", taps.TapInput, taps.TapPermit, mutates=False, secret=True)
BACKUP = Command("backup", m.Empty, hosts.Backup, mutates=False, secret=True)
RESTORE = Command("restore", hosts.RestoreInput, hosts.Restored, True, MAX_BACKUP_BYTES)
HISTORY = Command("history", history.HistoryInput, history.History, mutates=False)
JOURNAL_STATUS = Command("journal-status", history.JournalInput, history.JournalStatus, False)
JOURNAL_VERIFY = Command("journal-verify", m.Empty, history.Parity, mutates=False)
JOURNAL_DRAIN = Command("journal-drain", history.DrainInput, history.Drained, mutates=True)
JOURNAL_ROLLBACK = Command("journal-rollback", history.RollbackInput, history.RolledBack, True)
JOURNAL_BOOTSTRAP = Command("journal-bootstrap", history.JournalInput, history.Bootstrapped, True)
RUN = Command("run", jobs.RunInput, jobs.Run, mutates=True)
FOLLOW = Command("follow", jobs.FollowInput, jobs.Followed, mutates=False)
CANCEL = Command("cancel", jobs.RunName, jobs.Run, mutates=True)
RUNS = Command("runs", jobs.RunsInput, jobs.Runs, mutates=False)
SET_QUEUE = Command("set-queue", jobs.QueueInput, jobs.Queue, mutates=True)
LIST_QUEUES = Command("list-queues", m.Empty, jobs.Queues, mutates=False)
SHOW_QUEUE = Command("show-queue", m.Name, jobs.QueueDetail, mutates=False)
REMOVE_QUEUE = Command("remove-queue", m.Name, m.Empty, mutates=True)
ADD_TASK = Command("add-task", tasks.AddInput, tasks.Task, mutates=True)
LIST_TASKS = Command("list-tasks", tasks.ListInput, tasks.Tasks, mutates=False)
SHOW_TASK = Command("show-task", tasks.TaskName, tasks.TaskDetail, mutates=False)
MARK_TASK = Command("mark-task", tasks.MarkInput, tasks.Task, mutates=True)
REVIEW_TASK = Command("review-task", tasks.ReviewInput, tasks.Task, mutates=True)
ADD_LANE = Command("add-lane", lanes.AddInput, lanes.Lane, mutates=True)
LIST_LANES = Command("list-lanes", m.Empty, lanes.Lanes, mutates=False)
AWAIT_LANE = Command("await-lane", m.Name, lanes.Lane, mutates=False)
DIFF_LANE = Command("diff-lane", lanes.DiffInput, lanes.Diff, mutates=False, secret=True)
SIGNAL_LANE = Command("signal-lane", lanes.SignalInput, lanes.Lane, mutates=True)
LAND_LANE = Command("land-lane", lanes.LandInput, lanes.Lane, mutates=True)
REMOVE_LANE = Command("remove-lane", lanes.RemoveInput, m.Empty, mutates=True)
SET_WINDOW = Command("set-window", lanes.Window, lanes.Window, mutates=True)
DOCTOR = Command("doctor", lanes.DoctorInput, lanes.Examination, mutates=True)
SEND = Command("send", mail.SendInput, mail.Sent, mutates=True)
MESSAGE = Command("message", mail.MessageInput, mail.Message, mutates=False)
PEEK_MAIL = Command("peek-mail", mail.PeekInput, mail.Inbox, mutates=False)
TAKE_MAIL = Command("take-mail", mail.TakeInput, mail.Inbox, mutates=True)
MARK_READ = Command("mark-read", mail.MarkInput, m.Empty, mutates=True)
LIST_STREAMS = Command("list-streams", m.Empty, streams.StoredList, mutates=False)
REMOVE_STREAM = Command("remove-stream", streams.RemoveInput, m.Empty, mutates=True)
ADD_RECEIVER = Command("add-receiver", notifications.ReceiverInput, notifications.Receiver, True)
LIST_RECEIVERS = Command("list-receivers", m.Empty, notifications.Receivers, mutates=False)
REMOVE_RECEIVER = Command("remove-receiver", m.Name, m.Empty, mutates=True)
TEST_RECEIVER = Command("test-receiver", m.Name, notifications.Tested, mutates=True)

ALL: tuple[Command[Any, Any], ...] = (
    STATUS, PS, INSPECT, LOGS, RESOLVE, APPLY, SCALE,
    SPAWN, STOP, START, RESTART, RM, SIGNAL, HOLD, RELEASE, RECONCILE,
    SCREEN, WATCH, INPUT, RESIZE, AWAIT_ACTIVITY, WHO, PROMPT, ANSWER,
    EXEC_OPEN, EXEC_START, EXEC_READ, EXEC_WRITE, EXEC_CONTROL,
    HOSTS, CORDON, UNCORDON, DRAIN, EVICT, REMOVE_HOST,
    INVITE, LIST_INVITATIONS, WITHDRAW_INVITATION,
    ISSUE_CREDS, LIST_CREDS, REVOKE_CREDS, TAP, BACKUP, RESTORE,
    HISTORY, JOURNAL_STATUS, JOURNAL_VERIFY, JOURNAL_DRAIN, JOURNAL_ROLLBACK, JOURNAL_BOOTSTRAP,
    RUN, FOLLOW, CANCEL, RUNS, SET_QUEUE, LIST_QUEUES, SHOW_QUEUE, REMOVE_QUEUE,
    ADD_TASK, LIST_TASKS, SHOW_TASK, MARK_TASK, REVIEW_TASK,
    ADD_RECEIVER, LIST_RECEIVERS, REMOVE_RECEIVER, TEST_RECEIVER,
    ADD_LANE, LIST_LANES, AWAIT_LANE, DIFF_LANE, SIGNAL_LANE, LAND_LANE, REMOVE_LANE,
    SET_WINDOW, DOCTOR, LIST_STREAMS, REMOVE_STREAM,
    SEND, MESSAGE, PEEK_MAIL, TAKE_MAIL, MARK_READ,
)  # fmt: skip

READY = Command("ready", m.Empty, m.Empty, mutates=True, max_bytes=4096)
PROGRESS = Command("progress", m.ProgressInput, m.Empty, mutates=True, max_bytes=4096)

CLAIM_TASK = Command("claim-task", tasks.ClaimInput, tasks.Claimed, mutates=True)
RENEW_TASK = Command("renew-task", tasks.RenewInput, tasks.Task, mutates=True)
RELEASE_TASK = Command("release-task", tasks.HeldInput, tasks.Task, mutates=True)
TRANSFER_TASK = Command("transfer-task", tasks.TransferInput, tasks.Task, mutates=True)
FINISH_TASK = Command("finish-task", tasks.FinishInput, tasks.Task, mutates=True)

FOR_AGENTS: tuple[Command[Any, Any], ...] = (
    READY, PROGRESS, CLAIM_TASK, RENEW_TASK, RELEASE_TASK, TRANSFER_TASK, FINISH_TASK,
)  # fmt: skip
"""Only an agent may call these commands, and it calls them as itself."""
ALSO_FOR_AGENTS: tuple[Command[Any, Any], ...] = (
    RUN, FOLLOW, CANCEL, RUNS, ADD_TASK, LIST_TASKS, SHOW_TASK, MARK_TASK, REVIEW_TASK,
    LIST_LANES, AWAIT_LANE, SIGNAL_LANE, WHO,
    SEND, MESSAGE, PEEK_MAIL, TAKE_MAIL, MARK_READ,
)  # fmt: skip
"""An agent may call these commands as well as an operator."""

REDEEM = Command("redeem", hosts.RedeemInput, hosts.SealedKeys, True, max_bytes=4096, secret=True)
"""A host that is joining calls this with its invitation, on a subject outside the service."""

GLANCE = Command("peer-glance", peers.GlanceInput, peers.Glance, mutates=False)
OFFER = Command("peer-offer", peers.OfferInput, peers.Offer, mutates=False)
COMPARE = Command("peer-compare", peers.CompareInput, peers.Compared, False, MAX_FLEET_BYTES)
DRIVE = Command("peer-drive", peers.DriveInput, peers.Driven, mutates=True)
SWEEP = Command("peer-sweep", m.Empty, m.Reconciled, mutates=True)
RECOUNT = Command("peer-recount", m.Empty, m.Empty, mutates=False)
SYNC = Command("peer-sync", m.Empty, m.Empty, mutates=True)
"""This command counts as mutating so that its answer waits for the disk."""
FLUSH = Command("peer-flush", m.Empty, history.Flushed, mutates=False)
PROBE = Command("peer-probe", lanes.ProbeInput, lanes.Probes, mutates=True)
TEND = Command("peer-tend", m.Name, m.Empty, mutates=True)
MAIL_CHANGED = Command("peer-mail-changed", m.Name, m.Empty, mutates=False)
DISK_ROOM = Command("peer-disk-room", m.Empty, streams.DiskRoom, mutates=False)

BETWEEN_HOSTS: tuple[Command[Any, Any], ...] = (
    GLANCE, OFFER, COMPARE, DRIVE, SWEEP, RECOUNT, SYNC, FLUSH, PROBE, TEND, MAIL_CHANGED,
    DISK_ROOM, REDEEM,
)  # fmt: skip
