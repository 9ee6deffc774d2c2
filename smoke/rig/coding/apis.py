"""The three APIs that the mock model speaks, as far as the coding tools use them.

Each class reads a request into a list of `Turn` and `Result`, and writes a reply as events.
A reply is any number of `Say`, and then any number of `Run`, `Call` or `McpCall`.
"""

import json
import uuid
from dataclasses import dataclass

from smoke.rig.coding.steering import Call, McpCall, Run, Say


@dataclass(frozen=True)
class Turn:
    """A text that the tool sent in the user's name."""

    text: str


@dataclass(frozen=True)
class Result:
    """What the tool says that a call returned."""

    text: str


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _text(content):
    return "\n".join(block.get("text", "") for block in _blocks(content))


class AnthropicMessages:
    """Claude Code and opencode speak this."""

    def __init__(self, body):
        self.body = body
        self.functions = [function["name"] for function in body.get("tools", [])]

    def history(self):
        for message in self.body["messages"]:
            for block in _blocks(message["content"]) if message["role"] == "user" else []:
                if block["type"] == "text":
                    yield Turn(block["text"])
                elif block["type"] == "tool_result":
                    yield Result(_text(block.get("content")))

    def whole(self, text):
        return self._message([{"type": "text", "text": text}], "end_turn")

    def events(self, steps):
        yield {"type": "message_start", "message": self._message([], None)}
        index, saying, reason = 0, False, "end_turn"
        for step in steps:
            if isinstance(step, Say):
                if not saying:
                    saying = True
                    yield self._start(index, type="text", text="")
                yield self._delta(index, type="text_delta", text=step.text)
                continue
            if saying or reason == "tool_use":
                yield {"type": "content_block_stop", "index": index}
                index += 1
            call, reason = self._call(step), "tool_use"
            yield self._start(index, type="tool_use", id=_new_id("toolu"), name=call.name, input={})
            arguments = json.dumps(call.arguments)
            yield self._delta(index, type="input_json_delta", partial_json=arguments)
        yield {"type": "content_block_stop", "index": index}
        usage = {"output_tokens": 10}
        yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
        yield {"type": "message_stop"}

    def _call(self, step):
        if isinstance(step, McpCall):
            is_opencode = "read" in self.functions
            form = "{}_{}" if is_opencode else "mcp__{}__{}"
            return Call(form.format(step.server, step.name), step.arguments)
        if not isinstance(step, Run):
            return step
        shell = "Bash" if "Bash" in self.functions else "bash"
        return Call(shell, {"command": step.command, "description": "Do the next step"})

    def _message(self, content, reason):
        return {
            "id": _new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": self.body.get("model"),
            "content": content,
            "stop_reason": reason,
            "usage": {"input_tokens": 100, "output_tokens": 1},
        }

    @staticmethod
    def _start(index, **block):
        return {"type": "content_block_start", "index": index, "content_block": block}

    @staticmethod
    def _delta(index, **delta):
        return {"type": "content_block_delta", "index": index, "delta": delta}


class OpenAIResponses:
    """Codex speaks this."""

    def __init__(self, body):
        self.body = body
        self.functions = [function.get("name") for function in body.get("tools") or []]

    def history(self):
        for item in self.body["input"]:
            if item.get("role") == "user":
                yield from (Turn(block.get("text", "")) for block in _blocks(item["content"]))
            elif item.get("type") == "function_call_output":
                yield Result(_text(item["output"]))

    def events(self, steps):
        response = {"id": _new_id("resp")}
        yield {"type": "response.created", "response": response}
        message = {"type": "message", "id": _new_id("msg"), "role": "assistant", "content": []}
        said, calls = [], []
        for step in steps:
            if not isinstance(step, Say):
                calls.append(self._call(step))
                continue
            if not said:
                yield {"type": "response.output_item.added", "item": message}
            said.append(step.text)
            yield {"type": "response.output_text.delta", "delta": step.text}
        content = [{"type": "output_text", "text": "".join(said)}]
        for item in [message | {"content": content}, *calls] if said else calls:
            yield {"type": "response.output_item.done", "item": item}
        usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
        yield {"type": "response.completed", "response": response | {"usage": usage}}

    @staticmethod
    def _call(step):
        if isinstance(step, Run):
            leave = {"sandbox_permissions": "require_escalated", "justification": "May I run it?"}
            step = Call("exec_command", {"cmd": step.command} | (leave if step.escalated else {}))
        return {
            "type": "function_call",
            "call_id": _new_id("call"),
            "name": step.name,
            "arguments": json.dumps(step.arguments),
            **({"namespace": f"mcp__{step.server}"} if isinstance(step, McpCall) else {}),
        }


class GeminiContent:
    """Gemini CLI speaks this."""

    def __init__(self, body):
        self.body = body
        groups = [group.get("functionDeclarations", []) for group in body.get("tools", [])]
        self.functions = [function["name"] for group in groups for function in group]

    def history(self):
        for content in self.body["contents"]:
            for part in content["parts"] if content.get("role") == "user" else []:
                if "functionResponse" in part:
                    yield Result("\n".join(map(str, part["functionResponse"]["response"].values())))
                elif "text" in part:
                    yield Turn(part["text"])

    def whole(self, text):
        # The tool asks in this way who should speak next.
        verdict = {"next_speaker": "user", "reasoning": text}
        return self._candidate({"text": json.dumps(verdict)}, finishReason="STOP")

    def events(self, steps):
        for step in steps:
            if isinstance(step, Run):
                step = Call("run_shell_command", {"command": step.command})
            if isinstance(step, McpCall):
                step = Call(f"mcp_{step.server}_{step.name}", step.arguments)
            if isinstance(step, Say):
                yield self._candidate({"text": step.text})
            else:
                yield self._candidate({"functionCall": {"name": step.name, "args": step.arguments}})
        yield self._candidate({"text": ""}, finishReason="STOP")

    @staticmethod
    def _candidate(part, **more):
        return {
            "candidates": [{"content": {"role": "model", "parts": [part]}, **more}],
            "usageMetadata": {"promptTokenCount": 100, "totalTokenCount": 110},
        }
