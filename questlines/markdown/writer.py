"""Formats a questline as markdown that parses back to the same questline.

A string is written as markdown text only if `split_sections` returns it unchanged. Otherwise it is written as a
YAML value, which can represent any string.
"""

import re
import sys
from typing import Any

import yaml

from bus.durations import format_duration
from bus.specs import GateCommand, GateSpec, Level, Questline
from questlines.definitions.conditions import format_condition
from questlines.markdown.sections import MarkdownStructureError, split_sections

# A fast path, because parsing is slow. The parser preserves text whose lines all start with a letter, unless it has
# a `#` (which can close a heading), a NUL, or whitespace at either end.
_POSSIBLE_MARKUP = re.compile(r"^([^\w\n]|[\d_])|#|\0|\s\Z|\A\n", re.MULTILINE)


def format_markdown(questline: Questline) -> str:
    data = _omit_empty(party=questline.party, heroes=list(questline.heroes), fixed=questline.fixed)
    heading, text = _format_section("#", data, name=questline.name, description=questline.description)
    front_matter = f"---\n{_dump_yaml(data)}---\n" if data else ""
    levels = (_format_level(level, position) for position, level in enumerate(questline.levels, 1))
    return "\n\n".join(filter(None, (front_matter + heading, text, *levels))) + "\n"


def _format_level(level: Level, position: int) -> str:
    defaults = _LEVEL_DEFAULTS | {"id": f"level-{position}"}
    data = {key: value for key, value in _serialize_level(level).items() if value != defaults[key]}
    heading, text = _format_section("##", data, title=level.title, brief=level.brief)
    return "\n".join(filter(None, (heading, _format_level_block(data) if data else "", text)))


def _format_section(marker: str, data: dict[str, Any], **heading_and_text: str) -> tuple[str, str]:
    """Return a heading line and its text. A value that would not round-trip goes into `data` under its keyword."""
    (heading_key, heading), (text_key, text) = heading_and_text.items()
    if not _can_round_trip(marker, heading, ""):
        data[heading_key] = heading
        heading = " ".join("".join(char if char.isprintable() else " " for char in heading).split())
    if not _can_round_trip(marker, "Title", text):
        data[text_key], text = text, ""
    return f"{marker} {heading}", text


def _can_round_trip(marker: str, heading: str, text: str) -> bool:
    """Return whether the reader preserves `heading` and `text`, and still finds the next level."""
    if "\r" in heading or "\r" in text:  # newlines are normalized when a file is read
        return False
    if "\n" not in heading and not (_POSSIBLE_MARKUP.search(heading) or _POSSIBLE_MARKUP.search(text)):
        return True
    try:
        sections = split_sections(f"{marker} {heading}\n{text}\n\n## Next")
    except MarkdownStructureError:
        return False
    parsed = [(section.heading, section.text, section.level_blocks) for section in sections[len(marker) - 1 :]]
    return parsed == [(heading, text, []), ("Next", "", [])]


def _serialize_level(level: Level) -> dict[str, Any]:
    return {
        "id": level.id,
        "roster": list(level.roster),
        "timeout": format_duration(level.timeout),
        "retries": level.retries,
        "when": level.when and format_condition(level.when),
        "reads": [_omit_empty(stage=read.stage, path=read.path) for read in level.reads],
        "writes": list(level.writes),
        "accept": level.accept and _serialize_gate(level.accept),
        "verify": level.verify,
        "tests": level.tests,
        "read_only": level.read_only,
        "on_blocked": level.on_blocked,
        "effects": level.effects,
        "permissions": _serialize_permissions(level.capabilities),
    }


def _serialize_gate(gate: GateSpec) -> dict[str, Any]:
    schemas = {schema.artifact: schema.source for schema in gate.schemas}
    command = gate.command and _serialize_command(gate.command)
    return _omit_empty(files=list(gate.files), non_empty=list(gate.non_empty), schema=schemas, command=command)


def _serialize_command(command: GateCommand) -> str | dict[str, Any]:
    if command == GateCommand(command.run):
        return command.run
    permissions = _serialize_permissions(command.capabilities)
    return _omit_empty(run=command.run, timeout=format_duration(command.timeout), permissions=permissions)


def _serialize_permissions(capabilities: tuple[str, ...] | None) -> dict[str, Any] | None:
    return None if capabilities is None else {"capabilities": list(capabilities)}


def _omit_empty(**data: Any) -> dict[str, Any]:
    return {key: value for key, value in data.items() if value}


_LEVEL_DEFAULTS = _serialize_level(Level("", "", ""))


def _format_level_block(data: dict[str, Any]) -> str:
    text = _dump_yaml(data)
    fence = "`" + max(["``", *re.findall("`+", text)], key=len)
    return f"{fence}level\n{text}{fence}"


class _YamlDumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        # Only double quotes preserve every character: YAML also treats NEL, U+2028 and U+2029 as line breaks.
        style = '"' if not data.replace("\n", "").isprintable() else "|" if "\n" in data else None
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    def represent_flow_list(self, items: list[Any]) -> yaml.Node:
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=True)


_YamlDumper.add_representer(str, _YamlDumper.represent_str)
_YamlDumper.add_representer(list, _YamlDumper.represent_flow_list)


def _dump_yaml(data: dict[str, Any]) -> str:
    return yaml.dump(data, Dumper=_YamlDumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)
