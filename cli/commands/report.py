"""`quest report`."""

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated

from typer import Argument, Context, Option

from bus.durations import format_duration
from bus.errors import UsageError
from bus.text import format_count
from cli.actions.reports import DailyTotals, PeriodReport, ReportPeriod, RunRecord, build_report
from cli.commands.parameters import JsonOption, create_app
from cli.output import TableRow, format_table, print_result
from cli.progress.summary import format_token_usage
from cli.project_client import get_client

app = create_app()

_MAX_LISTED_RUNS = 40
_VALID_YEARS = range(1970, 9999)


@app.command("report")
def print_report(
    ctx: Context,
    period: Annotated[ReportPeriod, Argument(case_sensitive=False, help="One day, or seven.")],
    until: Annotated[datetime | None, Option(formats=["%Y-%m-%d"], help="The last day. Today by default.")] = None,
    json: JsonOption = False,
) -> None:
    """Summarize the runs of a day or a week: outcomes, time, tokens and approvals."""
    if until and until.year not in _VALID_YEARS:
        raise UsageError(f"--until takes a year from {_VALID_YEARS[0]} to {_VALID_YEARS[-1]}.")
    report = build_report(get_client(ctx), period, until.date() if until else None)
    print_result(report, "\n".join(_iter_report_lines(report)), json=json)


def _iter_report_lines(report: PeriodReport) -> Iterator[str]:
    totals, outcomes = report.totals, _format_counts(report.totals.outcomes)
    routing = f" ({totals.routing_tokens:,} for routing)" if totals.routing_tokens else ""
    yield f"{report.period.title()} report, {' to '.join(dict.fromkeys((report.days[0].date, report.days[-1].date)))}"
    yield f"Runs:       {totals.runs:,}{outcomes and f' ({outcomes})'}"
    yield f"Time:       {format_duration(totals.seconds)}"
    yield f"Spent:      {format_token_usage(totals.tokens, totals.cost) or 'no tokens'}{routing}"
    yield f"Approvals:  {_format_counts(totals.approvals) or 'none'}\n"
    if len(report.days) > 1:
        yield format_table(map(_build_day_row, report.days)) + "\n"
    yield format_table(map(_build_run_row, report.runs[:_MAX_LISTED_RUNS])) or "Nothing ran."
    if len(report.runs) > _MAX_LISTED_RUNS:
        yield f"… and {format_count(len(report.runs) - _MAX_LISTED_RUNS, 'earlier run')}: add --json."


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def _build_day_row(day: DailyTotals) -> TableRow:
    return {
        "DAY": day.date,
        "RUNS": day.runs,
        "SUCCEEDED": day.outcomes["succeeded"],
        "INCOMPLETE": day.outcomes["incomplete"],
        "FAILED": day.outcomes["failed"],
        "TIME": format_duration(day.seconds),
        "TOKENS": f"{day.tokens:,}",
        "APPROVALS": day.approvals["requested"],
    }


def _build_run_row(record: RunRecord) -> TableRow:
    metadata = record.metadata
    return {
        "RUN": record.run_id,
        "STARTED": f"{datetime.fromisoformat(metadata['started_at']):%a %H:%M}",
        "WORKFLOW": record.workflow_name,
        "STATUS": f"{record.status}, {metadata['blocked']} blocked" if metadata["blocked"] else record.status,
        "TIME": format_duration(metadata["seconds"]),
        "TOKENS": f"{metadata['tokens']:,}",
        "TITLE": record.task.metadata["title"],
    }
