"""The body and headers of a notice's POST, in each format."""

import json
import re
from datetime import datetime, timedelta
from typing import NamedTuple
from urllib.parse import urlsplit

from cotal.models.notifications import Format, Notice, NoticeKind

_MAX_NTFY_BYTES = 4000
"""ntfy turns a body of 4,096 bytes or more into an attachment."""
_LATE = timedelta(minutes=1)
_URGENT = (NoticeKind.BLOCKED, NoticeKind.HOST_LOST)
_SLACK_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_ZERO_WIDTH_SPACE = "\u200b"


class Post(NamedTuple):
    headers: dict[str, str]
    body: bytes


def format_for(url: str) -> Format:
    host = urlsplit(url).hostname or ""
    if host.startswith("ntfy."):
        return Format.NTFY
    return Format.SLACK if host == "hooks.slack.com" else Format.JSON


def post(notice: Notice, body_format: str, now: datetime) -> Post:
    """No header holds anything that an agent wrote."""
    headers = {"Content-Type": "application/json", "Cotal-Notice-Id": notice.id}
    text = notice.message
    if now - notice.at > _LATE:
        text = f"[{notice.at:%Y-%m-%d %H:%M} UTC] {text}"
    match body_format:
        case Format.NTFY:
            title = " ".join(filter(None, ("cotal:", notice.agent, notice.kind)))
            headers["Content-Type"] = "text/plain; charset=utf-8"
            headers["X-Title"] = re.sub("[^a-z0-9:_ -]", "?", title)
            headers["X-Priority"] = "high" if notice.kind in _URGENT else "default"
            if notice.link is not None:
                headers["X-Click"] = notice.link
            return Post(headers, text.encode()[:_MAX_NTFY_BYTES].decode(errors="ignore").encode())
        case Format.SLACK:
            plain = {"mrkdwn": False, "unfurl_links": False, "unfurl_media": False}
            text = "\n".join(filter(None, (_without_markup(text), notice.link)))
            return Post(headers, json.dumps({"text": text, **plain}).encode())
    return Post(headers, notice.encode())


def _without_markup(text: str) -> str:
    """Escape what Slack obeys. Its imitators obey `@channel` and `[text](url)` as well."""
    escaped = text.translate(_SLACK_ENTITIES)
    return re.sub(r"(?<![^\W_])@|\](?=\()", rf"\g<0>{_ZERO_WIDTH_SPACE}", escaped)
