"""What the four stand-ins have in common: an input box, turns, questions and sessions."""

import base64
import contextlib
import json
import os
import signal
import subprocess
import sys
import termios
import time
import tty
import uuid
from pathlib import Path

from smoke.rig.coding.stand_in.conversation import Conversation, ModelError
from smoke.rig.coding.stand_in.keyboard import (
    CTRL_C,
    CTRL_U,
    CTRL_Z,
    ENTER,
    ESCAPE,
    Keyboard,
    Paste,
)
from smoke.rig.coding.stand_in.looks import LOOKS


class Interrupted(Exception):
    """The user has pressed Escape in a turn."""


class Program:
    """A tool's class has the facts below, and sends the tool's reports from the `on_` methods."""

    name: str
    url: str
    """The mock model's address."""
    allows_all: bool
    headless_prompt: str | None
    ready_words: str
    question_words: str
    allowing_keys = (ENTER, "1")
    """Other text is ignored at a question, so that "No" and Enter is a yes."""
    denying_keys = (ESCAPE,)
    deaf_s = 0.0
    """It ignores keys for this long after a question has opened."""
    gives_prompt_back = False
    """If a turn is interrupted before the model's first word, its prompt is in the box again."""
    retried_statuses = (429,)

    def __init__(self, arguments):
        self.arguments = arguments
        self.keyboard = Keyboard(lambda text: self._note(keys=text))
        self.box = ""
        self._queued = []
        self._is_interactive = False
        self._has_replied = False

    def option(self, *names):
        return next(reversed(self.options(*names)), None)

    def options(self, *names):
        """Return the value of each `NAME VALUE` or `NAME=VALUE` among the arguments."""
        found = []
        for word, following in zip(self.arguments, [*self.arguments[1:], ""], strict=False):
            name, equals, value = word.partition("=")
            if name in names:
                found.append(value if equals else following)
        return found

    def main(self):
        self._note(arguments=self.arguments, variables=dict(os.environ))
        self.conversation = self.first_conversation()
        if self.headless_prompt is not None:
            return self.run_headless()
        self._is_interactive = True
        self._line_mode = termios.tcgetattr(0)
        self._take_terminal()
        self.on_start()
        self.on_session("resume" if self.conversation.is_saved else "startup")
        self.show(self.ready_words)
        self.on_ready()
        while True:
            while not self._queued:
                with self._showing_box():
                    key = self.keyboard.next()
                self._edit(key)
            self._submit(self._queued.pop(0))

    def run_headless(self):
        self.conversation.add("user", type="text", text=self.headless_prompt)
        try:
            self._converse()
        except ModelError as error:
            sys.exit(error.message)

    def new_conversation(self, session=None):
        return Conversation(self.name, session or str(uuid.uuid4()))

    def resumed(self, session, complaint, code=1):
        conversation = Conversation(self.name, session)
        if not conversation.is_saved:
            self.fail(complaint, code)
        return conversation

    def fail(self, complaint, code=1):
        print(complaint, file=sys.stderr)
        sys.exit(code)

    # The terminal.

    def send(self, sequences):
        if self._is_interactive:
            self._write(sequences)

    def show(self, text, end="\n"):
        self._write((text + end).replace("\n", "\r\n") if self._is_interactive else text + end)

    def clear_screen(self):
        self.send("\x1b[H\x1b[2J")

    def _write(self, text):
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()

    def _take_terminal(self):
        tty.setraw(0, termios.TCSANOW)
        self.send("\x1b[?2004h\x1b[?1004h")

    def suspend(self):
        """Leave the terminal until SIGCONT comes, whether or not the process really stops."""
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCONT])
        self.send("\x1b[?1004l\x1b[?2004l")
        termios.tcsetattr(0, termios.TCSANOW, self._line_mode)
        self.show(f"{self.name} is suspended. Run `fg` to bring it back")
        os.kill(0, signal.SIGTSTP)
        signal.sigwait([signal.SIGCONT])
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCONT])
        self._take_terminal()
        self.clear_screen()
        self.show(self.ready_words)

    # The input box.

    def _edit(self, key):
        self.on_key(key)
        if isinstance(key, Paste):
            self._insert(key.replace("\r\n", "\n").replace("\r", "\n"))
        elif key == ENTER and not self.takes_enter_as_text():
            if self.box.strip():
                self._queued.append(self.box.strip())
            self.box = ""
        elif key in (ENTER, "\n"):
            self._insert("\n")
        elif key == CTRL_Z:
            self.suspend()
        elif key == CTRL_U:
            self.box = self.box[: self.box.rfind("\n") + 1]
        elif key == CTRL_C:
            self.box = ""
        elif key == "\x7f":
            self.box = self.box[:-1]
        elif key.isprintable():
            self._insert(key)

    def _insert(self, text):
        self.box += text

    @contextlib.contextmanager
    def _showing_box(self):
        """Draw the end of the box's text with the cursor behind it, and erase it afterwards."""
        look = LOOKS[self.name]
        lines = [line[-60:] for line in self.box.split("\n")[-3:]]
        self.send(look.first_line + f"\r\n{look.further_line}".join(lines))
        if not self.box:
            self.send(f"\x1b7{look.placeholder}\x1b8")
        yield
        self.send("\x1b[A" * (len(lines) - 1) + "\r\x1b[J")

    def takes_enter_as_text(self):
        return False

    def _submit(self, text):
        self.show(text)
        if text == "/model":
            self.show("Select a model")
            self.choose()
        elif text in ("/clear", "/new"):
            self.conversation = self.new_conversation()
            self.clear_screen()
            self.show(self.ready_words)
            self.on_session("clear")
        elif text in ("/exit", "/quit"):
            sys.exit(0)
        elif text.startswith("/"):
            self.show(f"Unknown command: {text}")
        else:
            self._turn(text)

    # A turn.

    def _turn(self, prompt):
        self.conversation.add("user", type="text", text=prompt)
        self._has_replied = False
        self.on_turn(prompt)
        try:
            self._converse()
        except Interrupted:
            self.show("Interrupted")
            if self.gives_prompt_back and not self._has_replied:
                self.conversation.messages.pop()
                self._insert(prompt)
            self.on_interrupted()
        except ModelError as error:
            self.show(error.message)
            self.on_failed(error)
        else:
            self.on_done()

    def _converse(self):
        while command := self._reply():
            allowed = self.allows_all or (self._is_interactive and self._asks(command))
            output = self._run(command) if allowed else "The user did not allow it."
            self.conversation.add("user", type="tool_result", content=output)
            if self._is_interactive and not allowed:
                raise Interrupted
        self.show("")

    def _reply(self):
        """Show the model's next reply, and return the command that it wants to run, if any."""
        while True:
            try:
                command = None
                for kind, text in self.conversation.ask(self.url, self._await_readable):
                    self._has_replied = True
                    if kind == "text":
                        self.show(text, end="")
                    else:
                        command = text
                return command
            except ModelError as error:
                if error.status not in self.retried_statuses:
                    raise
                self.on_retry(error)
                time.sleep(0.1)

    def _asks(self, command):
        self.show(f"$ {command}\n{self.question_words}\n{LOOKS[self.name].choices}")
        self.on_question(command)
        allowed = self.choose()
        self.clear_screen()
        self.on_answered(allowed)
        return allowed

    def choose(self):
        hears_from = time.monotonic() + self.deaf_s
        while True:
            key = self.keyboard.next()
            is_heard = time.monotonic() >= hears_from and not isinstance(key, Paste)
            if is_heard and key in self.allowing_keys + self.denying_keys:
                return key in self.allowing_keys

    def _run(self, command):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        shell = subprocess.Popen(
            self.shell(command),
            env=self.shell_variables(),
            start_new_session=True,
            stderr=subprocess.STDOUT,
            **streams,
        )
        output = b""
        try:
            while True:
                self._await_readable(shell.stdout)
                if not (data := os.read(shell.stdout.fileno(), 65536)):
                    break
                output += data
        except Interrupted:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
            raise
        finally:
            shell.wait()
        return output.decode(errors="replace")

    def shell(self, command):
        return ["bash", "-c", command]

    def shell_variables(self):
        return os.environ

    def _await_readable(self, source):
        """Meanwhile, Escape ends the turn, and what is typed waits for the next one."""
        while self._is_interactive and (key := self.keyboard.next(source)) is not None:
            if key == ESCAPE:
                raise Interrupted
            self._edit(key)

    def _note(self, **entry):
        name = os.environ.get("COTAL_NAME", "")
        with (Path.home() / f".stand-in-{name}.jsonl").open("a") as transcript:
            transcript.write(json.dumps(entry) + "\n")

    # The moments at which a tool may report. Every tool has the others.

    def on_key(self, key):
        pass

    def on_retry(self, error):
        pass


def status(end="\x1b\\", **fields):
    """Return a report in the Program Status Protocol. `msg` is plain text."""
    if "msg" in fields:
        fields["msg"] = encoded(fields["msg"])
    return f"\x1b]7501;{':'.join(f'{key}={value}' for key, value in fields.items())}{end}"


def title(text):
    return f"\x1b]0;{text}\x07"


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def read_json(path):
    return json.loads(Path(path).read_text()) if os.path.exists(path) else {}
