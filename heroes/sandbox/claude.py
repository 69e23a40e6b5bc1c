"""Claude Code in a sandbox. Its shell is a wrapper script that starts the nested sandbox."""

import json
import os
import shlex
import shutil
from pathlib import Path
from typing import Any

from bus.errors import QuestError
from heroes.sandbox.agent_sandbox import PROGRAMS_DIRECTORY, AgentSandbox
from heroes.sandbox.bubblewrap import NESTED_SANDBOX_ARGUMENTS
from heroes.sandbox.confinement import AGENT_PRIVATE_DIRECTORY

_LOGIN_PATH = AGENT_PRIVATE_DIRECTORY / "login"
_SHELL_PATH = PROGRAMS_DIRECTORY / "confined-bash"  # Claude Code requires "bash" or "zsh" in the shell's name
_TOOLS = "Bash,Edit,Glob,Grep,NotebookEdit,Read,TaskStop,Write"
_VENDOR_PREFIXES = ("ANTHROPIC_", "AWS_", "CLAUDE_CODE_OAUTH_", "CLAUDE_CODE_CLIENT_")
# The file tools run in the agent's process, from which these paths cannot be hidden.
_DENY_RULES = (f"Read(/{_LOGIN_PATH}/**)", "Read(//proc/**)", f"Edit(/{AGENT_PRIVATE_DIRECTORY}/**)", "Edit(//proc/**)")


def configure_sandbox(sandbox: AgentSandbox) -> None:
    """Add Claude Code's login, settings, shell and arguments to `sandbox`."""
    custom_directory = sandbox.user_env.get("CLAUDE_CONFIG_DIR")
    config_directory = Path(custom_directory or sandbox.user_home / ".claude")
    user_settings = _read_json(config_directory / "settings.json")

    sandbox.forward_variables(name for name in sandbox.user_env if name.startswith(_VENDOR_PREFIXES))
    for name, value in user_settings.get("env", {}).items():
        if name.startswith((*_VENDOR_PREFIXES, "CLAUDE_CODE_")):
            sandbox.env[name] = str(value)
    if api_key := _read_json(Path(custom_directory or sandbox.user_home, ".claude.json")).get("primaryApiKey"):
        sandbox.env.setdefault("ANTHROPIC_API_KEY", api_key)
    _mount_login(sandbox, Path(sandbox.user_env.get("CLAUDE_SECURESTORAGE_CONFIG_DIR") or config_directory))
    sandbox.mount_home_file(config_directory / "CLAUDE.md", ".claude/CLAUDE.md")

    sandbox.add_program(_SHELL_PATH.name, _build_shell_script(sandbox))
    sandbox.env |= {
        "SHELL": str(_SHELL_PATH),
        "CLAUDE_CODE_SHELL": str(_SHELL_PATH),
        "CLAUDE_CODE_DISABLE_IN_PROCESS_SHELL_READS": "1",
        "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1",
        "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
        "DISABLE_AUTOUPDATER": "1",
    }
    settings = {"disableAllHooks": True, "permissions": {"deny": _DENY_RULES}}
    settings |= {key: user_settings[key] for key in ("model", "effortLevel") if key in user_settings}
    sandbox.command += [
        "--setting-sources=user",  # from its empty home; a project's settings can run commands
        f"--settings={json.dumps(settings)}",
        "--strict-mcp-config",
        "--disable-slash-commands",
        f"--tools={_TOOLS}{',WebFetch,WebSearch' if sandbox.confinement.has_capability('network') else ''}",
        f"--add-dir={sandbox.confinement.workspace}",  # for its CLAUDE.md
    ]


def _mount_login(sandbox: AgentSandbox, directory: Path) -> None:
    """A token refresh revokes the old token, so it must reach the user's own file.

    That takes a rename and a lock in `directory`, so it is mounted writable, with its other entries masked.
    """
    if not (directory / ".credentials.json").exists():
        return
    sandbox.mounts.add_mount("write", _LOGIN_PATH, directory)
    for entry in directory.iterdir():
        if not (entry.name.startswith(".") or entry.name.endswith(".lock") or entry.is_symlink()):
            sandbox.mounts.add_mount("hide" if entry.is_dir() else "read", _LOGIN_PATH / entry.name, Path(os.devnull))
    sandbox.env["CLAUDE_SECURESTORAGE_CONFIG_DIR"] = str(_LOGIN_PATH)


def _build_shell_script(sandbox: AgentSandbox) -> str:
    if not (bash := shutil.which("bash", path=os.defpath) or shutil.which("bash", path=sandbox.user_env.get("PATH"))):
        raise QuestError("Claude Code needs bash, which is not on PATH. Install it.")
    command = [str(PROGRAMS_DIRECTORY / "bwrap"), *NESTED_SANDBOX_ARGUMENTS, "--tmpfs", str(AGENT_PRIVATE_DIRECTORY)]
    if not sandbox.confinement.has_capability("network"):
        command.append("--unshare-net")
    # Passed by name where possible, so that the environment is not written to disk.
    assignments = " ".join(
        f'{name}="${name}"' if sandbox.env.get(name) == value else shlex.quote(f"{name}={value}")
        for name, value in sandbox.shell_env.items()
        if name.isascii() and name.isidentifier()
    )
    drop_login_flag = 'for arg; do shift; [ "$arg" = -l ] || set -- "$@" "$arg"; done'  # `-l` would reset PATH
    return f'{drop_login_flag}\nexec /usr/bin/env -i {assignments} {shlex.join([*command, "--", bash])} "$@"'


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes().strip() or b"{}"))
    except FileNotFoundError:
        return {}
    except (TypeError, ValueError) as error:
        raise QuestError(f"{path} is not a JSON object: {error}") from error
