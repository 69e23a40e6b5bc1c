"""Request handling. Each request runs on a worker thread, with its own `ProjectClient`."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from bus.errors import QuestError, UsageError
from bus.status import RunSummary
from cli.dashboard.rendering import template_environment
from cli.dashboard.state import DashboardRunHistory, DashboardState
from cli.project_client import ProjectClient

type PageHandler = Callable[[RequestContext], Response]
type FormHandler = Callable[[RequestContext], str | None]  # returns the URL to redirect to, if any

FRONT_END_NAME = "dashboard"  # as the log records it
MAX_RECENT_ROWS = 20


class RequestContext:
    def __init__(self, request: Request, client: ProjectClient, state: DashboardState) -> None:
        self.client, self.project, self.state = client, client.project, state
        self.path_params, self.query_params = request.path_params, request.query_params
        self.form: dict[str, str] = {}
        self.flash_messages: list[str] = []

    def get_field(self, name: str) -> str:
        return self.form.get(name, "").strip()

    def add_flash_message(self, text: str) -> None:
        if text:
            self.flash_messages.append(text)

    def get_query_number(self, name: str, default: int, maximum: int) -> int:
        """Return the query parameter `name`, clamped to the range from 1 to `maximum`."""
        try:
            return max(1, min(int(self.query_params[name]), maximum))
        except KeyError, ValueError:
            return default

    def find_run(self) -> RunSummary:
        return self.client.reader.find_run(self.path_params["run"])

    @property
    def run_id(self) -> str:
        return self.find_run().run

    def lock_run_history(self, run_id: str) -> AbstractContextManager[DashboardRunHistory]:
        return self.state.lock_run_history(self.client, run_id)

    def render_page(self, template_name: str, **variables: Any) -> Response:
        approvals = self.state.list_pending_approvals(self.client)
        return self._render_template(template_name, 200, pending_approvals=approvals, **variables)

    def render_error_page(self, message: str, status_code: int) -> Response:
        approvals = []
        with suppress(QuestError):  # the error may be that the store is unreadable
            approvals = self.state.list_pending_approvals(self.client)
        return self._render_template("error", status_code, pending_approvals=approvals, message=message)

    def _render_template(self, template_name: str, status_code: int, **variables: Any) -> Response:
        template = template_environment.get_template(f"{template_name}.html")
        html = template.render(variables, project_name=self.project.root.name, commit_error=self.state.error_message)
        return HTMLResponse(html.encode(errors="replace"), status_code)  # a file name need not be valid UTF-8


@contextmanager
def _open_context(request: Request) -> Iterator[RequestContext]:
    state: DashboardState = request.app.state.dashboard_state
    with ProjectClient(state.project.root) as client:
        yield RequestContext(request, client, state)


def _serve_page(handler: PageHandler, request: Request) -> Response:
    with _open_context(request) as context:
        try:
            return handler(context)
        except (QuestError, OSError) as error:
            return context.render_error_page(str(error), 404 if isinstance(error, UsageError) else 500)


def _serve_form(handler: FormHandler, request: Request, body: bytes) -> Response:
    with _open_context(request) as context:
        try:
            context.form = msgspec.json.decode(body or b"{}", type=dict[str, str])
            return JSONResponse({"redirectUrl": handler(context), "flashMessages": context.flash_messages})
        except (QuestError, OSError, msgspec.DecodeError, UnicodeError) as error:
            return Response(str(error).encode(errors="replace"), 400, media_type="text/plain")


class RouteRegistry(list[Route]):
    def register_page(self, path: str) -> Callable[[PageHandler], None]:
        return lambda handler: self.append(Route(path, lambda request: _serve_page(handler, request)))

    def register_form(self, path: str) -> Callable[[FormHandler], None]:
        """The form's fields are posted as a JSON object of strings."""

        def add_route(handler: FormHandler) -> None:
            async def handle_post(request: Request) -> Response:
                return await run_in_threadpool(_serve_form, handler, request, await request.body())

            self.append(Route(path, handle_post, methods=["POST"]))

        return add_route
