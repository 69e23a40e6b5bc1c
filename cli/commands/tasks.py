"""`quest task` and `quest workflows`."""

import sys
from typing import Annotated

from msgspec.structs import replace
from typer import Argument, Context, Exit, Option

from bus.errors import UsageError
from bus.option_parsing import parse_duration_option
from bus.specs import ApprovalMode, Budget
from bus.text import decode_text
from cli.actions.tasks import build_task_request, format_workflow_candidates, route_task
from cli.commands.parameters import DetachOption, JsonOption, TokensOption, WallClockOption, add_group, create_app
from cli.output import TableRow, print_json, print_line, print_listing, print_warning
from cli.progress.follow import launch_run
from cli.project_client import ProjectClient, get_client, require_user
from questlines.sequences.workflows import WorkflowEntry, copy_workflow, list_workflows

app = create_app()
workflows_group = add_group(app, "workflows", no_args_is_help=False)

_APPROVALS_HELP = "What to do with a hero's request. By default ask in a terminal or with --detach, and else deny."


@app.command("task")
def run_task(
    ctx: Context,
    prompt: Annotated[str, Argument(help="What you want, in natural language. `-` reads stdin.")],
    workflow: Annotated[str | None, Option(help="Use this one, and do not ask the CEO.")] = None,
    approvals: Annotated[ApprovalMode | None, Option(help=_APPROVALS_HELP)] = None,
    tokens: TokensOption = None,
    wall_clock: WallClockOption = None,
    detach: DetachOption = False,
    json: JsonOption = False,
) -> None:
    """Have the team carry out a request, and print its deliverable."""
    require_user("give the team a task")
    client, wall_clock_seconds = get_client(ctx), parse_duration_option(wall_clock)
    if prompt == "-":
        prompt = decode_text(sys.stdin.buffer.read())
    if workflow is None:
        workflow = _select_workflow(client, prompt, json=json)
    can_ask = detach or sys.stdin.isatty() or sys.stdout.isatty()
    request = build_task_request(client, prompt, workflow, approvals=approvals or ("ask" if can_ask else "deny"))
    budget = Budget(tokens or request.spec.budget.tokens, wall_clock_seconds or request.spec.budget.wall_clock)
    request.spec = replace(request.spec, budget=budget)
    raise Exit(launch_run(client, request, detach=detach, json=json))


@workflows_group.callback(invoke_without_command=True)
def print_workflows(ctx: Context, json: JsonOption = False) -> None:
    """List the workflows that a task can use."""
    if ctx.invoked_subcommand:
        return
    entries = list_workflows(get_client(ctx).project)
    print_listing(entries, _build_workflow_row, "No workflows.", json=json)
    if not json:
        for problem in dict.fromkeys(problem for entry in entries for problem in entry.problems):
            print_warning(str(problem))


@workflows_group.command("copy")
def copy_to_project(ctx: Context, name: Annotated[str, Argument(help="From `quest workflows`.")]) -> None:
    """Copy a workflow into the project, to edit. The copy is then the one that runs."""
    print_line(f"Wrote {copy_workflow(get_client(ctx).project, name)}.")


def _select_workflow(client: ProjectClient, prompt: str, *, json: bool) -> str:
    decision = route_task(client, prompt)
    if decision.workflow:
        (print_warning if json else print_line)(f"The CEO picks {decision.workflow}: {decision.why}")
        return decision.workflow
    if json:
        print_json(decision)
    candidates = format_workflow_candidates(client, decision)
    raise UsageError(f"{decision.why}\nNo workflow was started. Name one with --workflow. {candidates}")


def _build_workflow_row(entry: WorkflowEntry) -> TableRow:
    return {"WORKFLOW": entry.name, "FROM": entry.source, "DELIVERS": entry.deliverable or "", "FOR": entry.description}
