"""`tripwire.py STEP WHEN VICTIM ARMED run ...`: the real `manager run`, killed at a chosen moment.

VICTIM is a component, or "both" for the keeper together with its standby.

Once the file ARMED exists, the next time that STEP is reached, VICTIM gets SIGKILL just before or
just after it. The step itself runs unchanged, and nothing here supplies a result.
"""

import functools
import inspect
import os
import select
import signal
import sys
from pathlib import Path

from cotal import files
from cotal.home import Home
from cotal_keeper import client, libc
from cotal_keeper.outbox import Outbox
from cotal_manager.features.history.stream import HistoryStream
from cotal_manager.features.lanes.git.confined import ConfinedCheckout
from cotal_manager.features.lanes.git.folder import LaneFolder
from cotal_manager.features.lanes.git.sandboxed import SandboxedFolder
from cotal_manager.features.mail.letters import LetterStream
from cotal_manager.features.mail.writer import MailWriter
from cotal_manager.features.prompts.delivery import Prompter
from cotal_manager.features.streams.account import AgentsJetStream
from cotal_manager.main import main
from cotal_manager.repositories.lfs import LfsServer
from cotal_manager.seats.channel import Channel
from cotal_manager.store.jetstream import JetStreamBucket
from cotal_manager.trust.broker import LocalBroker
from cotal_manager.trust.credentials import Credentials
from cotal_manager.trust.expiries import Expiries
from cotal_manager.trust.servers import AccountServers


def _write(key, content=""):
    return (
        JetStreamBucket,
        "put",
        lambda _, k, data, *__: k.startswith(key) and content.encode() in data,
    )


def _file(name):
    return files, "replace", lambda path, *_: name in f"/{path.parent.name}/{path.name}"


def _keeper(operation):
    return Channel, "ask", lambda _, request, *__: request["op"] == operation


def _record(kind):
    return Outbox, "append", lambda _, fields, *__: fields["kind"] == kind


def _any(owner, method):
    return owner, method, lambda *_: True


STEPS = {
    "write-identity": _file("/home.json"),
    "write-keys": _file("/seeds.json"),
    "write-fleet-note": _file("/fleet.json"),
    "write-join-key": _file("/join.key"),
    "write-authority": _file("/ca.pem"),
    "remove-join-key": (files, "remove", lambda path: path.name == "join.key"),
    "write-invitation": _write("invitation."),
    "write-redeemed": _write("invitation.", '"redeemedBy"'),
    "write-withdrawn": _write("invitation.", '"withdrawn":true'),
    "delete-invitation": (JetStreamBucket, "delete", lambda _, k, *__: k.startswith("invitation.")),
    "write-registry": _write("registry."),
    "start-broker": _any(LocalBroker, "ensure_running"),
    "mark-repair": _file("/damaged/unreported"),
    "repair-block": _file("/msgs/"),
    "create-bucket": _any(JetStreamBucket, "open"),
    "write-format": _write("format"),
    "write-epoch": _file("/epoch.json"),
    "write-operator-credential": _file("/operator.creds"),
    "write-lease": _write("lease."),
    "greet-keeper": _keeper("hello"),
    "write-set": _write("set."),
    "write-spec": _write("spec."),
    "write-provisioning": _write("slot.", '"phase":"provisioning"'),
    "write-credential": _file("/creds/"),
    "rename-credential": (os, "replace", lambda _, target: Path(target).parent.name == "creds"),
    "write-launch-key": _file("/launched/key"),
    "write-launch-record": _file("/launched/migrate.json"),
    "start-seat": _keeper("start"),
    "write-active": _write("slot.", '"phase":"active"'),
    "write-terminalizing": _write("slot.", '"finishedStep":"freeze"'),
    "write-takeover": _write("slot.", '"leftOn"'),
    "write-session": _write("slot.", '"lastSession"'),
    "update-seat": _keeper("update"),
    "close-sockets": _keeper("keep-sockets"),
    "end-seat": _keeper("end"),
    "withdraw-credential": _any(Credentials, "withdraw"),
    "write-revocation": _write("revocations.", '"U'),
    "write-unconfirmed": _write("unconfirmed.", '"cotal-'),
    "write-expiry": _file("/expiries.json"),
    "mark-brief": _any(Expiries, "_mark_brief"),
    "push-revocation": _any(AccountServers, "push"),
    "write-progress": _write("slot.", '"finishedStep":"revoke"'),
    "clean-up": _keeper("clean"),
    "write-retired": _write("slot.", '"phase":"retired"'),
    "type": (Channel, "ask", lambda _, request, *__: request.get("base64")),
    "owe-prompt": _write("first-prompt."),
    "note-typing": _write("first-prompt.", '"typingIn"'),
    "settle-prompt": _write("first-prompt.", '"settled":true'),
    "open-mailbox": _write("mailbox."),
    "charge-sender": _write("mailbox.", '"restedAt"'),
    "store-letter": (LetterStream, "add", lambda _, letter: letter.state == "stored"),
    "enter-mail": _write("mailbox.", '"sentAt"'),
    "note-mail-typing": _write("mailbox.", '"typing"'),
    "note-reader": _write("mailbox.", '"reading"'),
    "settle-mail": _write("mailbox.", '"outcome"'),
    "file-letter": (LetterStream, "add", lambda _, letter: letter.state != "stored"),
    "remove-letter": _any(LetterStream, "remove"),
    "record-mail": (Outbox, "append", lambda _, fields, *__: fields.get("kind") == "mail"),
    "forget-seat": _keeper("forget"),
    "write-hold": _write("slot.", '"kind":"hold"'),
    "write-run": _write("run.", '"results":[null'),
    "write-ticket": _write("queue.", '"waiting":[0]'),
    "write-place": _write("queue.", '"holding":[0]'),
    "write-ending": _write("queue.", '"ending"'),
    "write-result": _write("run.", '"outcome"'),
    "write-removal": _write("spec.", '"desired":"removed"'),
    "write-schedule": _write("schedule."),
    "write-tick": _write("schedule.", '"submittedAt"'),
    "write-retention": _write("spec.", '"retainedFrom"'),
    "write-outcome": _write("schedule.", '"outcome"'),
    "write-reservation": _write("board.", '"claim"'),
    "write-claim": _write("task.", '"claim"'),
    "write-unclaimed": (
        JetStreamBucket,
        "put",
        lambda _, k, data, *__: k.startswith("task.") and b'"claim"' not in data,
    ),
    "write-done": _write("task.", '"state":"done"'),
    "write-review": _write("task.", '"epoch":0'),
    "write-verdict": _write("task.", '"unsettled":true'),
    "write-round": _write("task.", '"verdictsTaken"'),
    "write-settled": (
        JetStreamBucket,
        "put",
        lambda _, __, data, *___: b'"verdicts":' in data and b'"unsettled"' not in data,
    ),
    "post-notice": _any(MailWriter, "post"),
    "write-told": _write("task.", '"prompt":"told"'),
    "write-reminded": _write("task.", '"prompt":"reminded"'),
    "write-declined": _write("task.", '"declinedAt"'),
    "write-board": _write("board."),
    "write-receiver": _write("receiver."),
    "write-notice": _write("receiver.", '"notice"'),
    "write-notice-sent": _write("receiver.", '"sent":1'),
    "write-migration": _write("migration."),
    "make-checkout": _any(LaneFolder, "create"),
    "make-host-repositories": _any(SandboxedFolder, "_make_own_repositories"),
    "take-commit": _any(ConfinedCheckout, "fetch"),
    "take-lfs-object": _any(ConfinedCheckout, "stream"),
    "push-branch": _any(LaneFolder, "push"),
    "upload-lfs-objects": (LfsServer, "upload", lambda _, pointers, *__: bool(pointers)),
    "push-base": _any(LaneFolder, "push_base"),
    "type-brief": (Prompter, "deliver", lambda _, __, ___, text: "This is your brief" in text),
    "write-briefed": _write("lane.", '"briefed":true'),
    "write-attempt": _write("lane.", '"attempt":2'),
    "type-failure": (Prompter, "deliver", lambda _, __, ___, text: "failed its checks" in text),
    "write-lane-verdict": _write("lane.", '"verdict"'),
    "note-stuck": _file("/stuck/"),
    "record-stuck": _record("stuck"),
    "note-stuck-recorded": (files, "replace", lambda _, data, *__: b'"recorded":true' in data),
    "record-host-lost": _record("host-lost"),
    "write-lost-host": _write("lost-host."),
    "lock-streams": _write("streams-lock."),
    "create-stream": _any(AgentsJetStream, "create"),
    "close-stream": (AgentsJetStream, "update", lambda _, __, config: "$CLOSED" in str(config)),
    "lower-limit": (AgentsJetStream, "update", lambda _, __, config: "$CLOSED" not in str(config)),
    "mark-entry": _any(Outbox, "settle"),
    "deliver": _any(HistoryStream, "deliver"),
    "write-cursor": _file("/bookmark.json"),
    "remove-sealed": (Path, "unlink", lambda path, *_: path.suffix == ".sealed"),
    "archive-outbox": _any(Outbox, "archive"),
}


def _kill(victim):
    home = Home.locate()
    if victim == "both":
        hello = client.hello(home, 30)
        os.kill(hello.standby_pid, signal.SIGSTOP)
        pids = [hello.pid, hello.standby_pid]
    else:
        pids = [os.getpid() if victim == "manager" else files.lock_holder(home.lock(victim))]
    for pid in pids:
        handle = libc.pidfd_open(pid)
        libc.pidfd_send_signal(handle, signal.SIGKILL)
        select.select([handle], [], [])


def install(step, when, victim, armed):
    owner, name, matches = STEPS[step]
    original = getattr(owner, name)

    def trip(moment, arguments):
        if moment == when and matches(*arguments) and armed.exists():
            armed.unlink()
            _kill(victim)

    def plain(*arguments, **options):
        trip("before", arguments)
        result = original(*arguments, **options)
        trip("after", arguments)
        return result

    async def awaited(*arguments, **options):
        trip("before", arguments)
        result = await original(*arguments, **options)
        trip("after", arguments)
        return result

    wrapper = awaited if inspect.iscoroutinefunction(original) else plain
    setattr(owner, name, functools.wraps(original)(wrapper))


if __name__ == "__main__":
    step, when, victim, armed = sys.argv[1:5]
    del sys.argv[1:5]
    install(step, when, victim, Path(armed))
    main()
