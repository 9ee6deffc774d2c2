"""Lanes: tasks with a host, a branch, a checkout and checks."""

import re
from base64 import b64decode
from enum import StrEnum
from typing import Annotated, Literal

from cotal.models.base import Alias, Count, Time, Wire
from cotal.models.launch import Launch, Period, Text
from cotal.models.library import AfterValidator, Field
from cotal.models.tasks import MAX_BRIEF_CHARACTERS
from cotal.text import quoted

MAX_CHECKS = 16
MAX_DIFF_PATHS = 256
DEFAULT_RETRIES = 3
MAX_RETRIES = 20
DEFAULT_CHECK_TIMEOUT_MS = 30 * 60_000


def _check_repo(url: str) -> str:
    if re.match(r"[a-z+]+://[^/@]*:[^/@]*@|https?://[^/@]+@", url, re.IGNORECASE):
        raise ValueError("the repository's URL holds a secret; give git a credential helper")
    if url.startswith("-") or re.match(r"[A-Za-z0-9]+::", url) or not url.isprintable():
        raise ValueError(f"{quoted(url)} is neither a URL nor a path")
    if ":" not in url and not url.startswith("/"):
        raise ValueError(f"{quoted(url)} is neither a URL nor an absolute path")
    return url


def _check_branch(name: str) -> str:
    barred = r"^[-/.]|[/.]$|\.lock(/|$)|\.\.|//|/\.|@\{|[ ~^:?*\[\\]"
    if re.search(barred, name) or not name.isprintable():
        raise ValueError(f"{quoted(name)} is not a branch's name")
    return name


def _check_commit(commit: str) -> str:
    if re.fullmatch("[0-9a-f]{7,64}", commit) is None:
        raise ValueError(f"{quoted(commit)} is not a commit's id, of at least 7 digits")
    return commit


def _check_path(path: str) -> str:
    if path.startswith("/") or ".." in path.split("/"):
        raise ValueError(f"{quoted(path)} is not a path from the top of the repository")
    return path


Repo = Annotated[Text, Field(min_length=1, max_length=2000), AfterValidator(_check_repo)]
Branch = Annotated[Text, Field(min_length=1, max_length=255), AfterValidator(_check_branch)]
Shell = Annotated[Text, Field(min_length=1, max_length=4000, pattern=r"\S")]
Path = Annotated[Text, Field(min_length=1, max_length=1000), AfterValidator(_check_path)]


class Requirement(Wire):
    command: Shell
    text: Annotated[Text, Field(min_length=1, max_length=255)]
    """The command's output must contain this text."""


Requirements = Annotated[list[Requirement], Field(max_length=MAX_CHECKS)]


class Probed(Wire):
    command: str
    text: str
    found: str
    met: bool


class State(StrEnum):
    WAITING = "waiting"
    """The lane is waiting for its checkout, or for the lanes that it comes after."""
    WORKING = "working"
    CHECKING = "checking"
    CHECKED = "checked"
    LANDING = "landing"
    LANDED = "landed"
    STUCK = "stuck"
    """The lane could not start, or its agent has stopped short of work that can be checked."""


class Verdict(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_MEASURED = "not-measured"


class Check(Wire):
    command: str
    commit: str
    host: str
    run: str
    """This is the id of the job that runs the check."""
    verdict: Verdict | None = None
    detail: str | None = None


class Question(Wire):
    """What a lane's agent is blocked on. The fields are those of its activity."""

    id: str
    kind: str | None = None
    text: str | None = None


class Lane(Wire):
    name: str
    host: str
    state: State
    verdict: Verdict | None = None
    blocker: str | None = None
    window: str | None = None
    window_open: bool | None = None
    repo: str
    base: str
    branch: str
    checkout: str
    commit: str | None = None
    """This is the head of the lane's checkout, as last seen."""
    landed: str | None = None
    """This is the commit that landing moved the base branch to."""
    after: list[str]
    task: str
    checks: list[Check]
    created_at: Time
    attempt: Count | None = None
    """If the lane prompts its tool, this counts from 1 up to `attempts`."""
    attempts: Count | None = None
    question: Question | None = None
    may_land: bool | None = None
    """A checked lane has this. It is true if `land` would begin, though the merge may yet fail."""
    refusal: str | None = None
    """This says why its last landing or removal was given up. `blocker` says so too."""


class AddInput(Wire):
    name: Alias
    repo: Repo
    base: Branch | None = None
    launch: Launch
    """The launch's `cwd` is replaced by the lane's checkout."""
    brief: Annotated[Text, Field(max_length=MAX_BRIEF_CHARACTERS)] | None = None
    requires: Requirements = Field(default_factory=list)
    checks: Annotated[list[Shell], Field(max_length=MAX_CHECKS)] = Field(default_factory=list)
    check_timeout_ms: Period = DEFAULT_CHECK_TIMEOUT_MS
    queue: Alias | None = None
    after: Annotated[list[Alias], Field(max_length=MAX_CHECKS)] = Field(default_factory=list)
    window: Alias | None = None
    keep_input: Literal[True] | None = None
    """If true, a command on pipes keeps its standard input open. Otherwise that is empty."""
    retries: Annotated[int, Field(ge=0, le=MAX_RETRIES)] | None = None
    """A coding tool gets its work back this often, or `DEFAULT_RETRIES` times."""


class SignalInput(Wire):
    name: Alias | None = None
    """An agent may leave this out, to signal its own lane."""


class LandInput(Wire):
    name: Alias
    commit: Annotated[str, AfterValidator(_check_commit)] | None = None
    """The lane lands only if this is its last commit. The first digits are enough."""


class RemoveInput(Wire):
    name: Alias
    force: bool = False


class DiffInput(Wire):
    name: Alias
    paths: Annotated[list[Path], Field(max_length=MAX_DIFF_PATHS)] = Field(default_factory=list)
    """If any are given, the diff has only these files and folders."""
    stat: bool = False
    """If true, the answer lists the files and has no patch."""
    binary: bool = True
    """If false, the patch only names binary files, so `git apply` cannot take it whole."""


class ChangedFile(Wire):
    path: str
    renamed_from: str | None = None
    added: Count | None = None
    deleted: Count | None = None
    """Both counts are of lines, and a binary file has neither."""


class Diff(Wire):
    """What landing a lane would change in its base branch, or what it did change."""

    name: str
    base: str
    base_commit: str
    """The patch applies to this commit, once the lanes in `after` have been merged into it."""
    commit: str
    after: list[str]
    """These lanes must land first, so their work is left out."""
    conflict: str | None = None
    """If the lane cannot be merged, this says why. The patch is then from where it branched off."""
    uncommitted: str | None = None
    """This names what the checkout has besides its commit. The patch leaves that out."""
    files: list[ChangedFile]
    patch: str | None = None
    patch_base64: str | None = None
    """If the patch is not UTF-8, these are its bytes, and `patch` spells the odd ones out."""

    @property
    def patch_bytes(self) -> bytes:
        """Return the patch as `git apply` needs it."""
        return b64decode(self.patch_base64) if self.patch_base64 else (self.patch or "").encode()


class Lanes(Wire):
    lanes: list[Lane]


class Window(Wire):
    name: Alias
    open: bool


class DoctorInput(Wire):
    host: Alias | None = None
    requires: Requirements = Field(default_factory=list)
    search_path: Text | None = None


class HostLimits(Wire):
    """How a host enforces `maxMemory`, `maxCpu` and `maxProcesses`."""

    controllers: list[str]
    """Its keeper has these cgroup controllers. With none, it can only sample memory."""
    detail: str


class Examined(Wire):
    name: str
    probes: list[Probed] = Field(default_factory=list)
    limits: HostLimits | None = None
    """This is absent if the host has no keeper now, or is of an earlier release."""
    problem: str | None = None


class Examination(Wire):
    hosts: list[Examined]


class ProbeInput(Wire):
    launch: Launch
    """The probes run with this launch's variables."""
    requires: Requirements
    repo: Repo | None = None
    recent: bool = False
    """If true, also probe the requirements that this host has recently been asked for."""


class Probes(Wire):
    probes: list[Probed]
    limits: HostLimits | None = None
    default_branch: str | None = None
    branches: list[str] = Field(default_factory=list)
    folder: str
    """This is the folder in which this host keeps its lanes."""
    empties_input: Literal[True] | None = None
    """This is absent if the host's release cannot give a lane an empty input."""
    prompts_tool: Literal[True] | None = None
    """If true, the launch is of a coding tool that waits for prompts, which the host can give."""
