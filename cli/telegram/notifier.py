"""Notifies the chat when a run ends or parks, and when an approval is requested or decided."""

import math
import time
from contextlib import suppress

from msgspec.structs import replace

from bus import events as e
from bus.errors import UsageError
from bus.messages import WaitForChange
from bus.status import ApprovalStatus
from bus.telegram_messages import NOTIFIER_DOCUMENT, NotifierState, SaveNotifierState
from bus.text import escape_controls, to_single_line
from cli.progress.summary import format_run_summary
from cli.project_client import ProjectClient
from cli.telegram.chat import ChatNotification, TelegramChat
from coordinator.queries.run_view import RunView

APPROVE, DENY = "approve", "deny"

_READ_INTERVAL_SECONDS = 0.2
_MAX_BACKLOG_SECONDS = 7 * 86_400  # older events are not reported


class TelegramNotifier:
    def __init__(self, client: ProjectClient, chat: TelegramChat, started_at: float) -> None:
        self._client, self._chat = client, chat
        self._saved_state = client.reader.read_document(NOTIFIER_DOCUMENT, NotifierState)
        state, cutoff = self._saved_state or NotifierState(started_at, started_at), time.time() - _MAX_BACKLOG_SECONDS
        self._state = NotifierState(max(state.since, cutoff), max(state.newest_run_created, cutoff), state.runs)
        self._views: dict[str, RunView] = {}

    def serve_forever(self) -> None:
        revision = -1
        while True:
            revision = self._client.send_request(WaitForChange(None, revision)).revision
            self._update_tracked_runs()
            for run in self._views.values():
                self._report_new_events(run)
            time.sleep(_READ_INTERVAL_SECONDS)

    def _update_tracked_runs(self) -> None:
        reader, state = self._client.reader, self._state
        summaries = reader.list_unfinished_runs() + reader.list_runs(run_ids=state.runs)
        # Query this last, so that `newest_run_created` cannot skip a run that was created between two queries.
        summaries += reader.list_runs(created_between=(math.nextafter(state.newest_run_created, math.inf), math.inf))
        summaries.sort(key=lambda summary: summary.created)
        runs = {summary.run: state.runs.get(summary.run, 0) for summary in summaries if summary.kind != "routing"}
        newest_run_created = max([state.newest_run_created, *(summary.created for summary in summaries)])
        self._save_state(NotifierState(state.since, newest_run_created, runs))
        previous_views, self._views = self._views, {}
        for run_id in runs:
            with suppress(UsageError):  # the run has just been deleted
                self._views[run_id] = previous_views.get(run_id) or reader.open_run(run_id, from_start=True)

    def _report_new_events(self, run: RunView) -> None:
        for seq, notification in self._collect_notifications(run, self._state.runs[run.id]):
            self._chat.send_notification(notification)
            self._save_state(replace(self._state, runs=self._state.runs | {run.id: seq}))
        if run.is_finished:
            remaining_runs = {run_id: seq for run_id, seq in self._state.runs.items() if run_id != run.id}
            self._save_state(replace(self._state, runs=remaining_runs))

    def _collect_notifications(self, run: RunView, after_seq: int) -> list[tuple[int, ChatNotification]]:
        notifications, request_seqs = [], {}
        for timestamp, event in self._client.reader.read_new_events(run):
            if run.seq <= after_seq:
                continue
            if isinstance(event, e.ApprovalRequested):
                request_seqs[event.id] = run.seq
            elif timestamp >= self._state.since and (notification := self._build_notification(run, event)):
                notifications.append((run.seq, notification))
        # Only a pending request gets buttons. Any other is reported by its decision.
        for approval in run.list_pending_approvals():
            if approval.id in request_seqs:
                notifications.append((request_seqs[approval.id], build_approval_notification(run.name, approval)))
        return sorted(notifications)

    def _build_notification(self, run: RunView, event: e.Event) -> ChatNotification | None:
        if isinstance(event, e.RunStopped):
            heading = f"{to_single_line(run.name)} (run {run.id}): {run.label}."
            return ChatNotification(f"{heading}\n{format_run_summary(run)}", heading)
        if isinstance(event, e.ApprovalDecided) and run.spec.approvals == "ask":
            tool = to_single_line(run.get_approval_request(event.id).tool)
            reason = f": {to_single_line(event.reason)}" if event.reason else "."
            decision = f"{'approved' if event.allowed else 'denied'} by {event.by}{reason}"
            return ChatNotification(f"{event.id}, {event.hero}'s request to use {tool}, was {decision}")
        return None

    def _save_state(self, state: NotifierState) -> None:
        if state != self._saved_state:
            self._client.send_request(SaveNotifierState(state))
        self._state = self._saved_state = state


def build_approval_notification(run_name: str, approval: ApprovalStatus) -> ChatNotification:
    heading = f"{approval.hero} asks to use {to_single_line(approval.tool)} in {to_single_line(run_name)}"
    return ChatNotification(
        f"{heading} ({approval.id}):\n\n{escape_controls(approval.detail)}",
        f"{heading}. `quest approvals` shows it, and `quest approve {approval.id}` allows it.",
        (("Approve", f"{APPROVE} {approval.id}"), ("Deny", f"{DENY} {approval.id}")),
    )
