"""The words in a prompt that tell the mock model what to do. It does them from left to right.

    RUN{{command}}      Run a shell command, with the permissions that the tool has.
    ASK{{command}}      The same, but have Codex ask for leave to run it outside its sandbox.
                        The other tools decide for themselves: all ask about `rm` and `touch`.
    CALL{{Name {...}}}  Call any of the tool's functions, with these JSON arguments.
    MCP{{name {...} }}  Call that tool of `cotal mcp`, under the name that the coding tool gives it.
                        The JSON arguments may be left out. `other/name` is another server's tool.
                        In them, `$TASK` is the last task's id in the turn's prompt and results.
    SAY{{text}}         Say the text.
    LINES{{n}}          Say that many numbered lines.
    WIDE                Say a line of wide characters.
    HOLD, HOLD{{gate}}  Go no further until the test releases the gate.
    FAIL{{status}}      Answer with that HTTP status, such as 429 or 401, until a release.

A turn ends with the words `End of turn N.`, where N counts the user's turns in the conversation.
"""

import json
import re
from dataclasses import dataclass

WIDE_LINE = "日本語のテキスト 한국어 🚀 👩‍💻 ❤️ e\u0301 | end"

_WORD = re.compile(
    r"\b(RUN|ASK|CALL|MCP|SAY|LINES|HOLD|FAIL)\{\{(.*?)\}\}(?!\})|\b(HOLD|WIDE)\b", re.DOTALL
)


@dataclass(frozen=True)
class Say:
    text: str


@dataclass(frozen=True)
class Hold:
    gate: str


@dataclass(frozen=True)
class Fail:
    status: int


@dataclass(frozen=True)
class Run:
    command: str
    escalated: bool


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict


@dataclass(frozen=True)
class McpCall:
    server: str
    name: str
    arguments: dict

    def given(self, text):
        """Return the call with `$TASK` replaced by the last task that the text is about."""
        ids = re.findall(r'"id": "(task-\w+)"', text) or re.findall(r"task-\w{12}", text)
        filled = json.dumps(self.arguments).replace("$TASK", ids[-1] if ids else "$TASK")
        return McpCall(self.server, self.name, json.loads(filled))


def replies(prompt, turn):
    """Return the steps of each reply in the turn. Every reply but the last ends with a call."""
    found = [[]]
    for word, argument, bare in _WORD.findall(prompt):
        found[-1] += _steps(word or bare, argument)
        if word in ("RUN", "ASK", "CALL", "MCP"):
            found.append([])
    found[-1].append(Say(f"End of turn {turn}."))
    return found


def _steps(word, argument):
    match word:
        case "RUN" | "ASK":
            return [Run(argument, escalated=word == "ASK")]
        case "CALL":
            name, arguments = argument.split(maxsplit=1)
            return [Call(name, json.loads(arguments))]
        case "MCP":
            tool, *arguments = argument.split(maxsplit=1)
            server, _, name = tool.rpartition("/")
            return [McpCall(server or "cotal", name, json.loads("".join(arguments) or "{}"))]
        case "SAY":
            return [Say(f"{argument}\n\n")]
        case "LINES":
            lines = [Say(f"- line {n} of the long answer\n") for n in range(1, int(argument) + 1)]
            return [*lines, Say("\n")]
        case "WIDE":
            return [Say(f"{WIDE_LINE}\n\n")]
        case "HOLD":
            return [Hold(argument)]
        case "FAIL":
            return [Fail(int(argument))]
