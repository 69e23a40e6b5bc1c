"""Converting an ACP tool call to an action that shows everything that the call would do."""

import json

from acp import schema

from heroes.drivers.acp.dialects.standard import AcpDialect
from heroes.drivers.base import AgentAction, format_unified_diff


def parse_tool_call(call: schema.ToolCallUpdate, dialect: AcpDialect) -> AgentAction:
    return dialect.refine_action(_parse_standard_fields(call, dialect), call)


def _parse_standard_fields(call: schema.ToolCallUpdate, dialect: AcpDialect) -> AgentAction:
    tool, title = call.name or call.kind or "tool", call.title or ""
    arguments = call.raw_input if isinstance(call.raw_input, dict) else {}
    edits = [part for part in call.content or () if isinstance(part, schema.FileEditToolCallContent)]
    paths = tuple(dict.fromkeys(target.path for targets in (call.locations or [], edits) for target in targets))
    summary = f"{title} {json.dumps(arguments, ensure_ascii=False)}" if arguments else title
    description = "\n".join(
        filter(None, (summary, *(path for path in paths if path not in (title, *arguments.values()))))
    )
    match call.kind, arguments:
        case "execute", {"command": str(command)}:
            directory = dialect.resolve_directory(str(arguments.get("workdir") or arguments.get("cwd") or ""))
            return AgentAction(
                "shell", tool, command, directory=directory, reason=str(arguments.get("description", ""))
            )
        case "execute", _ if dialect.is_title_command:
            return AgentAction("shell", tool, title)
        case "edit" | "delete" | "move", _:
            diff = "".join(format_unified_diff(edit.path, edit.old_text or "", edit.new_text) for edit in edits)
            is_diff_complete = call.kind == "edit" and edits and {edit.path for edit in edits}.issuperset(paths)
            detail = diff if is_diff_complete else "\n".join(filter(None, (description, diff)))
            return AgentAction("edit", tool, detail, paths)
        case "read" | "search", _:
            return AgentAction("read", tool, description, paths)
        case "fetch", _:
            return AgentAction("web", tool, description)
    return AgentAction("other", tool, description)
