"""Executing a verb's argv. Help and errors are returned as text, since the host's stdout is not the caller's."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import typer

from bus.errors import UsageError
from heroes.toolkit.caller import VerbCaller
from heroes.toolkit.verbs import toolkit_app

VERB_COMMANDS: Mapping[str, Any] = typer.main.get_group(toolkit_app).commands


def execute_verb(argv: Sequence[str], caller: VerbCaller) -> str:
    name, *arguments = argv
    if re.fullmatch(r"(complete|status|ready|abort|nothing|--[a-z]+)\r", argv[-1]):
        raise UsageError("This line ends in a carriage return. Save the script with LF line endings, not CRLF.")
    command = VERB_COMMANDS[name]
    name = "quest stage" if name == "stage" else name
    if subcommands := getattr(command, "commands", None):
        if not arguments or arguments[0] not in subcommands:
            usage = command.get_help(typer.Context(command, info_name=name))
            if arguments[:1] in (["--help"], ["-h"]):
                return str(usage)
            raise UsageError(
                f"There is no `{name} {arguments[0]}`. Use {', '.join(subcommands)}." if arguments else usage
            )
        name, command = f"{name} {arguments[0]}", subcommands[arguments.pop(0)]
    if "--help" in arguments[: arguments.index("--") if "--" in arguments else None]:
        return str(command.get_help(typer.Context(command, info_name=name)))
    try:
        with command.make_context(name, arguments, obj=caller) as context:
            return str(command.invoke(context))
    except typer.TyperException as error:
        raise UsageError(f"{error.format_message()} See `{name} --help`.") from None
