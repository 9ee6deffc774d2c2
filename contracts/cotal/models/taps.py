"""Listening to the agents' traffic."""

from typing import Annotated

from cotal.models.base import Count, Time, Wire
from cotal.models.library import AfterValidator
from cotal.subjects import check_subject


class TapInput(Wire):
    subject: Annotated[str, AfterValidator(check_subject)]


class TapPermit(Wire):
    creds: str
    """This credential of the agents' account may subscribe to the subject, and do nothing else."""
    renew_after_ms: Count


class Tapped(Wire):
    """One message that a tap has seen."""

    at: Time
    subject: str
    reply: str | None = None
    headers: dict[str, str] | None = None
    text: str | None = None
    base64: str | None = None
    """A body that is not UTF-8 is here instead of in `text`."""
