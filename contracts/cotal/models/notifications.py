"""Notices, and the receivers that they are sent to."""

from enum import StrEnum
from typing import Annotated, Self
from urllib.parse import urlsplit

from cotal.console import check_address
from cotal.models.base import Alias, Count, Time, Wire
from cotal.models.launch import Text
from cotal.models.library import AfterValidator, Field, model_validator
from cotal.text import quoted

MAX_TARGET_CHARACTERS = 4096
DEFAULT = "default"
"""In `when`, this stands for every kind that needs a person, a later release's included."""


class NoticeKind(StrEnum):
    BLOCKED = "blocked"
    ERROR = "error"
    FAILED = "failed"
    CRASH_LOOP = "crash-loop"
    STUCK = "stuck"
    HOST_LOST = "host-lost"
    LANE_VERDICT = "lane-verdict"
    SCHEDULE_FAILED = "schedule-failed"
    MAIL = "mail"
    TURN_FINISHED = "turn-finished"
    MISSED = "missed"
    TEST = "test"


ALWAYS_SENT = (NoticeKind.MISSED, NoticeKind.TEST)
CHOICES = (DEFAULT, *(kind.value for kind in NoticeKind if kind not in ALWAYS_SENT))


class Format(StrEnum):
    JSON = "json"
    NTFY = "ntfy"
    SLACK = "slack"


class Notice(Wire):
    """What a command gets on standard input, and what a URL gets in the format `json`."""

    id: str
    """It is the same whenever the notice is sent again."""
    kind: str
    """This is a `NoticeKind`, or a kind that a later release has added."""
    at: Time
    agent: str | None = None
    host: str | None = None
    message: str
    """This is one line for a person, which says what happened and what to do next."""
    cause: str | None = None
    detail: str | None = None
    question: str | None = None
    """Give this to `answer`, which then refuses if the agent has gone on to another question."""
    count: Count | None = None
    """Only a summary has this. It is the number of notices that the summary stands for."""
    names: list[str] | None = None
    """These are the first few agents or hosts in a summary."""
    link: str | None = None
    """This is the console's page for the notice, if the receiver was given a `console`."""


def _check_url(url: str) -> str:
    # No message quotes the URL, which is a secret.
    if not url.isprintable() or " " in url:
        raise ValueError("the URL has a space, a control character or more than one line")
    try:
        parts = urlsplit(url)
        is_whole = bool(parts.hostname) and parts.port != 0
    except ValueError:
        raise ValueError(
            "the URL's host or port is malformed; in a password, write / ? # as %2F %3F %23"
        ) from None
    if parts.scheme not in ("http", "https") or not is_whole:
        raise ValueError("the URL must begin with https:// or http://, and name a host")
    return url


def _check_choice(kind: str) -> str:
    if kind not in CHOICES:
        raise ValueError(f"{quoted(kind)} is not a kind of notice: use {', '.join(CHOICES)}")
    return kind


Target = Annotated[Text, Field(max_length=MAX_TARGET_CHARACTERS)]
Choice = Annotated[str, AfterValidator(_check_choice)]


class ReceiverInput(Wire):
    name: Alias
    url: Annotated[Target, AfterValidator(_check_url)] | None = None
    format: Format | None = None
    """The default is `ntfy` or `slack` for those services' own hosts, and otherwise `json`."""
    command: Target | None = None
    cwd: Target | None = None
    """This is where the command runs. The default is the home folder of the manager's account."""
    when: Annotated[list[Choice], Field(min_length=1, max_length=64)] | None = None
    host: Alias | None = None
    """If this is set, no other host ever sends to the receiver."""
    replace: bool = False
    console: Annotated[str, AfterValidator(check_address)] | None = None
    """Each notice links to the console at this address."""

    @model_validator(mode="after")
    def _has_one_target(self) -> Self:
        if (self.url is None) == (self.command is None):
            raise ValueError("a receiver needs either a URL or a command")
        if self.command is not None and not self.command.strip():
            raise ValueError("the command is empty")
        if self.command is not None and self.format not in (None, Format.JSON):
            raise ValueError("only a URL has a format, since a command always gets JSON")
        if self.cwd is not None and not self.cwd.startswith("/"):
            raise ValueError("cwd must be an absolute path")
        return self


class Receiver(Wire):
    """A receiver as every operator may see it, which is without its URL or command."""

    name: str
    type: str
    """This is `url` or `command`."""
    format: str
    when: list[str]
    host: str
    """This is the host that sends to the receiver now."""
    only_there: bool
    """True if no other host stands in for that one."""
    sent: Count
    last_sent_at: Time | None = None
    waiting: Count
    given_up: Count
    """This counts the notices that the receiver rejected for good."""
    problem: str | None = None
    next_retry_at: Time | None = None


class Receivers(Wire):
    receivers: list[Receiver]


class Tested(Wire):
    name: str
    host: str
    id: str
    answer: str
    """This is the HTTP status or the exit code, and some of what the receiver said."""
