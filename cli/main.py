"""The `quest` command."""

import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any
lazy from importlib.metadata import version

import typer
from typer.core import TyperGroup

from bus.errors import QuestError, UsageError, format_suggestion
from cli.commands.parameters import create_app
from cli.output import print_warning
from cli.project_client import ProjectClient

# The modules of cli.commands, each with the commands of its `app`, in the order of the help.
_COMMANDS_BY_MODULE = {
    "start": ("start",),
    "status": ("status", "wait", "watch", "runs"),
    "logs": ("events", "logs"),
    "run_control": ("pause", "resume", "abort", "merge"),
    "plan": ("plan",),
    "verbs": ("level", "stage", "msg", "chat"),
    "approvals": ("approvals", "approve", "deny"),
    "sequence": ("sequence",),
    "tasks": ("task", "workflows"),
    "schedule": ("schedule",),
    "report": ("report",),
    "templates": ("templates",),
    "heroes": ("hero", "party"),
    "servers": ("dashboard", "telegram", "mcp"),
    "storage": ("storage",),
    "doctor": ("doctor",),
    "daemon": ("daemon",),
}
_MODULE_BY_COMMAND = {name: module for module, names in _COMMANDS_BY_MODULE.items() for name in names}


class _LazyGroup(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(_MODULE_BY_COMMAND)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        if module := _MODULE_BY_COMMAND.get(cmd_name):
            return typer.main.get_group(import_module(f"cli.commands.{module}").app).commands[cmd_name]
        suggestion = format_suggestion(cmd_name, _MODULE_BY_COMMAND)
        raise UsageError(f"There is no command '{cmd_name}'.{suggestion} See `quest --help`.")


def _print_version(requested: bool) -> None:
    if requested:
        print(f"quest {version('quest')}")
        raise typer.Exit


app = create_app(cls=_LazyGroup)


@app.callback()
def open_client(
    ctx: typer.Context,
    directory: Annotated[Path | None, typer.Option("-C", metavar="DIR", help="The project to work on.")] = None,
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Take a party of coding agents through ordered levels."""
    ctx.obj = ctx.with_resource(ProjectClient(directory))


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app([os.fsencode(argument).decode(errors="replace") for argument in sys.argv[1:]], prog_name="quest")
    except QuestError as error:
        print_warning(str(error))
        sys.exit(error.exit_code)
    except OSError as error:
        print_warning(f"{error.filename}: {error.strerror}." if error.filename else str(error))
        sys.exit(1)
