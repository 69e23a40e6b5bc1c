"""Claude Code's own sandbox, in which a command needs no approval unless the user's settings say so."""

import re

from heroes.auto_approval import list_protected_paths
from heroes.drivers.agent_process import JsonMessage
from heroes.drivers.base import DriverConfig

_SHELL_RULE = re.compile(r"Bash(?:\((.*)\))?", re.DOTALL)
_LITERAL_PROGRAM = re.compile(r"[^\s:*]*")


def build_sandbox_settings(config: DriverConfig) -> JsonMessage:
    """These add to the user's settings, whose ask and deny rules still apply."""
    filesystem = {"denyWrite": [f"/{path}" for path in list_protected_paths(config)]}
    options = dict.fromkeys(("enabled", "autoAllowBashIfSandboxed", "failIfUnavailable"), True)
    return {"sandbox": options | {"filesystem": filesystem}}


def is_ordinary_command(request: JsonMessage, settings: JsonMessage) -> bool:
    """Return whether Claude Code asks only because it cannot parse a command that will run in the sandbox.

    It then cannot apply the user's `settings` either, so a command that mentions a program in them is not ordinary.
    """
    arguments, sandbox = request["input"], settings.get("sandbox", {})
    if (request["tool_name"], request.get("decision_reason_type")) != ("Bash", "other"):
        return False
    if arguments.get("dangerouslyDisableSandbox") or not sandbox.get("enabled"):
        return False
    rules = (rule for name in ("ask", "deny") for rule in settings.get("permissions", {}).get(name, ()))
    patterns = [match[1] or "" for match in map(_SHELL_RULE.fullmatch, rules) if match]
    programs = (_LITERAL_PROGRAM.findall(pattern)[0] for pattern in (*patterns, *sandbox.get("excludedCommands", ())))
    return not any(program in arguments["command"] for program in programs)
