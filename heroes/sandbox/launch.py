"""The bubblewrap command lines for a confined command and a confined agent.

An agent's process has the same mounts as a command, and they bind all its tools. It keeps the network and its login,
to reach its model, so its shell commands run in a nested sandbox that has neither. It starts without hooks, plugins
and MCP servers, which would run outside that nested sandbox.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from bus.errors import QuestError
from bus.specs import Agent
from heroes.drivers.base import DriverConfig
from heroes.sandbox import bubblewrap, claude, codex
from heroes.sandbox.agent_sandbox import AgentSandbox
from heroes.sandbox.confinement import Confinement
from heroes.sandbox.filesystem_layout import build_mount_table

_CONFIGURATORS = {"claude": claude.configure_sandbox, "codex": codex.configure_sandbox}


def confine_command(
    argv: Sequence[str], env: Mapping[str, str], confinement: Confinement
) -> tuple[list[str], dict[str, str]]:
    """Return the command and environment that run `argv` confined. It dies with the thread that starts it."""
    command = [*bubblewrap.build_base_command(env), *build_mount_table(confinement, env, argv).to_arguments()]
    if not confinement.has_capability("network"):
        command.append("--unshare-net")
    return [*command, "--chdir", str(confinement.workspace), "--", *argv], confinement.build_environment(env)


def require_confinable_agent(agent: Agent) -> None:
    if agent.driver not in (*_CONFIGURATORS, "builtin", "script", "python"):
        raise QuestError(
            f"Capabilities cannot be enforced for {agent.name}, because its shell cannot be isolated from its "
            "model key and the network. Use Claude Code, Codex or a script, or declare no capabilities."
        )


def confine_agent(config: DriverConfig, confinement: Confinement) -> DriverConfig:
    """Return a config with which the agent's usual driver runs it confined, in a new conversation."""
    require_confinable_agent(agent := config.agent)
    command = bubblewrap.build_base_command(config.env)
    if os.getuid() == 0:  # the kernel refuses a nested sandbox inside one whose user is root; files keep their owner
        command += ["--uid", "1000", "--gid", "1000"]
    nested_command = [command[0], *bubblewrap.NESTED_SANDBOX_ARGUMENTS, "--unshare-net"]
    if startup_error := bubblewrap.get_startup_error([*command, *bubblewrap.ROOT_MOUNT_ARGUMENTS, *nested_command]):
        raise QuestError(
            f"{agent.name} needs a nested sandbox, which bubblewrap cannot start here ({startup_error}). "
            f"{bubblewrap.USER_NAMESPACE_HINT}"
        )
    try:
        sandbox = AgentSandbox(config, confinement)
        _CONFIGURATORS[agent.driver](sandbox)
    except OSError as error:
        raise QuestError(f"Could not prepare the sandbox of {agent.name}: {error}") from error
    command += [*sandbox.mounts.to_arguments(), "--chdir", str(confinement.workspace), "--", *sandbox.command]
    confined_agent = structs.replace(agent, command=tuple(command))
    return replace(config, agent=confined_agent, env=sandbox.env, session_id=None, is_sandboxed=True)
