"""The verbs as tools for a model: a name, a JSON Schema, and the argv for a call."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import jsonschema

from bus.errors import UsageError
from bus.text import require_text_size, to_single_line
from heroes.toolkit.verb_dispatch import VERB_COMMANDS

_JSON_TYPES = {"str": "string", "int": "integer", "boolean": "boolean"}
_STDIN_HELP_PATTERN = re.compile(r"; - [^.]*stdin")


class VerbTool:
    def __init__(self, command_path: tuple[str, ...], command: Any) -> None:
        self.command_path, self.name = command_path, "_".join(command_path)
        self.description: str = command.help
        # No file parameters: the server may run outside the agent's sandbox, and read files that the agent cannot.
        self._parameters = {
            param.opts[0].lstrip("-"): param for param in command.params if not param.name.endswith("_file")
        }
        takes_free_text = "ignore_unknown_options" in command.context_settings
        self.input_schema = {
            "type": "object",
            "properties": {name: _build_schema(param, takes_free_text) for name, param in self._parameters.items()},
            "required": [name for name, parameter in self._parameters.items() if parameter.required],
            "additionalProperties": False,
        }

    def build_argv(self, arguments: Mapping[str, Any]) -> list[str]:
        """Values follow `=` or `--`, so that none is parsed as an option."""
        values = {name: value for name, value in arguments.items() if value is not None}
        for error in jsonschema.Draft202012Validator(self.input_schema).iter_errors(values):
            raise UsageError(f"{error.path[0] if error.path else self.name}: {to_single_line(error.message)}.")
        options: list[str] = []
        positionals: list[str] = []
        for name, parameter in self._parameters.items():
            if (value := values.get(name, False)) is False:
                options += parameter.secondary_opts if name in values else ()
                continue
            strings = value if isinstance(value, list) else [str(value)]
            require_text_size(name, " ".join(strings))
            if any("\0" in string for string in strings):  # NUL separates the fields of a FIFO frame
                raise UsageError(f"{name}: the value contains a NUL character.")
            if parameter.param_type_name == "argument":
                positionals += strings
            else:
                options.append(parameter.opts[0] if value is True else f"{parameter.opts[0]}={value}")
        return [*self.command_path, *options, "--", *positionals]


def _build_schema(parameter: Any, takes_free_text: bool) -> dict[str, Any]:
    schema: dict[str, Any] = {"type": _JSON_TYPES[parameter.type.name]}
    if parameter.nargs == -1 and not takes_free_text:  # free text is a list only because a shell splits it
        schema = {"type": "array", "items": schema}
    return schema | {"description": _STDIN_HELP_PATTERN.sub("", parameter.help)}


def _build_tools(commands: Mapping[str, Any], *parent_path: str) -> Iterator[VerbTool]:
    for name, command in commands.items():
        if subcommands := getattr(command, "commands", None):
            yield from _build_tools(subcommands, *parent_path, name)
        else:
            yield VerbTool((*parent_path, name), command)


VERB_TOOLS = {tool.name: tool for tool in _build_tools(VERB_COMMANDS)}
