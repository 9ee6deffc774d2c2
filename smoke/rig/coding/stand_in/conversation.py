"""A stand-in's conversation: its file in the home directory, and its requests to the mock model."""

import json
import os
import socket
from pathlib import Path


class ModelError(Exception):
    def __init__(self, status, message):
        self.status = status
        self.message = message


class Conversation:
    def __init__(self, tool, session):
        self.id = session
        self._path = _folder(tool) / session
        self.is_saved = self._path.exists()
        self.messages = json.loads(self._path.read_text()) if self.is_saved else []

    @classmethod
    def latest(cls, tool):
        """Return the one that was last used in any folder, or None."""
        path = max(_folder(tool).glob("[!.]*"), key=os.path.getmtime, default=None)
        return path and cls(tool, path.name)

    def add(self, role, **block):
        self.messages.append({"role": role, "content": [block]})
        draft = self._path.with_name(f".{self.id}")
        draft.write_text(json.dumps(self.messages))
        draft.replace(self._path)
        self.is_saved = True

    def ask(self, url, await_readable):
        """Yield the model's reply as `("text", words)` and `("command", line)`."""
        body = json.dumps({"messages": self.messages, "tools": [{"name": "Bash"}], "stream": True})
        host, port = url.split("/")[2].split(":")
        with socket.create_connection((host, int(port))) as connection:
            head = f"POST /v1/messages HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n"
            connection.sendall((head + body).encode())
            lines = _lines(connection, await_readable)
            status = int(next(lines).split()[1])
            if status != 200:
                raise ModelError(status, json.loads([*lines][-1])["error"]["message"])
            for line in lines:
                event = json.loads(line[5:]) if line.startswith(b"data:") else {}
                delta = event.get("delta", {})
                if "text" in delta:
                    yield "text", delta["text"]
                elif "partial_json" in delta:
                    yield "command", json.loads(delta["partial_json"])["command"]


def _folder(tool):
    folder = Path.home() / ".stand-in" / tool
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _lines(connection, await_readable):
    rest = b""
    while True:
        await_readable(connection)
        if not (data := connection.recv(65536)):
            yield rest
            return
        *lines, rest = (rest + data).split(b"\n")
        yield from lines
