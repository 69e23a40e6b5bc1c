"""The schedule page: cron jobs and their recent firings."""

from starlette.responses import Response

from cli.actions.schedule import list_job_firings, list_jobs
from cli.dashboard.request_context import MAX_RECENT_ROWS, RequestContext, RouteRegistry

routes = RouteRegistry()


@routes.register_page("/schedule")
def render_schedule_page(context: RequestContext) -> Response:
    config_errors: list[str] = []
    jobs = list_jobs(context.client, config_errors.append)
    firings = list_job_firings(context.client, None, MAX_RECENT_ROWS)
    return context.render_page("schedule", jobs=jobs, config_errors=config_errors, firings=firings)
