"""`quest plan`: the quest master authors a questline, and the user revises it in natural language."""

import sys
from typing import Annotated

from typer import Argument, Context, Exit, Option

from bus.errors import QuestError
from bus.option_parsing import parse_name_list
from bus.specs import Budget
from bus.status import Status
from cli.actions.planning import build_plan_request, save_current_questline
from cli.actions.quests import QuestOptions, build_quest_request
from cli.commands.parameters import HeroesOption, JsonOption, PartyOption, TokensOption, create_app
from cli.output import print_line, print_result, print_warning
from cli.progress.follow import is_capable_terminal, launch_run
from cli.project_client import ProjectClient, get_client
from coordinator.queries.status_projection import build_plan_status
from heroes.toolkit.status_formatting import format_plan_status

app = create_app()

_NEXT_STEPS = """\
Start it:   quest start
Revise it:  quest plan --revise "what to change"
Keep it:    quest templates save NAME"""

_PROMPT = """
Say what to change, or type `start`, `start sealed` or `save NAME`.
Enter alone leaves, and keeps the plan.
> """


@app.command("plan")
def plan_quest(
    ctx: Context,
    goal: Annotated[str | None, Argument(help="What you want. Without it, the current plan is shown.")] = None,
    revise: Annotated[str | None, Option(metavar="TEXT", help="What to change in the current plan.")] = None,
    party: PartyOption = None,
    heroes: HeroesOption = None,
    tokens: TokensOption = None,
    json: JsonOption = False,
) -> None:
    """Have the quest master read the repository and author levels for a goal."""
    client = get_client(ctx)
    options = QuestOptions(goal=goal, party=party, heroes=parse_name_list(heroes, "--heroes"), budget=Budget(tokens))
    if goal is not None or revise is not None:
        _run_quest_master(client, options, revise, json=json)
    status = _read_plan_status(client)
    if not json and is_capable_terminal() and sys.stdin.isatty():
        print_line(f"\n{format_plan_status(status)}")
        _edit_interactively(client, QuestOptions(budget=options.budget))
    else:
        print_result(status, f"\n{format_plan_status(status)}\n\n{_NEXT_STEPS}", json=json)


def _read_plan_status(client: ProjectClient) -> Status:
    if plan := client.reader.read_plan():
        return build_plan_status(plan)
    raise QuestError("The plan has no levels. Have some authored with `quest plan GOAL`.")


def _run_quest_master(client: ProjectClient, options: QuestOptions, revision: str | None, *, json: bool) -> None:
    if code := launch_run(client, build_plan_request(client, options, revision), detach=False, json=json, quiet=True):
        raise Exit(code)


def _edit_interactively(client: ProjectClient, options: QuestOptions) -> None:
    while answer := _read_answer():
        try:
            if answer.lower() in ("start", "start sealed"):
                request = build_quest_request(client, QuestOptions(sealed=answer.lower() != "start"))
                raise Exit(launch_run(client, request, detach=False, json=False))
            if answer.lower().startswith("save ") and len(answer.split()) == 2:  # a longer answer is a revision
                print_line(f"Saved {save_current_questline(client, answer.split()[1], force=False)}.")
            else:
                _run_quest_master(client, options, answer, json=False)
                print_line(f"\n{format_plan_status(_read_plan_status(client))}")
        except QuestError as error:
            print_warning(str(error))
    print_line(_NEXT_STEPS)


def _read_answer() -> str:
    try:
        return input(_PROMPT).strip()
    except EOFError:
        return ""
