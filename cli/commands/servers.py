"""The front ends that serve until they are stopped: `quest dashboard`, `telegram` and `mcp`."""

import os
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from bus.errors import UsageError
from bus.system.environment import SEAT_VARIABLE
from cli.commands.parameters import create_app
from cli.output import print_line
from cli.project_client import ProjectClient, get_client, require_user
lazy from cli.commands.verbs import execute_verb_as_user
lazy from cli.dashboard import open_dashboard
lazy from cli.telegram.bot import run_bot
lazy from heroes.toolkit.mcp_server import execute_verb_as_hero, serve_tools
lazy from heroes.toolkit.verb_tools import VERB_TOOLS
lazy from questlines.settings.telegram import load_telegram_account

app = create_app()

_HERO_ONLY_TOOL_PREFIXES = ("quest_level_complete", "quest_inbox", "quest_claim", "stage_")


@app.command("dashboard")
def serve_dashboard(
    ctx: Context,
    port: Annotated[int, Option(min=0, max=65535, help="On 127.0.0.1; 0 for any free port.")] = 0,
    no_open: Annotated[bool, Option("--no-open", help="Only print the URL.")] = False,
) -> None:
    """Watch runs, decide approvals and start work from a browser. Ctrl-C stops no run."""
    open_dashboard(get_client(ctx), "/", port=port, open_browser=not no_open)


@app.command("telegram")
def serve_telegram(ctx: Context, by_coordinator: Annotated[bool, Option("--attend", hidden=True)] = False) -> None:
    """Take tasks and approvals from a Telegram chat, and report to it how runs end."""
    require_user("run the Telegram bot")
    if find_spec("telegram") is None:
        raise UsageError('This needs the telegram extra. In a clone of quest, run: pip install ".[telegram]"')
    run_bot(get_client(ctx).project, load_telegram_account(), started_by_coordinator=by_coordinator)
    print_line("The coordinator has stopped, and the Telegram bot with it.")


@app.command("mcp")
def serve_mcp(ctx: Context) -> None:
    """Serve the verbs as MCP tools on stdio: a hero's in its turn, and otherwise yours."""
    if seat_directory := os.environ.get(SEAT_VARIABLE):
        serve_tools(VERB_TOOLS, partial(execute_verb_as_hero, seat_directory))
    else:
        tools = {name: tool for name, tool in VERB_TOOLS.items() if not name.startswith(_HERO_ONLY_TOOL_PREFIXES)}
        serve_tools(tools, partial(_execute_tool_call, get_client(ctx).project.root))


def _execute_tool_call(root: Path, argv: list[str]) -> str:
    with ProjectClient(root) as client:  # one per call, since a client belongs to one thread
        return execute_verb_as_user(client, argv, read_file=str.encode)  # stdin carries MCP, so `-` is literal text
