"""Decisions on a confined agent's permission requests. The sandbox enforces them; this gives the agent a reason."""

import os
from pathlib import Path

from heroes.drivers.base import AgentAction, PermissionDecision
from heroes.sandbox.confinement import AGENT_PRIVATE_DIRECTORY, PROTECTED_NAMES, TEMPORARY_DIRECTORY, Confinement


def authorize_confined_action(action: AgentAction, confinement: Confinement) -> PermissionDecision:
    if not (reason := _find_denial_reason(action, confinement)):
        return PermissionDecision(True)
    names = ", ".join(dict.fromkeys(("read", *confinement.capabilities)))
    return PermissionDecision(False, f"{reason} This stage has: {names}. Continue without it, or check in as blocked.")


def _find_denial_reason(action: AgentAction, confinement: Confinement) -> str | None:
    try:  # `Path.resolve` would leave a symlink unresolved after a loop, EACCES or ENAMETOOLONG
        paths = [Path(os.path.realpath(confinement.workspace / p, strict=os.path.ALLOW_MISSING)) for p in action.paths]
    except OSError as error:
        return f"Cannot resolve {', '.join(action.paths)}: {error.strerror}."
    match action.kind:
        case "shell":  # Codex, whose tool is not Bash, asks only in order to run a command unconfined
            return None if action.tool == "Bash" else "Commands cannot leave the sandbox."
        case "web":
            return None if confinement.has_capability("network") else f"{action.tool} needs the `network` capability."
        case "read":
            return next(filter(None, (_check_read(path, confinement) for path in paths)), None)
        case "edit" if paths:
            return next(filter(None, (_check_write(path, confinement) for path in paths)), None)
    return f"No capability covers {action.tool}."


def _check_read(path: Path, confinement: Confinement) -> str | None:
    visible_depth = _get_depth(path, confinement.workspace, *confinement.writable_paths, *confinement.readable_paths)
    hidden_depth = _get_depth(path, *confinement.hidden_paths, Path("/proc"), AGENT_PRIVATE_DIRECTORY)
    is_hidden = hidden_depth > visible_depth or path in confinement.hidden_env_files
    return f"{path} is hidden from this stage." if is_hidden else None


def _check_write(path: Path, confinement: Confinement) -> str | None:
    protected_paths = [confinement.workspace / name for name in PROTECTED_NAMES]
    denied_depth = _get_depth(path, *confinement.hidden_paths, *confinement.readable_paths, *protected_paths)
    if _get_depth(path, *confinement.writable_paths, TEMPORARY_DIRECTORY) > denied_depth:
        return None
    if _get_depth(path, *protected_paths):
        return f"Nothing under {' or '.join(PROTECTED_NAMES)} can be written."
    if _get_depth(path, confinement.workspace) <= denied_depth:
        return f"{path} is outside the workspace, $CRYSTL_STAGE_DIR and $TMPDIR."
    return None if confinement.has_capability("write-workspace") else f"Writing {path} needs `write-workspace`."


def _get_depth(path: Path, *roots: Path) -> int:
    """Return the component count of the innermost of `roots` that contains `path`, or 0 if none does."""
    return max((len(root.parts) for root in map(Path.resolve, roots) if path.is_relative_to(root)), default=0)
