"""The pages for past runs, reports and storage."""

from datetime import date, timedelta

from starlette.responses import Response

from bus.text import format_count
from cli.actions.reports import ReportPeriod, build_report
from cli.actions.storage import delete_finished_runs, list_projects, measure_storage_usage
from cli.dashboard.request_context import RequestContext, RouteRegistry

routes = RouteRegistry()

_PAGE_SIZE = 20
_MAX_REPORT_PAGE = 10_000
_MAX_RETENTION_REASONS = 3


@routes.register_page("/runs")
def render_history_page(context: RequestContext) -> Response:
    if cursor := context.query_params.get("before"):
        runs = context.client.reader.list_runs(older_than_run=cursor, limit=_PAGE_SIZE + 1)
    else:
        runs = context.client.reader.list_runs(limit=_PAGE_SIZE + 1)
    return context.render_page("history", runs=runs[:_PAGE_SIZE], has_next_page=len(runs) > _PAGE_SIZE)


@routes.register_page("/reports")
def render_reports_page(context: RequestContext) -> Response:
    period: ReportPeriod = "daily" if context.query_params.get("period") == "daily" else "weekly"
    page_number = context.get_query_number("page", 1, _MAX_REPORT_PAGE)
    last_day = date.today() - timedelta(1 if period == "daily" else 7) * (page_number - 1)
    cache = context.state.query_cache
    entry = cache.get_or_compute((period, last_day), lambda client: build_report(client, period, last_day))
    return context.render_page("reports", cache_entry=entry, page_number=page_number, parse_date=date.fromisoformat)


@routes.register_page("/storage")
def render_storage_page(context: RequestContext) -> Response:
    all_projects, cache = "all" in context.query_params, context.state.query_cache
    projects = list_projects() if all_projects else [context.project]
    entry = cache.get_or_compute(("storage", all_projects), lambda _: list(map(measure_storage_usage, projects)))
    return context.render_page("storage", all_projects=all_projects, cache_entry=entry)


@routes.register_form("/storage/clear")
def handle_clear_storage(context: RequestContext) -> str:
    directory = context.get_field("state_directory")  # one project's, or "all"
    projects = [project for project in list_projects() if directory in ("all", str(project.state_directory))]
    result = delete_finished_runs(*projects)
    context.state.query_cache.invalidate_all()
    context.add_flash_message(f"Cleared {format_count(len(result.cleared), 'run')}.")
    for retained_run in result.retained[:_MAX_RETENTION_REASONS]:
        context.add_flash_message(retained_run.reason)
    if len(result.retained) > _MAX_RETENTION_REASONS:
        context.add_flash_message(f"{format_count(len(result.retained), 'run')} retained in total.")
    return "/storage?all" if context.get_field("all_projects") else "/storage"
