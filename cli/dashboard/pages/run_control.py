"""The forms that act on a run: chat, approvals, pause, resume, abort and merge."""

from starlette.responses import Response

from bus.errors import UsageError
from bus.messages import AbortRun, DecideApproval, PauseRun, ResumeRun, SendMessage
from bus.option_parsing import parse_duration_option, parse_token_count
from bus.specs import Budget
from bus.system.environment import get_base_environment
from bus.wire import generate_idempotency_key
from cli.actions.run_control import merge_run
from cli.dashboard.request_context import FRONT_END_NAME, RequestContext, RouteRegistry
from cli.project_client import format_user_identity

routes = RouteRegistry()


@routes.register_form("/runs/{run}/say")
def handle_send_message(context: RequestContext) -> None:
    recipient, text = context.get_field("recipient"), context.form.get("text", "")
    context.client.send_request(SendMessage(context.run_id, generate_idempotency_key(), recipient, text))


@routes.register_form("/runs/{run}/pause")
def handle_pause_run(context: RequestContext) -> None:
    context.client.send_request(PauseRun(context.run_id))


@routes.register_form("/runs/{run}/resume")
def handle_resume_run(context: RequestContext) -> None:
    budget, answer, env = parse_budget_fields(context), context.get_field("answer") or None, get_base_environment()
    context.client.send_request(ResumeRun(context.run_id, env, budget.tokens, budget.wall_clock, answer))


@routes.register_form("/runs/{run}/abort")
def handle_abort_run(context: RequestContext) -> None:
    context.client.send_request(AbortRun(context.run_id))


@routes.register_form("/runs/{run}/merge")
def handle_merge_run(context: RequestContext) -> None:
    context.add_flash_message(merge_run(context.client, context.run_id, context.add_flash_message))


@routes.register_page("/approvals")
def render_approvals_page(context: RequestContext) -> Response:
    return context.render_page("approvals")


@routes.register_form("/runs/{run}/approvals/{approval}")
def handle_approval_decision(context: RequestContext) -> None:
    decision, reason = context.get_field("decision"), context.get_field("reason")
    if decision not in ("approve", "always", "deny"):
        raise UsageError(f"The decision must be approve, always or deny; got '{decision}'.")
    approval_id, user = context.path_params["approval"], format_user_identity(FRONT_END_NAME)
    request = DecideApproval(context.run_id, approval_id, decision != "deny", user, reason, decision == "always")
    context.add_flash_message(context.client.send_request(request).text)


def parse_budget_fields(context: RequestContext) -> Budget:
    tokens = context.get_field("token_budget")
    return Budget(
        parse_token_count(tokens) if tokens else None, parse_duration_option(context.get_field("time_budget") or None)
    )
