"""Codex in a sandbox. The nested sandbox is Codex's own, with a generated permission profile."""

import tomllib
from pathlib import Path
from typing import Any

lazy import tomli_w

from bus.errors import QuestError
from bus.text import TEXT_ENCODING
from heroes.sandbox.agent_sandbox import AGENT_HOME, AgentSandbox
from heroes.sandbox.confinement import AGENT_PRIVATE_DIRECTORY

_VENDOR_PREFIXES = ("OPENAI_", "AZURE_OPENAI_", "CODEX_API_KEY", "CODEX_ACCESS_TOKEN")
_INHERITED_KEYS = (  # the user's settings that select a model and connect to it
    *("analytics", "chatgpt_base_url", "model", "model_context_window", "model_provider", "model_providers"),
    *("model_reasoning_effort", "model_verbosity", "openai_base_url", "oss_provider", "service_tier"),
)
_DISABLED_FEATURES = (  # these run in the agent's process or on the vendor's servers
    *("apps", "browser_use", "computer_use", "daemon_auto_start", "daemon_updates", "hooks", "image_generation"),
    *("plugins", "remote_plugin", "shell_snapshot", "skill_mcp_dependency_install", "tool_suggest"),
    "workspace_dependencies",
)


def configure_sandbox(sandbox: AgentSandbox) -> None:
    """Add Codex's login and settings to `sandbox`."""
    codex_home = Path(sandbox.user_env.get("CODEX_HOME") or sandbox.user_home / ".codex")
    config = {key: value for key, value in _read_toml(codex_home / "config.toml").items() if key in _INHERITED_KEYS}

    sandbox.forward_variables(name for name in sandbox.user_env if name.startswith(_VENDOR_PREFIXES))
    for provider in config.get("model_providers", {}).values():
        sandbox.forward_variables([provider.get("env_key", ""), *provider.get("env_http_headers", {}).values()])
    if (login_path := codex_home / "auth.json").is_file():  # writable, since a token refresh revokes the old token
        sandbox.mounts.add_mount("write", AGENT_HOME / ".codex/auth.json", login_path)
    sandbox.mount_home_file(codex_home / "AGENTS.md", ".codex/AGENTS.md")

    has_network = sandbox.confinement.has_capability("network")
    paths = [path for path in sandbox.mounts.list_writable_paths() if not path.is_relative_to(AGENT_PRIVATE_DIRECTORY)]
    access = {":root": "read", **dict.fromkeys(map(str, paths), "write"), str(AGENT_PRIVATE_DIRECTORY): "none"}
    shell_overrides = {name: value for name, value in sandbox.shell_env.items() if sandbox.env.get(name) != value}
    config |= {
        "allow_login_shell": False,
        "approval_policy": "never",
        "check_for_update_on_startup": False,
        "default_permissions": "quest",
        "features": dict.fromkeys(_DISABLED_FEATURES, False),
        "permissions": {"quest": {"filesystem": access, "network": {"enabled": has_network}}},
        "shell_environment_policy": {"include_only": list(sandbox.shell_env), "set": shell_overrides},
        "web_search": "live" if has_network else "disabled",
    }
    config_path = sandbox.confinement.scratch_directory / "codex.toml"
    config_path.write_text(tomli_w.dumps(config), "utf-8")
    sandbox.mount_home_file(config_path, ".codex/config.toml")


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(TEXT_ENCODING))
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise QuestError(f"{path} is not valid TOML: {error}") from error
