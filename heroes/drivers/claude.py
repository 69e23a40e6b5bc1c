"""The driver for Claude Code: a long-lived process in print mode, which uses the stream-json protocol."""

import json
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from uuid import uuid4

from bus.prices import compute_cost
from heroes.drivers.agent_process import AgentProcess, JsonMessage
from heroes.drivers.base import AgentAction, DriverConfig, DriverListener, PermissionDecision, format_unified_diff
from heroes.drivers.claude_sandbox import build_sandbox_settings, is_ordinary_command
from heroes.drivers.persistent import PersistentDriver

_BASE_ARGUMENTS = (
    "--print",
    "--verbose",
    "--input-format=stream-json",
    "--output-format=stream-json",
    "--include-partial-messages",  # only these events have a model call's final output token count
    "--replay-user-messages",
    "--permission-mode=default",
    "--permission-prompt-tool=stdio",
    # There is no interactive user, an idle hero must not start a turn itself, and quest chooses the workspace.
    "--disallowedTools=AskUserQuestion,CronCreate,ScheduleWakeup,EnterWorktree,ExitWorktree",
)
_VARIABLES = {"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1"}  # otherwise a turn can end before its work does
_FORCED_REQUEST_TYPES = ("rule", "safetyCheck")
_CALL_TOKEN_KEYS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
_TURN_TOKEN_KEYS = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens")


def _parse_tool_use(tool: str, arguments: JsonMessage) -> AgentAction:
    arguments_json = json.dumps(arguments, ensure_ascii=False)
    match tool, arguments:
        case "Bash", {"command": str(command)}:
            leaves_sandbox, reason = bool(arguments.get("dangerouslyDisableSandbox")), arguments.get("description", "")
            return AgentAction("shell", tool, command, leaves_sandbox=leaves_sandbox, reason=str(reason))
        case "Write", {"file_path": str(path), "content": str(content)}:
            return AgentAction("edit", tool, format_unified_diff(path, "", content), (path,))
        case "Edit", {"file_path": str(path), "old_string": str(old_text), "new_string": str(new_text)}:
            scope = "Wherever it occurs:\n" if arguments.get("replace_all") else ""
            diff = format_unified_diff(path, f"{old_text}\n", f"{new_text}\n")
            return AgentAction("edit", tool, scope + diff, (path,))
        case "NotebookEdit", {"notebook_path": str(path)}:
            return AgentAction("edit", tool, arguments_json, (path,))
        case ("Read", {"file_path": str(path)}) | ("Grep", {"path": str(path)}):
            return AgentAction("read", tool, arguments_json, (path,))
        case "WebFetch" | "WebSearch", _:
            return AgentAction("web", tool, arguments_json)
    return AgentAction("other", tool, arguments_json)


class ClaudeUsageMeter:
    """Counts each model call as it streams, and then corrects the totals by the turn's result."""

    def __init__(self, listener: DriverListener) -> None:
        self._listener = listener
        self._usage_by_call: dict[str, dict[str, int]] = {}
        self._models_by_call: dict[str, str] = {}
        self._estimated_cost = 0.0  # of this turn, so that a cost cap need not wait for its end

    def record_call_usage(self, call_id: str, usage: JsonMessage, model: str = "") -> None:
        """A call's usage is sent several times, and a later message may have older counts."""
        previous = self._usage_by_call.get(call_id, {})
        current = {key: max(previous.get(key, 0), usage.get(key) or 0) for key in _CALL_TOKEN_KEYS}
        self._usage_by_call[call_id] = current
        model = self._models_by_call.setdefault(call_id, model)
        added = [current[key] - previous.get(key, 0) for key in _CALL_TOKEN_KEYS]
        if any(added):
            cost = compute_cost(model, sum(added[:3]), added[1], added[3]) or 0.0
            self._estimated_cost += cost
            self._listener.record_usage(sum(added), cost)

    def record_turn_usage(self, result: JsonMessage) -> None:
        model_usages = result.get("model_usage_since_last_result", {}).values()
        total_tokens = sum(usage[key] for usage in model_usages for key in _TURN_TOKEN_KEYS)
        uncounted_tokens = max(0, total_tokens - sum(sum(call.values()) for call in self._usage_by_call.values()))
        cost = sum(usage["costUSD"] for usage in model_usages) - self._estimated_cost if model_usages else 0.0
        self._usage_by_call, self._models_by_call, self._estimated_cost = {}, {}, 0.0
        if uncounted_tokens or cost:
            self._listener.record_usage(uncounted_tokens, cost)


@dataclass
class ClaudeTurnState:
    id: str = field(default_factory=lambda: str(uuid4()))
    is_acknowledged: bool = False  # the agent has echoed the prompt, so the next result belongs to it
    limit_resets_at: float | None = None
    result_future: Future[JsonMessage] = field(default_factory=Future)


class ClaudeDriver(PersistentDriver):
    def __init__(self, config: DriverConfig, listener: DriverListener) -> None:
        super().__init__(config, listener)
        self._meter = ClaudeUsageMeter(listener)
        self._response_future: Future[JsonMessage] = Future()
        self._settings: JsonMessage = {}  # those in effect, if commands run in its own sandbox
        self._turn = ClaudeTurnState()
        self._call_ids: dict[str | None, str] = {}  # the streaming model call of the agent (None) and of each subagent

    def _spawn_process(self, session_id: str | None) -> AgentProcess:
        arguments = [*_BASE_ARGUMENTS, *(f"--add-dir={directory}" for directory in self._config.writable_directories)]
        if model := self._config.agent.model:
            arguments.append(f"--model={model}")
        if session_id:
            arguments.append(f"--resume={session_id}")
        if self._config.has_command_sandbox:
            arguments.append(f"--settings={json.dumps(build_sandbox_settings(self._config))}")
        self._meter = ClaudeUsageMeter(self._listener)
        config = replace(self._config, env={**self._config.env, **_VARIABLES})
        return AgentProcess(config, arguments, self._handle_message, self._reporter.log_notice)

    def _open_session(self, process: AgentProcess, session_id: str | None) -> None:
        self._send_control_request(process, "initialize")
        if self._config.has_command_sandbox:
            self._settings = self._send_control_request(process, "get_settings").get("effective", {})

    def _send_control_request(self, process: AgentProcess, subtype: str) -> JsonMessage:
        self._response_future = Future()
        process.send_message({"type": "control_request", "request_id": subtype, "request": {"subtype": subtype}})
        return process.wait_for_result(self._response_future)

    def _run_prompt(self, process: AgentProcess, prompt: str) -> None:
        turn = self._turn = ClaudeTurnState()
        process.send_message({"type": "user", "uuid": turn.id, "message": {"role": "user", "content": prompt}})
        result = process.wait_for_result(turn.result_future)
        if result["is_error"]:  # its subtype says "success" even then
            error_message = result.get("result") or " ".join(result.get("errors", ())) or result["subtype"]
            raise self._reporter.report_error(error_message, result.get("api_error_status"), turn.limit_resets_at)

    def _handle_message(self, message: JsonMessage) -> None:
        subagent_id = message.get("parent_tool_use_id")
        match message:
            case {"type": "control_response", "response": {"request_id": "initialize" | "get_settings"} as response}:
                self._response_future.set_result(response.get("response") or {})
            case {"type": "control_request", "request_id": request_id, "request": request} if self._process:
                self._process.send_reply_in_background(lambda: self._build_reply(request_id, request))
            case {"type": "system", "subtype": "init", "session_id": session_id}:
                self._save_session(session_id)
            case {"type": "system", "subtype": "api_retry", "error": error}:
                self._reporter.report_error(f"{error}; retrying", message.get("error_status"))
            case {"type": "system", "subtype": "compact_boundary"} if self._process and not subagent_id:
                content = self._listener.build_restatement()  # it reaches the next model call of this turn
                restatement = {"type": "user", "message": {"role": "user", "content": content}}
                self._process.send_reply_in_background(lambda: restatement)
            case {"type": "rate_limit_event", "rate_limit_info": limit}:
                self._turn.limit_resets_at = limit.get("resetsAt") if limit.get("status") == "rejected" else None
            case {"type": "stream_event", "event": {"type": "message_start", "message": call}}:
                self._call_ids[subagent_id] = call["id"]
                self._meter.record_call_usage(call["id"], call["usage"], call.get("model", ""))
                self._reporter.report_activity("thinking")
            case {"type": "stream_event", "event": {"type": "message_delta", "usage": usage}}:
                self._meter.record_call_usage(self._call_ids.get(subagent_id, ""), usage)
            case {"type": "assistant", "message": call} if "error" not in message:
                self._meter.record_call_usage(call["id"], call["usage"], call.get("model", ""))
                self._log_blocks(call["content"])
            case {"type": "user", "uuid": self._turn.id}:
                self._turn.is_acknowledged = True
            case {"type": "user", "message": {"content": list(blocks)}}:
                self._log_blocks([block for block in blocks if block["type"] == "tool_result"])
            case {"type": "result"}:
                self._handle_result(message)

    def _handle_result(self, result: JsonMessage) -> None:
        self._meter.record_turn_usage(result)
        turn = self._turn
        # A background command that finishes starts a separate turn, whose result must not end this one.
        ends_turn = turn.is_acknowledged or turn.id in result.get("user_message_uuids", ()) or result["is_error"]
        if ends_turn and not turn.result_future.done():
            turn.result_future.set_result(result)

    def _log_blocks(self, blocks: list[JsonMessage]) -> None:
        for block in blocks:
            match block:
                case {"type": "text", "text": text}:
                    self._reporter.log_agent_text(text)
                case {"type": "tool_use", "name": tool, "input": arguments}:
                    self._reporter.log_tool_call(_parse_tool_use(tool, arguments))
                case {"type": "tool_result", "content": str(output)}:
                    self._reporter.log_tool_output(output)
                case {"type": "tool_result", "content": list(parts)}:
                    self._reporter.log_tool_output("\n".join(part.get("text", "") for part in parts))

    def _build_reply(self, request_id: str, request: JsonMessage) -> JsonMessage:
        reply: JsonMessage = {"subtype": "error", "error": f"quest does not support {request['subtype']} requests."}
        if request["subtype"] == "can_use_tool":
            reply = {"subtype": "success", "response": self._authorize_tool(request)}
        return {"type": "control_response", "response": {"request_id": request_id, **reply}}

    def _authorize_tool(self, request: JsonMessage) -> JsonMessage:
        arguments = request["input"]
        action = _parse_tool_use(request["tool_name"], arguments)
        if request.get("decision_reason_type") in _FORCED_REQUEST_TYPES:
            action = replace(action, needs_user=True, reason=request.get("decision_reason") or action.reason)
        is_ordinary = is_ordinary_command(request, self._settings)
        decision = PermissionDecision(True) if is_ordinary else self._reporter.authorize_action(action)
        if decision.allowed:
            return {"behavior": "allow", "updatedInput": arguments}
        return {"behavior": "deny", "message": decision.reason or "Denied."}
