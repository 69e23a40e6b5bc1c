"""`quest start`."""

from typing import Annotated, Literal

from typer import Context, Exit, Option

from bus.option_parsing import parse_duration_option, parse_name_list
from bus.specs import Budget
from cli.actions.quests import QuestOptions, build_quest_request
from cli.commands import parameters
from cli.progress.follow import launch_run
from cli.project_client import get_client

app = parameters.create_app()


@app.command("start")
def start_quest(
    ctx: Context,
    template: Annotated[str | None, Option(metavar="SLUG", help="The questline to play.")] = None,
    goal: Annotated[str | None, Option(help="What the party is to achieve.")] = None,
    party: parameters.PartyOption = None,
    heroes: parameters.HeroesOption = None,
    sealed: Annotated[bool, Option("--sealed", help="A worktree per seat, merged at each level.")] = False,
    fresh: Annotated[bool, Option("--fresh", help="Archive the quest in progress.")] = False,
    test_command: Annotated[str | None, Option(metavar="CMD", help="The project's tests. Detected by default.")] = None,
    no_tests: Annotated[bool, Option("--no-tests", help="Skip every level's `tests`.")] = False,
    tokens: parameters.TokensOption = None,
    wall_clock: parameters.WallClockOption = None,
    max_cost: parameters.MaxCostOption = None,
    on_limit: Annotated[Literal["wait", "park"], Option(help="At a provider's usage limit or outage.")] = "wait",
    approvals: Annotated[
        Literal["ask", "auto", "deny"], Option(help="auto allows all that agents ask, and deny nothing.")
    ] = "ask",
    cluster: Annotated[str | None, Option(metavar="ADDRESS", help="Run sealed, on this Dask cluster.")] = None,
    detach: parameters.DetachOption = False,
    json: parameters.JsonOption = False,
) -> None:
    """Start a quest, and follow it.

    With --template it plays that questline, and archives the quest in progress. With only --goal it is
    a plain quest. With neither, it starts the plan.
    """
    client = get_client(ctx)
    budget = Budget(tokens, parse_duration_option(wall_clock), max_cost or None)
    hero_names = parse_name_list(heroes, "--heroes")
    options = QuestOptions(
        template, goal, party, hero_names, sealed, fresh, budget, approvals, cluster, test_command, no_tests, on_limit
    )
    raise Exit(launch_run(client, build_quest_request(client, options), detach=detach, json=json))
