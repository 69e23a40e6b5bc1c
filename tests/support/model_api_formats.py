"""The steps of a scripted model, and their encoding in each vendor's API."""

import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

UNCACHED_INPUT_TOKENS, CACHED_INPUT_TOKENS, OUTPUT_TOKENS = 600, 400, 50
INPUT_TOKENS = UNCACHED_INPUT_TOKENS + CACHED_INPUT_TOKENS
TOKENS_PER_CALL = INPUT_TOKENS + OUTPUT_TOKENS


@dataclass(frozen=True)
class ShellStep:
    command: str
    escalate: bool = False  # Claude Code and Codex request approval only for a command that leaves their sandbox


@dataclass(frozen=True)
class WriteStep:
    """Write a file with the agent's own tool. Some agents overwrite a file only after a `ReadStep` for it."""

    path: Path | str
    text: str  # must end with a newline


@dataclass(frozen=True)
class ReadStep:
    path: Path | str


@dataclass(frozen=True)
class ToolStep:
    """Call one of the agent's tools by name."""

    name: str
    arguments: dict


@dataclass(frozen=True)
class TextStep:
    """Respond with text, which ends the turn."""

    text: str


@dataclass(frozen=True)
class HttpErrorStep:
    """Respond with an HTTP error, on every retry too."""

    status: int
    headers: dict | None = None
    body: dict | None = None

    def build_body(self):
        if self.body:
            return self.body
        error_type, message = {
            401: ("authentication_error", "invalid API key"),
            404: ("not_found_error", "model not found"),
            429: ("rate_limit_error", "too many requests"),
        }.get(self.status, ("api_error", "scripted failure"))
        return {"type": "error", "error": {"type": error_type, "message": message, "code": self.status}}


def make_usage_limit_step(resets_at):
    """A subscription's usage limit, with the headers of both Anthropic and OpenAI."""
    headers = {
        "anthropic-ratelimit-unified-status": "rejected",
        "anthropic-ratelimit-unified-reset": str(resets_at),
        "anthropic-ratelimit-unified-representative-claim": "five_hour",
        "x-codex-primary-used-percent": "100",
        "x-codex-primary-window-minutes": "300",
        "x-codex-primary-reset-at": str(resets_at),
        "retry-after": "3600",
    }
    error = {"type": "usage_limit_reached", "message": "The usage limit has been reached", "resets_at": resets_at}
    return HttpErrorStep(429, headers, {"type": "error", "error": error})


def generate_id(prefix):
    return f"{prefix}_{uuid4().hex}"


def extract_texts(content):
    return [content] if isinstance(content, str) else [part["text"] for part in content if "text" in part]


def encode_event_stream(*events):
    lines = []
    for event in events:
        if isinstance(event, dict) and "type" in event:
            lines.append(f"event: {event['type']}\n")
        lines.append(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n")
    return "text/event-stream", "".join(lines)


def encode_json_response(body):
    return "application/json", json.dumps(body)


class ModelApiFormat:
    """One request in a vendor's format.

    Subclasses define `iter_history`, which yields ("user" | "result", text), and `build_response`, which returns the
    content type and the body.
    """

    def __init__(self, path, request):
        self.path = path
        self.request = request
        self.model = request.get("model")
        self.is_auxiliary = not request.get("tools")

    def build_tool_call(self, step):
        match step:
            case ShellStep(command):
                return self.shell_tool, {"command": command, "description": "Scripted"}
            case WriteStep(path, text):
                return self.write_tool, {self.path_key: str(path), "content": text}
            case ReadStep(path):
                return self.read_tool, {self.path_key: str(path)}
            case ToolStep(name, arguments):
                return name, arguments


class AnthropicFormat(ModelApiFormat):
    api = "anthropic"
    shell_tool, write_tool, read_tool, path_key = "Bash", "Write", "Read", "file_path"

    def build_tool_call(self, step):
        name, arguments = super().build_tool_call(step)
        is_escalated = isinstance(step, ShellStep) and step.escalate
        return name, arguments | ({"dangerouslyDisableSandbox": True} if is_escalated else {})

    def iter_history(self):
        for message in self.request["messages"]:
            if message["role"] == "user":
                content = message["content"]
                for part in [{"text": content}] if isinstance(content, str) else content:
                    if part.get("type") == "tool_result":
                        yield "result", "".join(extract_texts(part["content"]))
                    elif "text" in part:
                        yield "user", part["text"]

    def build_response(self, step):
        if isinstance(step, TextStep):
            stop_reason, block = "end_turn", {"type": "text", "text": ""}
            delta = {"type": "text_delta", "text": step.text}
        else:
            name, arguments = self.build_tool_call(step)
            stop_reason = "tool_use"
            block = {"type": "tool_use", "id": generate_id("toolu"), "name": name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
        usage = {
            "input_tokens": UNCACHED_INPUT_TOKENS,
            "cache_read_input_tokens": CACHED_INPUT_TOKENS,
            "output_tokens": 1,
        }
        message = {"id": generate_id("msg"), "type": "message", "role": "assistant", "model": self.model}
        if not self.request.get("stream"):
            block |= {"text": step.text} if isinstance(step, TextStep) else {"input": arguments}
            usage["output_tokens"] = OUTPUT_TOKENS
            return encode_json_response({**message, "content": [block], "stop_reason": stop_reason, "usage": usage})
        return encode_event_stream(
            {"type": "message_start", "message": {**message, "content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": {"output_tokens": OUTPUT_TOKENS}},
            {"type": "message_stop"},
        )


class ResponsesFormat(ModelApiFormat):
    api = "responses"

    def __init__(self, path, request):
        super().__init__(path, request)
        # Most of Codex's own models call tools from JavaScript.
        self.is_code_mode = any(item.get("type") == "additional_tools" for item in request["input"])
        self.is_auxiliary = self.is_auxiliary and not self.is_code_mode

    def iter_history(self):
        for item in self.request["input"]:
            if item.get("role") == "user":
                yield from (("user", text) for text in extract_texts(item["content"]))
            elif item.get("type") in ("function_call_output", "custom_tool_call_output"):
                yield "result", "".join(extract_texts(item["output"]))

    def build_output_item(self, step):
        name = "exec_command"
        match step:
            case ToolStep():
                name, arguments = step.name, step.arguments
            case TextStep(text):
                content = [{"type": "output_text", "text": text, "annotations": []}]
                return {"type": "message", "role": "assistant", "content": content}
            case ShellStep(command, escalate=True):
                arguments = {"cmd": command, "sandbox_permissions": "require_escalated", "justification": "Scripted"}
            case ShellStep(command):
                arguments = {"cmd": command}
            case ReadStep(path):
                arguments = {"cmd": shlex.join(["cat", str(path)])}
            case WriteStep(path, text):
                added_lines = "".join(f"+{line}\n" for line in text.splitlines())
                patch = f"*** Begin Patch\n*** Add File: {path}\n{added_lines}*** End Patch"
                arguments = {"cmd": f"apply_patch <<'PATCH'\n{patch}\nPATCH"}
        arguments_json = json.dumps(arguments)
        call = {"call_id": generate_id("call")}
        if self.is_code_mode:
            code = f"text((await tools.{name}({arguments_json})).output)"
            return {**call, "type": "custom_tool_call", "namespace": "functions", "name": "exec", "input": code}
        return {**call, "type": "function_call", "name": name, "arguments": arguments_json}

    def build_response(self, step):
        response = {"id": generate_id("resp")}
        usage = {
            "input_tokens": INPUT_TOKENS,
            "input_tokens_details": {"cached_tokens": CACHED_INPUT_TOKENS},
            "output_tokens": OUTPUT_TOKENS,
            "total_tokens": TOKENS_PER_CALL,
        }
        item = {"id": generate_id("item"), **self.build_output_item(step)}
        if not self.request.get("stream"):
            response |= {"created_at": 0, "model": self.model, "output": [item], "usage": usage}
            return encode_json_response(response)
        return encode_event_stream(
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {**response, "usage": usage}},
        )


class ChatCompletionsFormat(ModelApiFormat):
    api = "chat"
    shell_tool, write_tool, read_tool, path_key = "bash", "write", "read", "filePath"

    def iter_history(self):
        for message in self.request["messages"]:
            if message["role"] == "user":
                yield from (("user", text) for text in extract_texts(message["content"]))
            elif message["role"] == "tool":
                yield "result", "".join(extract_texts(message["content"]))

    def build_response(self, step):
        if isinstance(step, TextStep):
            finish_reason, delta = "stop", {"content": step.text}
        else:
            name, arguments = self.build_tool_call(step)
            function = {"name": name, "arguments": json.dumps(arguments)}
            call = {"index": 0, "id": generate_id("call"), "type": "function", "function": function}
            finish_reason, delta = "tool_calls", {"tool_calls": [call]}
        chunk = {"id": generate_id("chat"), "object": "chat.completion.chunk", "created": 0, "model": self.model}
        usage = {
            "prompt_tokens": INPUT_TOKENS,
            "prompt_tokens_details": {"cached_tokens": CACHED_INPUT_TOKENS},
            "completion_tokens": OUTPUT_TOKENS,
            "total_tokens": TOKENS_PER_CALL,
        }
        if not self.request.get("stream"):
            choice = {"index": 0, "message": {"role": "assistant", **delta}, "finish_reason": finish_reason}
            return encode_json_response({**chunk, "object": "chat.completion", "choices": [choice], "usage": usage})
        return encode_event_stream(
            {**chunk, "choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]},
            {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}], "usage": usage},
            "[DONE]",
        )


class GeminiFormat(ModelApiFormat):
    api = "gemini"
    shell_tool, write_tool, read_tool, path_key = "run_shell_command", "write_file", "read_file", "file_path"

    def __init__(self, path, request):
        super().__init__(path, request)
        self.model = path.rpartition("/")[2].partition(":")[0]

    def iter_history(self):
        for message in self.request["contents"]:
            for part in message["parts"]:
                if "functionResponse" in part:
                    yield "result", "".join(map(str, part["functionResponse"]["response"].values()))
                elif message["role"] == "user" and "text" in part:
                    yield "user", part["text"]

    def build_response(self, step):
        if isinstance(step, TextStep):
            part = {"text": step.text}
        else:
            name, arguments = self.build_tool_call(step)
            part = {"functionCall": {"id": generate_id("call"), "name": name, "args": arguments}}
        body = {
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": {
                "promptTokenCount": INPUT_TOKENS,
                "cachedContentTokenCount": CACHED_INPUT_TOKENS,
                "candidatesTokenCount": OUTPUT_TOKENS,
                "totalTokenCount": TOKENS_PER_CALL,
            },
        }
        return encode_event_stream(body) if "alt=sse" in self.path else encode_json_response(body)


FORMATS_BY_ENDPOINT = {
    "/messages": AnthropicFormat,
    "/responses": ResponsesFormat,
    "/chat/completions": ChatCompletionsFormat,
    ":streamGenerateContent": GeminiFormat,
    ":generateContent": GeminiFormat,
}


def parse_model_request(path, request):
    """Return `request` in the format of the endpoint at `path`, or None for an unknown endpoint."""
    for suffix, format_class in FORMATS_BY_ENDPOINT.items():
        if path.partition("?")[0].endswith(suffix):
            return format_class(path, request)
    return None
