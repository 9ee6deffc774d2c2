"""A webhook on loopback whose answers a test chooses, and agents that ask when they are told to."""

import contextlib
import json
import os
import threading
import time
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from smoke.rig.coding.stand_in.program import status
from smoke.rig.processes import until

SECRET = "s3cret-path"
HANG = None


class Request(NamedTuple):
    path: str
    headers: Message
    body: bytes
    at: float
    status: int | None

    @property
    def notice(self):
        return json.loads(self.body)


class Webhook:
    def __init__(self):
        self.requests = []
        self.answer = lambda body: 200
        """Given a request's body, it returns a status, or `HANG`."""
        self.headers = {}
        self._closed = threading.Event()
        webhook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                with contextlib.suppress(ConnectionError):
                    webhook._handle(self)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.address}/{SECRET}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def _handle(self, handler):
        body = handler.rfile.read(int(handler.headers["Content-Length"]))
        code, headers = self.answer(body), dict(self.headers)
        self.requests.append(Request(handler.path, handler.headers, body, time.monotonic(), code))
        if code is HANG:
            self._closed.wait(120)
            return
        handler.send_response(code)
        for name, value in headers.items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(f"got {handler.path}".encode())  # As many error pages do.

    def close(self):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def accepted(self):
        return [request.notice for request in self.requests if request.status == 200]

    def details(self):
        return [notice.get("detail") for notice in self.accepted()]

    def await_detail(self, detail):
        until(lambda: detail in self.details(), f"the webhook has accepted {detail!r}")
        return self.accepted()[self.details().index(detail)]


def report_as(pid, **fields):
    terminal = os.open(f"/proc/{pid}/fd/1", os.O_WRONLY | os.O_NOCTTY)
    os.write(terminal, status(**fields).encode())
    os.close(terminal)


class Asker:
    """An agent on a terminal, to which the test writes the reports that a coding tool would."""

    def __init__(self, site, name="asker", **options):
        self._site, self._name = site, name
        self._pid = site.spawn(name, tty=True, **options)["pid"]

    def report(self, **fields):
        report_as(self._pid, **fields)

    def ask(self, question):
        self.report(state="blocked", kind="permission", msg=question)

    def ask_on_record(self, question):
        """Ask, and wait until the history has the question."""
        self.ask(question)
        until(lambda: question in [e.get("detail") for e in self._site.history(self._name)])


def receiver(site, name="hook"):
    return next(each for each in site.call("list-receivers")["receivers"] if each["name"] == name)


def await_sent(site, count, name="hook"):
    until(lambda: receiver(site, name)["sent"] >= count, f"{name} has been sent {count}")


def status_of(site):
    controllers = site.call("status")["controllers"]
    return next(each for each in controllers if each["name"] == "notifications")
