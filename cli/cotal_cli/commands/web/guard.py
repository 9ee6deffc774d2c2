"""Decides whom the console serves. Every request passes here first."""

from urllib.parse import quote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cotal_cli.commands.web import templating
from cotal_cli.commands.web.listener import LOOPBACK_NAMES
from cotal_cli.commands.web.tokens import Secrets, matches

MAX_BODY_BYTES = 512 * 1024

_COOKIE_LIFETIME_S = 365 * 86400
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Guard:
    def __init__(self, app: ASGIApp, origin: str, secrets: Secrets) -> None:
        self._app = app
        self._origin = origin
        self._secrets = secrets
        # The port may differ from the one listened on, as it does through `ssh -L`.
        names = (*LOOPBACK_NAMES, urlsplit(origin).hostname or "")
        self._names = {f"[{name}]" if ":" in name else name for name in names}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = self._answer_instead(Request(scope)) or self._app
        await answer(scope, receive, send_with_headers)

    def _answer_instead(self, request: Request) -> Response | None:
        """Return a refusal or a login's answer, or None to let the request in."""
        headers, path = request.headers, request.scope["path"]
        host = headers.get("host", "").lower()
        name, _, port = host.rpartition(":")
        if (name if port.isdecimal() else host) not in self._names:
            advice = "To use that name, start `cotal web` with --url."
            return PlainTextResponse(f"This console does not answer to that name. {advice}", 403)
        is_read = request.method in ("GET", "HEAD")
        is_own_origin = headers.get("origin") in (
            self._origin,
            f"{request.scope['scheme']}://{host}",
        )
        if not is_own_origin and ("origin" in headers or not is_read):
            return PlainTextResponse("Only the console's own pages may ask it.", 403)
        if path.startswith("/static/"):
            return None
        # Two consoles on one host would otherwise replace each other's cookie.
        cookie_name = f"cotal-{request.scope['server'][1]}"
        if is_read and "token" in request.query_params:
            return self._log_in(request, cookie_name)
        if not matches(request.cookies.get(cookie_name), self._secrets.cookie):
            return _not_logged_in()
        needs_key = path.startswith(("/parts/", "/actions/"))
        if needs_key and not matches(headers.get("cotal-key"), self._secrets.key):
            return _not_logged_in()
        if not is_read and int(headers.get("content-length", MAX_BODY_BYTES + 1)) > MAX_BODY_BYTES:
            return JSONResponse({"message": f"The limit is {MAX_BODY_BYTES // 1024} KiB."}, 413)
        return None

    def _log_in(self, request: Request, cookie_name: str) -> Response:
        if not matches(request.query_params["token"], self._secrets.token):
            return _not_logged_in()
        page = quote(request.scope["path"].lstrip("/"))  # Two slashes would lead to another site.
        response = RedirectResponse(f"/{page}#key={self._secrets.key}", 303)
        # With `strict`, a link from a notification would arrive without the cookie.
        response.set_cookie(
            cookie_name,
            self._secrets.cookie,
            max_age=_COOKIE_LIFETIME_S,
            httponly=True,
            samesite="lax",
            secure=self._origin.startswith("https:"),
        )
        return response


def _not_logged_in() -> Response:
    return templating.page("stranger.html", status=401)
