"""The team page: starting a task, and the recent ones."""

from starlette.responses import Response

from bus.errors import UsageError
from cli.actions.tasks import build_task_request, route_task
from cli.dashboard.pages.launching import submit_start_request
from cli.dashboard.request_context import MAX_RECENT_ROWS, RequestContext, RouteRegistry
from questlines.sequences.workflows import list_workflows

routes = RouteRegistry()


@routes.register_page("/team")
def render_tasks_page(context: RequestContext) -> Response:
    runs = context.client.reader.list_runs(kind="task", limit=MAX_RECENT_ROWS)
    return context.render_page("tasks", workflows=list_workflows(context.project), runs=runs)


@routes.register_form("/team")
def handle_start_task(context: RequestContext) -> str:
    client, prompt, workflow = context.client, context.get_field("prompt"), context.get_field("workflow")
    if not workflow:
        decision = route_task(client, prompt)
        if decision.workflow is None:
            raise UsageError(f"{decision.why}\nChoose a workflow. The likely ones: {', '.join(decision.likely)}.")
        workflow = decision.workflow
        context.add_flash_message(f"The CEO picks {workflow}: {decision.why}")
    request = build_task_request(client, prompt, workflow, approvals="ask", on_warning=context.add_flash_message)
    return submit_start_request(context, request)
