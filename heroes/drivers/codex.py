"""The driver for Codex, which uses its app server's JSON-RPC protocol."""

import json
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import replace
from itertools import count
from pathlib import Path

from bus.prices import compute_cost
from heroes.auto_approval import list_protected_paths
from heroes.drivers.activity_reporter import ErrorCode
from heroes.drivers.agent_process import AgentProcess, JsonMessage
from heroes.drivers.base import AgentAction, DriverConfig, DriverListener
from heroes.drivers.persistent import PersistentDriver

_METHOD_NOT_FOUND = -32601
_FORWARDED_PREFIXES = ("QUEST_", "CRYSTL_")


def _parse_item_action(item: JsonMessage) -> AgentAction | None:
    match item:
        case {"type": "commandExecution", "command": command}:
            return AgentAction("shell", "shell", command)
        case {"type": "fileChange", "changes": changes}:
            paths: list[str] = []
            detail = ""
            for change in changes:
                change_paths = [path for path in (change["path"], change["kind"].get("move_path")) if path]
                paths += change_paths
                detail += f"{change['kind']['type']} {' → '.join(change_paths)}\n{change['diff']}"
            return AgentAction("edit", "apply_patch", detail, tuple(paths))
        case {"type": "mcpToolCall", "server": server, "tool": tool}:
            return AgentAction("other", f"{server}.{tool}", json.dumps(item.get("arguments"), ensure_ascii=False))
        case {"type": "webSearch"}:
            return AgentAction("web", "web_search", item.get("query", ""))
    return None


def _parse_error(error: JsonMessage) -> tuple[str, ErrorCode]:
    """Return the message of `error`, and its name or HTTP status if it has one."""
    message = " ".join(filter(None, (error["message"], error.get("additionalDetails"))))
    match error.get("codexErrorInfo"):
        case str(name):
            return message, name
        case dict(variant):
            return message, next((fields.get("httpStatusCode") for fields in variant.values()), None)
    return message, None


def _find_reset_time(limits: JsonMessage) -> float | None:
    """Return when the last of the exhausted usage windows resets."""
    windows = filter(None, (limits.get("primary"), limits.get("secondary")))
    return max((window.get("resetsAt") or 0 for window in windows if window["usedPercent"] >= 100), default=0) or None


def _create_protecting_roots(config: DriverConfig) -> Iterator[Path]:
    """Yield writable roots that make the protected paths read-only, as Codex does the target of a root's `.git` file.

    A permission profile could list the paths, but `codex resume` refuses a thread whose profile it does not know.
    """
    for path in list_protected_paths(config):
        root = config.toolkit_directory.parent / f"protects{path.name}"
        root.mkdir(exist_ok=True)
        (root / ".git").write_bytes(b"gitdir: " + bytes(path))
        if not path.exists():
            path.mkdir(exist_ok=True)
        yield root


def _inherit_trust(config: DriverConfig, projects: JsonMessage) -> JsonMessage:
    """Codex ignores the project's settings in an untrusted directory, and cannot tell whose worktree this is."""
    trust = projects.get(config.env.get("QUEST_CHECKOUT", ""))
    root = next((path for path in (config.workspace, *config.workspace.parents) if (path / ".git").exists()), None)
    return {"projects": {str(root): trust} | projects} if trust and root else {}


class CodexDriver(PersistentDriver):
    def __init__(self, config: DriverConfig, listener: DriverListener) -> None:
        super().__init__(config, listener)
        self._request_ids = count(1)
        self._reply_futures: dict[int, Future[JsonMessage]] = {}
        self._turn_future: Future[JsonMessage] = Future()
        # Actions in progress, by item id, since the approval request for an edit does not repeat the diff.
        self._actions: dict[str, AgentAction] = {}
        self._turn_ids: set[str] = set()  # started by this driver
        self._usage_by_thread: dict[str, JsonMessage] = {}  # subagents have their own threads
        self._model = ""
        self._limit_resets_at: float | None = None

    def _spawn_process(self, session_id: str | None) -> AgentProcess:
        return AgentProcess(self._config, ["app-server"], self._handle_message, self._reporter.log_notice)

    def _open_session(self, process: AgentProcess, session_id: str | None) -> None:
        self._call_method(process, "initialize", {"clientInfo": {"name": "quest", "version": "1"}})
        process.send_message({"method": "initialized"})
        user_config = self._call_method(process, "config/read", {"cwd": str(self._config.workspace)})["config"]
        options = self._build_thread_options(user_config)
        if session_id:
            resume_options = {"threadId": session_id, "cwd": str(self._config.workspace), "excludeTurns": True}
            result = self._call_method(process, "thread/resume", options | resume_options)
        else:
            # The thread inherits the cwd. With an explicit one, Codex would mark it as trusted in the user's config.
            result = self._call_method(process, "thread/start", options)
        self._model = result["model"]
        self._save_session(result["thread"]["id"])

    def _build_thread_options(self, user_config: JsonMessage) -> JsonMessage:
        """Use Codex's standard sandbox, extended only as far as the verbs need."""
        config = self._config
        if config.is_sandboxed:
            return {"model": config.agent.model}
        roots = (user_config.get("sandbox_workspace_write") or {}).get("writable_roots", [])
        own_roots = (*config.writable_directories, *_create_protecting_roots(config))
        variable_names = [
            name for name in config.env if name in ("PATH", "VIRTUAL_ENV") or name.startswith(_FORWARDED_PREFIXES)
        ]
        return {
            "model": config.agent.model,
            "sandbox": "workspace-write",
            "approvalPolicy": "on-request",
            "approvalsReviewer": "user",
            "config": {
                "sandbox_workspace_write.writable_roots": [*roots, *map(str, own_roots)],
                "allow_login_shell": False,  # a login shell resets PATH
                **{f"shell_environment_policy.set.{name}": config.env[name] for name in variable_names},
                **_inherit_trust(config, user_config.get("projects") or {}),
            },
        }

    def _run_prompt(self, process: AgentProcess, prompt: str) -> None:
        turn_future = self._turn_future = Future()
        self._limit_resets_at = None
        params = {"threadId": self._session_id, "input": [{"type": "text", "text": prompt}]}
        self._call_method(process, "turn/start", params)
        turn = process.wait_for_result(turn_future)
        if turn["status"] != "completed":
            error = turn["error"] or {"message": f"the turn was {turn['status']}"}
            raise self._reporter.report_error(*_parse_error(error), self._limit_resets_at)

    def _call_method(self, process: AgentProcess, method: str, params: JsonMessage) -> JsonMessage:
        request_id = next(self._request_ids)
        reply_future = self._reply_futures[request_id] = Future()
        process.send_message({"id": request_id, "method": method, "params": params})
        reply = process.wait_for_result(reply_future)
        if "error" in reply:
            raise self._reporter.report_error(reply["error"]["message"])
        result: JsonMessage = reply["result"]
        return result

    def _handle_message(self, message: JsonMessage) -> None:
        match message:
            case {"id": request_id, "method": method, "params": params} if self._process:
                self._process.send_reply_in_background(lambda: {"id": request_id, **self._build_reply(method, params)})
            case {"method": method, "params": params}:
                self._handle_notification(method, params)
            case {"id": request_id} if request_id in self._reply_futures:
                self._reply_futures.pop(request_id).set_result(message)

    def _handle_notification(self, method: str, params: JsonMessage) -> None:
        match method, params:
            case "item/started", {"item": {"type": "reasoning"}}:
                self._reporter.report_activity("thinking")
            case "item/started", {"item": item} if action := _parse_item_action(item):
                self._actions[item["id"]] = action
                self._reporter.log_tool_call(action)
            case "item/completed", {"item": {"type": "agentMessage", "text": text}}:
                self._reporter.log_agent_text(text)
            case "item/completed", {"item": {"type": "contextCompaction"}, "threadId": self._session_id}:
                self._steer_turn(params["turnId"], self._listener.build_restatement())
            case "item/completed", {"item": item}:
                self._actions.pop(item["id"], None)
                self._reporter.log_tool_output(item.get("aggregatedOutput") or "")
            case "thread/tokenUsage/updated", {"threadId": thread_id, "turnId": turn_id, "tokenUsage": usage}:
                # A resumed thread first repeats its old usage, and any thread may repeat its latest.
                if turn_id in self._turn_ids and usage["total"] != self._usage_by_thread.get(thread_id):
                    self._record_call_usage(usage["last"])
                self._usage_by_thread[thread_id] = usage["total"]
            case "account/rateLimits/updated", {"rateLimits": limits}:
                self._limit_resets_at = _find_reset_time(limits)
            case "error", {"error": error, "willRetry": True}:
                self._reporter.report_error(*_parse_error(error))
            case "warning", {"message": text}:
                self._reporter.log_notice(text)
            case "turn/started", {"turn": turn}:
                self._turn_ids.add(turn["id"])
            case "turn/completed", {"threadId": self._session_id, "turn": turn} if not self._turn_future.done():
                self._turn_future.set_result(turn)

    def _record_call_usage(self, usage: JsonMessage) -> None:
        cost = compute_cost(self._model, usage["inputTokens"], usage["cachedInputTokens"], usage["outputTokens"])
        self._listener.record_usage(usage["inputTokens"] + usage["outputTokens"], cost)

    def _steer_turn(self, turn_id: str, text: str) -> None:
        """The reply is ignored: it is an error only if the turn has just ended."""
        params = {"threadId": self._session_id, "expectedTurnId": turn_id, "input": [{"type": "text", "text": text}]}
        request = {"id": next(self._request_ids), "method": "turn/steer", "params": params}
        if self._process:
            self._process.send_reply_in_background(lambda: request)

    def _build_reply(self, method: str, params: JsonMessage) -> JsonMessage:
        def build_action(tool: str, *keys: str) -> AgentAction:
            fields = {key: params[key] for key in keys if params.get(key)}
            return AgentAction("other", tool, json.dumps(fields, ensure_ascii=False))

        def is_allowed(action: AgentAction) -> bool:
            return self._reporter.authorize_action(action).allowed

        def build_decision(action: AgentAction) -> JsonMessage:
            return {"result": {"decision": "accept" if is_allowed(action) else "decline"}}

        match method, params:
            case "item/commandExecution/requestApproval", _:
                if params.get("kind", "command") == "command" and not params.get("networkApprovalContext"):
                    action = AgentAction("shell", "shell", params["command"], directory=params.get("cwd"))
                    return build_decision(replace(action, leaves_sandbox=True, reason=params.get("reason") or ""))
                return build_decision(
                    build_action("shell", "kind", "command", "cwd", "networkApprovalContext", "reason")
                )
            case "item/fileChange/requestApproval", {"itemId": item_id}:
                return build_decision(self._actions.get(item_id) or build_action("apply_patch", "itemId", "reason"))
            case "item/permissions/requestApproval", {"permissions": permissions}:
                is_granted = is_allowed(build_action("request_permissions", "permissions", "reason"))
                return {"result": {"permissions": permissions if is_granted else {}, "scope": "turn"}}
            case "mcpServer/elicitation/request", {"serverName": server}:
                has_fields = params.get("requestedSchema", {}).get("properties")  # an approval cannot fill in a form
                if not has_fields and is_allowed(build_action(server, "message", "url", "_meta")):
                    return {"result": {"action": "accept", "content": {}}}
                return {"result": {"action": "decline", "content": None}}
        return {"error": {"code": _METHOD_NOT_FOUND, "message": f"quest does not support {method} requests."}}
