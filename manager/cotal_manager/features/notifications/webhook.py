"""One POST to a receiver's URL. Only this module imports the HTTP client, which is slow to load.

The client's errors and log lines quote the URL, so none of their words are passed on.
"""

import contextlib
import logging
import os
import re
import socket
import ssl
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from urllib.parse import unquote, urlsplit

import anyio
import httpx2

from cotal import __version__
from cotal_manager.features.notifications.bodies import Post
from cotal_manager.features.notifications.outcome import MAX_ANSWER_BYTES, Outcome, Verdict, excerpt

TIMEOUT_S = 10

_BODY_S = 1
_ABOUT_THE_RECEIVER = (401, 403, 404, 405, 407, 408, 421, 425)
"""These say nothing against the notice, which waits until the URL works or is replaced."""
_HEADERS = {"User-Agent": f"cotal/{__version__}", "Accept-Encoding": "identity"}
_TLS = httpx2.create_ssl_context()

logging.getLogger("httpx2").disabled = True


async def send(url: str, post: Post) -> Outcome:
    try:
        with anyio.move_on_after(TIMEOUT_S):
            async with (
                httpx2.AsyncClient(verify=_TLS, timeout=None, headers=_HEADERS) as client,
                client.stream(
                    "POST", url, content=post.body, headers=post.headers, follow_redirects=False
                ) as response,
            ):
                return _outcome(response, excerpt(await _start_of(response), _secrets_in(url)))
    except Exception as error:
        return Outcome(Verdict.FAILED, _describe(error))
    return Outcome(Verdict.FAILED, f"no answer in {TIMEOUT_S}s")


async def _start_of(response: httpx2.Response) -> bytes:
    """The status has decided the matter, so a body that is slow or broken changes nothing."""
    body = b""
    with anyio.move_on_after(_BODY_S), contextlib.suppress(httpx2.HTTPError):
        async for chunk in response.aiter_raw():
            body += chunk
            if len(body) >= MAX_ANSWER_BYTES:
                break
    return body


def _outcome(response: httpx2.Response, said: str) -> Outcome:
    status = response.status_code
    what = f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}".strip()
    retry_after_s = _seconds(response.headers.get("Retry-After", ""))
    if response.is_success:
        return Outcome(Verdict.ACCEPTED, what, said)
    if status == 429 or retry_after_s:
        return Outcome(Verdict.BUSY, what, said, retry_after_s)
    if response.is_redirect:
        return Outcome(Verdict.FAILED, f"{what}, and redirects are not followed")
    for_good = response.is_client_error and status not in _ABOUT_THE_RECEIVER
    return Outcome(Verdict.REJECTED if for_good else Verdict.FAILED, what, said)


def _seconds(retry_after: str) -> float:
    if re.fullmatch("[0-9]+", retry_after):
        return float(retry_after)
    try:
        moment = parsedate_to_datetime(retry_after).replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return 0
    return max(0, (moment - datetime.now(UTC)).total_seconds())


def _secrets_in(url: str) -> set[str]:
    parts = urlsplit(url)
    words = re.split("[/?&=]", f"{parts.path}?{parts.query}")
    secrets = {parts.hostname or "", parts.password or "", *(w for w in words if len(w) >= 4)}
    return secrets | set(map(unquote, secrets))


def _describe(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause is not None:
        match cause:
            case ssl.SSLCertVerificationError():
                return "its TLS certificate is not trusted, has expired or is for another name"
            case ssl.SSLError():
                return "the TLS connection failed"
            case socket.gaierror():
                return "its host name cannot be resolved"
            case OSError(errno=int() as number):
                return f"the connection failed: {os.strerror(number)}"
            case BaseExceptionGroup():
                cause = cause.exceptions[0]
            case _:
                cause = cause.__cause__ or cause.__context__
    return f"the request failed ({type(error).__name__})"
