"""`quest pause`, `resume`, `abort` and `merge`."""

from typing import Annotated

from typer import Context, Exit, Option

from bus.errors import QuestError
from bus.messages import AbortRun, PauseRun, ResumeRun
from bus.option_parsing import parse_duration_option
from bus.system.environment import get_base_environment
from cli.commands import parameters
from cli.commands.parameters import JsonOption, RunArgument, create_app
from cli.output import print_json, print_line, print_result
from cli.progress.follow import follow_run, report_detached
from cli.progress.summary import format_run_summary
from cli.progress.watcher import RunWatcher
from cli.project_client import ProjectClient, get_client, require_user
from coordinator.workspaces.ref_names import get_run_branch
lazy from cli.actions.run_control import merge_run

app = create_app()


@app.command("pause")
def pause_run(ctx: Context, run: RunArgument = None, json: JsonOption = False) -> None:
    """Stop the heroes and park the run. `quest resume` continues it."""
    client = get_client(ctx)
    stop_and_report(client, PauseRun(client.reader.find_run(run).run), json=json)


@app.command("resume")
def resume_run(
    ctx: Context,
    run: RunArgument = None,
    tokens: parameters.TokensOption = None,
    wall_clock: parameters.WallClockOption = None,
    max_cost: parameters.MaxCostOption = None,
    answer: parameters.AnswerOption = None,
    detach: parameters.DetachOption = False,
    json: JsonOption = False,
) -> None:
    """Continue a parked run, and follow it. Heroes that have checked in do not play again."""
    client = get_client(ctx)
    run_id = client.reader.find_run(run).run
    request = ResumeRun(run_id, get_base_environment(), tokens, parse_duration_option(wall_clock), answer, max_cost)
    raise Exit(resume_and_follow(client, request, detach=detach, json=json))


@app.command("abort")
def abort_run(ctx: Context, run: RunArgument = None, json: JsonOption = False) -> None:
    """End a run permanently. Its files and branches remain."""
    client = get_client(ctx)
    stop_and_report(client, AbortRun(client.reader.find_run(run).run), json=json)


@app.command("merge")
def merge_branch(
    ctx: Context,
    run: RunArgument = None,
    force: Annotated[
        bool, Option("--force", help="Even if its tests failed or were weakened, or a hero is blocked.")
    ] = False,
    message: Annotated[
        str | None, Option("--message", "-m", help="The message, if the work becomes one commit.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Merge a sealed run's branch into your checkout."""
    require_user("merge a run into the checkout")
    client = get_client(ctx)
    run_id = client.reader.find_run(run).run
    result = merge_run(client, run_id, message=message, force=force)
    print_result({"run": run_id, "branch": get_run_branch(run_id), "result": result}, result, json=json)


def stop_and_report(client: ProjectClient, request: PauseRun | AbortRun, *, json: bool) -> None:
    client.send_request(request)
    watcher = RunWatcher(client, request.run)
    watcher.wait_while_stopping()
    if json:
        print_json(watcher.get_status())
    else:
        print_line(format_run_summary(watcher.run).lstrip())


def resume_and_follow(client: ProjectClient, request: ResumeRun, *, detach: bool, json: bool) -> int:
    require_user("resume a run")
    watcher = RunWatcher(client, request.run, env=request.env)
    watcher.wait_while_stopping()
    if request.answer or not watcher.run.is_finished:  # an ended run refuses the answer
        try:
            client.send_request(request)
        except QuestError:
            watcher.wait_while_stopping()
            if request.answer or not watcher.run.is_finished:  # otherwise it was running, and has just ended by itself
                raise
    if detach and not watcher.run.is_finished:
        return report_detached(client, request.run, json=json)
    return follow_run(client, request.run, json=json, owner=True)
