"""A mock model on loopback, for the real coding tools and for their stand-ins.

A prompt steers it with the words in `steering.py`. A tool sends the whole conversation with each
request, so the mock needs no sessions: a request that extends an earlier one continues its
conversation. Two agents whose prompts are all the same therefore count as one conversation.
Claude and Gemini forget a prompt that got no answer, so the next one begins a second branch.
"""

import contextlib
import json
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from smoke.rig.coding import apis, steering
from smoke.rig.processes import until

PATIENCE_S = 120
"""A real tool takes many seconds to start on a busy machine."""

# How the texts begin that a tool adds to the conversation in the user's name.
_ADDED_BY_TOOLS = (
    "<system-reminder>",
    "<local-command-",
    "<command-name>",
    "[Request interrupted by user",
    "<environment_context>",
    "<turn_aborted>",
    "# AGENTS.md instructions",
    "<session_context>",
    "<hook_context>",
)

_ERRORS = {
    401: ("authentication_error", "UNAUTHENTICATED", "The API key is invalid."),
    429: ("rate_limit_error", "RESOURCE_EXHAUSTED", "The rate limit is exceeded."),
}


@dataclass(frozen=True)
class Request:
    turns: list[str]
    """Every prompt of the conversation so far."""
    results: list[str]
    """What each call since the last prompt has returned."""
    body: dict


class Model:
    def __init__(self):
        self.requests = []
        """The requests that belong to turns. Those for a title and the like are left out."""
        self.holding = []
        """The gate at which each reply is held now."""
        self.pause_s = 0
        """The model takes this long over each line. With none, a tool draws only the last ones."""
        self._changed = threading.Condition()
        self._released = set()
        self._closed = False
        self._scripts = {}
        self._steered_by = {}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._server.shutdown()
        self._server.server_close()

    # What a test can ask.

    def conversations(self):
        """Return the prompts of each conversation, in the order in which they began."""
        found = []
        for turns in (request.turns for request in list(self.requests)):
            earlier = next((known for known in found if known == turns[: len(known)]), None)
            if earlier is not None:
                earlier[:] = turns
            elif not any(turns == known[: len(turns)] for known in found):
                found.append(list(turns))
        return found

    def await_prompt(self, words, results=0):
        """Return the first request whose prompt has these words, after that many calls."""

        def arrived():
            matching = (r for r in list(self.requests) if words in r.turns[-1])
            return next((r for r in matching if len(r.results) >= results), None)

        return until(arrived, f"the model gets {words!r}", PATIENCE_S)

    def await_hold(self, gate=""):
        until(lambda: gate in self.holding, f"a reply is held at {gate!r}", PATIENCE_S)

    # What a test can do.

    def release(self, gate=""):
        """Open a gate for good. The one with no name also ends each FAIL."""
        with self._changed:
            self._released.add(gate)
            self._changed.notify_all()

    def script(self, words, *replies):
        """Steer each turn whose prompt has these words by the next reply. The last one repeats."""
        self._scripts[words] = list(replies)

    # What the server asks.

    def reply_to(self, api):
        turns, results = [], []
        for item in api.history():
            if isinstance(item, apis.Result):
                results.append(item.text)
            elif item.text.strip() and not item.text.lstrip().startswith(_ADDED_BY_TOOLS):
                turns.append(item.text)
                results = []
        if not (api.functions and turns):
            return [steering.Say("A mock title")]
        with self._changed:
            self.requests.append(Request(turns, results, api.body))
            replies = steering.replies(self._steering(tuple(turns)), len(turns))
            steps = replies[min(len(results), len(replies) - 1)]
            failing = "" not in self._released
        seen = "\n".join([turns[-1], *results])
        steps = [step.given(seen) if isinstance(step, steering.McpCall) else step for step in steps]
        return [step for step in steps if failing or not isinstance(step, steering.Fail)]

    def _steering(self, turns):
        if turns not in self._steered_by:
            scripts = (replies for words, replies in self._scripts.items() if words in turns[-1])
            replies = next(scripts, [turns[-1]])
            self._steered_by[turns] = replies.pop(0) if len(replies) > 1 else replies[0]
        return self._steered_by[turns]

    def through_gates(self, steps):
        for step in steps:
            if isinstance(step, steering.Hold):
                self._wait_at(step.gate)
            else:
                time.sleep(self.pause_s)
                yield step

    def _wait_at(self, gate):
        with self._changed:
            self.holding.append(gate)
            self._changed.wait_for(lambda: gate in self._released or self._closed)
            self.holding.remove(gate)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):  # The tool was interrupted, or killed.
            super().handle()

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        if path.endswith(("/count_tokens", ":countTokens")):
            self._send(200, {"input_tokens": 100, "totalTokens": 100})
        elif path.endswith("/messages"):
            self._reply(apis.AnthropicMessages(body), streamed=body.get("stream"))
        elif path.endswith("/responses"):
            self._reply(apis.OpenAIResponses(body), streamed=True)
        elif path.endswith((":generateContent", ":streamGenerateContent")):
            self._reply(apis.GeminiContent(body), streamed=":stream" in path)
        else:
            self.send_error(404)

    def _reply(self, api, streamed):
        steps = self.server.model.reply_to(api)
        failures = [step.status for step in steps if isinstance(step, steering.Fail)]
        if failures:
            self._fail(failures[0])
        elif streamed:
            self._stream(api.events(self.server.model.through_gates(steps)))
        else:
            said = "".join(step.text for step in steps if isinstance(step, steering.Say))
            self._send(200, api.whole(said))

    def _fail(self, code):
        kind, status, message = _ERRORS.get(code, ("api_error", "INTERNAL", "The model failed."))
        error = {"type": kind, "code": code, "status": status, "message": message}
        self._send(code, {"type": "error", "error": error})

    def _send(self, status, document):
        self._begin(status, "application/json")
        self.wfile.write(json.dumps(document).encode())

    def _stream(self, events):
        self._begin(200, "text/event-stream")
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def _begin(self, status, content_type):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        if status == 429:
            self.send_header("Retry-After", "2")
        self.end_headers()
