"""Daily and weekly reports. A whole run counts on the local day on which it started."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from typing import Any, Literal

from msgspec import Struct, field

from bus.text import to_single_line
from cli.project_client import ProjectClient
from coordinator.queries.run_view import RunView

ReportPeriod = Literal["daily", "weekly"]

_DAY_COUNTS = {"daily": 1, "weekly": 7}
_STATUSES = ("succeeded", "incomplete", "failed", "aborted", "parked", "running")


class ReportedTask(Struct):
    task_id: str
    task_type: str
    prompt: str
    metadata: dict[str, Any]


class RunRecord(Struct):
    run_id: str
    workflow_name: str
    status: str  # the run's result, or its state until it has one
    task: ReportedTask
    outputs: list[str]
    metadata: dict[str, Any]


class ApprovalEvent(Struct):
    event_type: Literal["requested", "approved", "denied"]
    action_key: str
    run_id: str
    agent_name: str
    tool_name: str
    step_name: str
    requested_at: str
    decided_by: str = ""
    reason: str = ""


class ReportTotals(Struct):
    runs: int = 0
    outcomes: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_STATUSES, 0))
    seconds: float = 0.0
    tokens: int = 0
    routing_tokens: int = 0  # the part of `tokens` that was spent on picking workflows
    cost: float = 0.0
    approvals: dict[str, int] = field(default_factory=lambda: {"requested": 0, "approved": 0, "denied": 0})

    def add_run(self, run: RunView, events: list[ApprovalEvent], now: float) -> None:
        self.tokens += run.tokens
        self.cost += run.cost
        for event in events:
            self.approvals[event.event_type] += 1
        if run.spec.kind == "routing":
            self.routing_tokens += run.tokens
        else:
            self.runs += 1
            self.outcomes[run.result or run.state] += 1
            self.seconds += run.get_elapsed_seconds(now)


class DailyTotals(ReportTotals, kw_only=True):
    date: str


class PeriodReport(Struct):
    period: ReportPeriod
    totals: ReportTotals
    days: list[DailyTotals]  # oldest first, including days with no run
    runs: list[RunRecord] = []  # newest first
    approvals: list[ApprovalEvent] = []


def build_report(client: ProjectClient, period: ReportPeriod, last_day: date | None = None) -> PeriodReport:
    """Report on the `period` that ends with `last_day`, which is today by default."""
    last_day, now = last_day or date.today(), datetime.now().timestamp()
    days = [last_day - timedelta(offset) for offset in reversed(range(_DAY_COUNTS[period]))]
    report = PeriodReport(period, ReportTotals(), [DailyTotals(date=day.isoformat()) for day in days])
    start, end = (datetime.combine(day, time()).timestamp() for day in (days[0], last_day + timedelta(1)))
    for summary in client.reader.list_runs(created_between=(start, end)):
        run = client.reader.open_run(summary.run)
        events = list(_iter_approval_events(run))
        for totals in (report.totals, report.days[days.index(date.fromtimestamp(run.created))]):
            totals.add_run(run, events, now)
        if run.spec.kind != "routing":
            report.runs.append(_build_record(run, summary.updated, now))
        report.approvals += events
    for totals in (report.totals, *report.days):
        totals.seconds, totals.cost = round(totals.seconds, 3), round(totals.cost, 6)
    return report


def _build_record(run: RunView, updated_at: float, now: float) -> RunRecord:
    spec, workflow = run.spec, run.spec.source or run.name
    task_metadata = {
        "source": spec.trigger or spec.origin,
        "title": to_single_line(spec.goal, 60) or run.name,
        "models": {seat.name: seat.hero.agent.model or seat.hero.agent.name for seat in spec.seats},
    }
    metadata = {
        "kind": spec.kind,
        "started_at": _format_iso_time(run.created),
        "finished_at": _format_iso_time(updated_at) if run.is_finished else None,
        "run_dir": str(run.paths.artifacts),
        "deliverable": str(path) if (path := run.find_deliverable()) else None,
        "seconds": round(run.get_elapsed_seconds(now), 3),
        "tokens": run.tokens,
        "cost": round(run.cost, 6),
        "blocked": run.blocked_count,
        "reason": run.reason,
    }
    task = ReportedTask(run.id, workflow, spec.goal, task_metadata)
    outputs = [str(output) for level in run.iter_levels() for output in level.list_output_paths()]
    return RunRecord(run.id, workflow, run.result or run.state, task, outputs, metadata)


def _iter_approval_events(run: RunView) -> Iterator[ApprovalEvent]:
    for requested_at, request, decision in run.list_approval_history():
        level_id = run.get_level(request.level).spec.id
        fields = (request.id, run.id, request.hero, request.tool, level_id, _format_iso_time(requested_at))
        yield ApprovalEvent("requested", *fields)
        if decision:
            yield ApprovalEvent("approved" if decision.allowed else "denied", *fields, decision.by, decision.reason)


def _format_iso_time(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp).astimezone().isoformat(timespec="seconds")
