"""The client side of ACP: handlers for the notifications and requests that an agent sends during a turn."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from typing import Any

import acp
from acp import schema

from heroes.drivers.acp.dialects.standard import AcpDialect
from heroes.drivers.acp.tool_calls import parse_tool_call
from heroes.drivers.activity_reporter import ActivityReporter
from heroes.drivers.agent_process import run_in_daemon_thread

_ARGUMENTS_TIMEOUT_SECONDS = 10


class AcpClient:
    def __init__(self, dialect: AcpDialect, reporter: ActivityReporter) -> None:
        self.is_reporting_updates = False  # loading a session replays its history
        self.denial_reason: str | None = None  # set if the agent's latest action was denied
        self._dialect, self._reporter = dialect, reporter
        self._text_chunks: list[str] = []
        self._calls: dict[str, schema.ToolCallUpdate] = {}
        self._logged_call_ids: set[str] = set()
        self._call_updated = asyncio.Event()

    def flush_text(self) -> None:
        self._reporter.log_agent_text("".join(self._text_chunks))
        self._text_chunks.clear()

    async def session_update(self, session_id: str, update: object, **_: Any) -> None:
        if not self.is_reporting_updates:
            return
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                if not self._text_chunks:
                    self._reporter.report_activity("writing")
                self._text_chunks.append(text)
                self.denial_reason = None
            case schema.AgentThoughtChunk():
                self._reporter.report_activity("thinking")
            case schema.ToolCallStart():
                self.denial_reason = None
                self._dialect.on_tool_call_started()
                self._track_tool_call(update)
            case schema.ToolCallProgress():
                self._track_tool_call(update)
            case schema.UsageUpdate(used=used, cost=cost):
                self._dialect.on_usage_updated(used, cost.amount if cost and cost.currency == "USD" else None)

    def _merge_update(self, update: schema.ToolCallStart | schema.ToolCallUpdate) -> schema.ToolCallUpdate:
        """An update has only the fields of the tool call that changed."""
        call = self._calls.get(update.tool_call_id) or schema.ToolCallUpdate(tool_call_id=update.tool_call_id)
        fields = {name: value for name, value in update if value is not None}
        if isinstance(call.raw_input, dict) and isinstance(update.raw_input, dict):
            fields["raw_input"] = call.raw_input | update.raw_input
        return call.model_copy(update=fields)

    def _track_tool_call(self, update: schema.ToolCallStart | schema.ToolCallUpdate) -> None:
        self.flush_text()
        call = self._calls[update.tool_call_id] = self._merge_update(update)
        self._call_updated.set()
        if call.status != "pending":  # until then its arguments may be unknown
            self._log_call_once(call)
        if call.status in ("completed", "failed"):
            for part in update.content or ():
                match part:
                    case schema.ContentToolCallContent(content=schema.TextContentBlock(text=text)):
                        self._reporter.log_tool_output(text)
            del self._calls[call.tool_call_id]
            self._logged_call_ids.remove(call.tool_call_id)

    def _log_call_once(self, call: schema.ToolCallUpdate) -> None:
        if call.tool_call_id not in self._logged_call_ids:
            self._logged_call_ids.add(call.tool_call_id)
            self._reporter.log_tool_call(parse_tool_call(call, self._dialect))

    async def _wait_for_arguments(self, call_id: str) -> bool:
        """Return whether the update with the call's arguments has arrived. A request can precede it."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_ARGUMENTS_TIMEOUT_SECONDS):
                while call_id not in self._calls or self._calls[call_id].status == "pending":
                    self._call_updated.clear()
                    await self._call_updated.wait()
                return True
        return False

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        is_incomplete = self._dialect.sends_arguments_separately and tool_call.kind in ("execute", "read", "search")
        is_incomplete = is_incomplete and not await self._wait_for_arguments(tool_call.tool_call_id)
        call = self._merge_update(tool_call)
        self._log_call_once(call)
        action = parse_tool_call(call, self._dialect)
        if is_incomplete and action.kind == "shell":
            action = replace(action, directory="(not reported by the agent)")
        decision = await asyncio.wrap_future(run_in_daemon_thread(lambda: self._reporter.authorize_action(action)))
        if not decision.allowed:
            self.denial_reason = decision.reason
        # Never "always": the agent would stop asking, and might save that in its settings.
        option_kind = "allow_once" if decision.allowed else "reject_once"
        for option in options:
            if option.kind == option_kind:
                outcome = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
                return schema.RequestPermissionResponse(outcome=outcome)
        return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))

    async def write_text_file(self, session_id: str, path: str, content: str, **_: Any) -> None:
        if not self._dialect.sends_write_notifications:
            raise acp.RequestError.method_not_found("fs/write_text_file")
