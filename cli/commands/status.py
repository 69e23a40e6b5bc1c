"""`quest status`, `wait`, `watch` and `runs`."""

from collections.abc import Iterator

from typer import Context, Exit
lazy from rich.console import Console

from bus.errors import UnreachableError
from bus.status import RunSummary, Status
from bus.text import format_count, to_single_line
from bus.verification import format_verification
from cli.commands.parameters import JsonOption, LimitOption, RunArgument, create_app
from cli.output import TableRow, format_local_time, print_json, print_line, print_listing, print_warning
from cli.progress.follow import follow_run, get_exit_code, is_capable_terminal, wait_for_run_end
from cli.progress.summary import format_run_summary, format_token_usage
from cli.progress.watcher import RunWatcher
from cli.project_client import ProjectClient, get_client
from coordinator.queries.run_view import RunView
from heroes.toolkit.status_formatting import format_status_window
lazy from cli.progress.levels_view import render_levels_view

app = create_app()

_COORDINATOR_TIMEOUT_SECONDS = 5.0  # after this, `status` shows the log alone
_MAX_VIEW_LINES = 300


@app.command("status")
def print_status(ctx: Context, run: RunArgument = None, json: JsonOption = False) -> None:
    """Show a run's progress."""
    client = get_client(ctx)
    print_run_status(client, client.reader.find_run(run).run, json=json)


@app.command("wait")
def wait_for_run(ctx: Context, run: RunArgument = None, json: JsonOption = False) -> None:
    """Follow a run until it ends or parks."""
    client = get_client(ctx)
    raise Exit(follow_run(client, client.reader.find_run(run).run, json=json))


@app.command("watch")
def watch_run(ctx: Context, run: RunArgument = None, json: JsonOption = False) -> None:
    """Follow a run, from its first event. With --json, print one status per line."""
    client = get_client(ctx)
    run_id = client.reader.find_run(run).run
    if not json:
        raise Exit(follow_run(client, run_id, json=False, replay=True))
    watcher = RunWatcher(client, run_id)
    wait_for_run_end(watcher, _print_new_status)
    raise Exit(get_exit_code(watcher.run))


@app.command("runs")
def print_runs(ctx: Context, limit: LimitOption = 50, json: JsonOption = False) -> None:
    """List runs, newest first."""
    print_run_summaries(get_client(ctx).reader.list_runs(limit=limit), json=json)


def print_run_summaries(summaries: list[RunSummary], *, json: bool) -> None:
    print_listing(summaries, _build_run_row, "No runs yet.", json=json)


def print_run_status(client: ProjectClient, run_id: str, *, json: bool) -> None:
    watcher = RunWatcher(client, run_id)
    try:
        watcher.refresh_state(_COORDINATOR_TIMEOUT_SECONDS)
    except UnreachableError as error:
        print_warning(f"This is as the log has it. {error}")
    if json:
        print_json(watcher.get_status())
        return
    window = watcher.get_status_window()
    if is_capable_terminal():
        Console(highlight=False).print(render_levels_view(window, _MAX_VIEW_LINES))
    else:
        print_line(format_status_window(window))
    if not watcher.is_running:
        print_line(format_run_summary(watcher.run))
    elif lines := list(_iter_detail_lines(window.status, watcher.run)):
        print_line("\n" + "\n".join(lines))


def _print_new_status(watcher: RunWatcher) -> None:
    watcher.apply_new_events()
    print_json(watcher.get_status())


def _iter_detail_lines(status: Status, run: RunView) -> Iterator[str]:
    for hero in status.heroes:
        mail = f"{format_count(hero.queued_mail, 'message')} queued" if hero.queued_mail else None
        machine, usage = hero.machine and f"on {hero.machine}", format_token_usage(hero.tokens, hero.cost)
        details = "; ".join(filter(None, (machine, hero.error_message or hero.activity, usage, mail)))
        if hero.error_message or machine or (details and not is_capable_terminal()):
            yield f"{hero.name} is {hero.state}: {details}"
    for level in run.iter_levels():
        if level.tokens:
            yield f"Level {level.number}: {format_token_usage(level.tokens, level.cost)}"
    if total := format_token_usage(status.tokens, status.cost, status.token_budget):
        yield f"In all: {total}"
    if status.approvals:
        yield f"{format_count(len(status.approvals), 'request')} waiting: see `quest approvals`."
    if status.verification.commit:
        yield from format_verification(status.verification)
    yield from status.notices


def _build_run_row(summary: RunSummary) -> TableRow:
    return {
        "RUN": summary.run,
        "KIND": summary.kind,
        "NAME": to_single_line(summary.name, 30),
        "STATE": summary.label,
        "UPDATED": format_local_time(summary.updated, "%Y-%m-%d %H:%M"),
        "REASON": to_single_line(summary.reason or "", 100),
    }
