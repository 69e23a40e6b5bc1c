"""The web application and its server."""

import asyncio
import socket
import threading
from collections.abc import AsyncIterator

import uvicorn
from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from bus import limits
from bus.system.project import Project
from cli.dashboard.auth_middleware import AuthMiddleware
from cli.dashboard.pages import history, launching, run_control, run_detail, schedule, sequences, tasks
from cli.dashboard.request_context import RequestContext, RouteRegistry
from cli.dashboard.state import DashboardState

_MIN_EVENT_INTERVAL_SECONDS = 0.15
_PAGE_MODULES = (run_detail, run_control, launching, history, tasks, sequences, schedule)

_final_routes = RouteRegistry()  # registered last, because one of them matches any path


@_final_routes.register_page("/alerts")
def render_alerts_page(context: RequestContext) -> Response:
    """Render only the layout, for pages that are too expensive to fetch on every change."""
    return context.render_page("layout", section=None)


@_final_routes.register_page("/{path:path}")
def render_not_found_page(context: RequestContext) -> Response:
    return context.render_error_page("There is no such page.", 404)


async def _stream_changes(state: DashboardState) -> AsyncIterator[str]:
    while True:
        revision = state.revision
        yield "changed"
        while state.revision == revision:
            await asyncio.sleep(_MIN_EVENT_INTERVAL_SECONDS)


def serve_dashboard(project: Project, listener: socket.socket, token: str) -> None:
    state = DashboardState(project)

    async def serve_events(_: object) -> Response:
        return EventSourceResponse(_stream_changes(state))

    routes = [
        Route("/events", serve_events),
        Mount("/static", StaticFiles(packages=[("cli.dashboard", "static")])),
        *(route for pages in _PAGE_MODULES for route in pages.routes),
        *_final_routes,
    ]
    app = Starlette(routes=routes, max_body_size=limits.MAX_DEFINITION_BYTES)
    app.state.dashboard_state = state
    threading.Thread(target=state.follow_coordinator, daemon=True).start()
    config = uvicorn.Config(
        AuthMiddleware(app, token, listener.getsockname()[1]),
        lifespan="off",
        ws="none",
        proxy_headers=False,
        log_level="warning",  # the access log would contain the token
        timeout_graceful_shutdown=2,
    )
    uvicorn.Server(config).run([listener])
