"""What an agent may ask for in a job: nothing that it does not have itself. No I/O."""

from fnmatch import fnmatchcase

from cotal.errors import Code, CotalError
from cotal.models.jobs import RunInput
from cotal.models.launch import Launch, Submitter
from cotal_manager.lifecycle.rows import Slot


def confine(request: RunInput, agent: Slot) -> Launch:
    """Return the job's launch, under the agent's own account. Raise if it asks for more."""
    own, wanted = agent.launch, request.launch
    if request.queue not in (own.queues or ()):
        may = f"only to {', '.join(own.queues)}" if own.queues else "to no queue"
        raise _refused(agent, f"may submit {may}", "name one that its spec has under `queues`")
    beyond = [
        *(f"publishing to {s}" for s in wanted.publish if not _granted(s, own.publish)),
        *(f"subscribing to {s}" for s in wanted.subscribe if not _granted(s, own.subscribe)),
        *(f"the bucket {n}" for n in wanted.buckets or () if n not in (own.buckets or ())),
        *(f"the stream {n}" for n in wanted.streams or () if n not in (own.streams or ())),
        *(f"mail to {name}" for name in wanted.may_message or () if not _may_message(name, own)),
        # The manager reads env files and connectors with its own rights.
        *(f"the file {path}" for path in wanted.env_files if path not in own.env_files),
        *["a connector"] * (wanted.connector is not None or wanted.recipe is not None),
        *["another account"] * (wanted.user not in (None, own.user)),
        *_beyond_sandbox(wanted, own),
    ]
    if beyond:
        what = f"cannot give a job what it lacks itself: {', '.join(beyond)}"
        raise _refused(agent, what, "leave that out, or have an operator submit it")
    return wanted.model_copy(update={"user": own.user, **_containment(wanted, own)})


def _beyond_sandbox(wanted: Launch, own: Launch) -> list[str]:
    if not own.sandbox:
        return []
    writable, readable = own.writable or (), own.readable or ()
    return [
        *(f"writing {path}" for path in wanted.writable or () if path not in writable),
        *(f"reading {path}" for path in wanted.readable or () if path not in readable),
        # The keeper makes a socket's file outside the sandbox.
        *["sockets"] * bool(wanted.sockets),
    ]


def _containment(wanted: Launch, own: Launch) -> dict[str, object]:
    """Return the keys that hold the job at least as tightly as the agent."""
    limits = ["max_cpu", "max_processes", *["max_memory_bytes"] * bool(own.sandbox)]
    keys: dict[str, object] = {
        key: min(filter(None, (getattr(wanted, key), getattr(own, key))), default=None)
        for key in limits
    }
    if not own.sandbox:
        return keys
    # A PATH that is expanded on the host cannot be told from here, and the plain one shows less.
    own_path = None if own.expand_env else own.env.get("PATH")
    search_path = own_path or own.inherited_path or ""
    submitter = own.submitter or Submitter(cwd=own.cwd, search_path=search_path)
    grants = {"writable": own.writable, "readable": own.readable}
    return keys | grants | {"sandbox": True, "submitter": submitter}


def covers(grant: str, subject: str) -> bool:
    """True if `grant` matches every subject that `subject` matches."""
    ours, theirs = grant.split("."), subject.split(".")
    for position, token in enumerate(ours):
        if position == len(theirs):
            return False
        if token == ">":
            return True
        if theirs[position] == ">" or token not in ("*", theirs[position]):
            return False
    return len(ours) == len(theirs)


def _may_message(pattern: str, own: Launch) -> bool:
    """A `*` in the job's pattern can be matched only by one of the agent's own."""
    return any(fnmatchcase(pattern, granted) for granted in own.may_message or ())


def _granted(subject: str, grants: list[str]) -> bool:
    return any(covers(grant, subject) for grant in grants)


def _refused(agent: Slot, what: str, remedy: str) -> CotalError:
    return CotalError(Code.REFUSED, f"{agent.alias} {what}", remedy)
