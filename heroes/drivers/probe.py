"""Checking whether an agent is usable, without a model call."""

import re
import shutil
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from bus.model_providers import find_setup_problem
from bus.specs import Agent
from bus.system.processes import run_command
from bus.text import TEXT_ENCODING, decode_text, to_single_line

PROBE_TIMEOUT_SECONDS = 20.0  # for each of at most two commands
_VERSION_PATTERN = re.compile(r"\d+\.\d+[\w.+-]*")


class AgentProbeResult(Struct, frozen=True):
    is_usable: bool
    version: str | None
    message: str


def probe_agent(agent: Agent, env: Mapping[str, str]) -> AgentProbeResult:
    if agent.driver == "builtin":
        if problem := find_setup_problem(agent, env):
            return AgentProbeResult(False, None, problem)
        return AgentProbeResult(True, None, f"uses {agent.model}, which is first called at the first turn")
    if agent.driver == "python":
        return AgentProbeResult(True, None, "needs no program")
    if not shutil.which(agent.command[0], path=env.get("PATH")):
        return AgentProbeResult(False, None, f"not installed: {agent.command[0]} is not on PATH")
    if agent.driver == "script":  # `--version` would run the script
        return AgentProbeResult(True, None, "installed")
    version = None
    try:
        exit_code, output = _run_probe_command([*agent.command, "--version"], env)
        if exit_code:
            return AgentProbeResult(False, None, f"--version failed: {to_single_line(output)}")
        version = match[0] if (match := _VERSION_PATTERN.search(output)) else None
        is_usable, message = _check_login(agent, env)
    except TimeoutError:
        return AgentProbeResult(False, version, f"timed out after {PROBE_TIMEOUT_SECONDS:g} s")
    except OSError as error:
        return AgentProbeResult(False, version, f"does not run: {error.strerror}")
    return AgentProbeResult(is_usable, version, message)


def _check_login(agent: Agent, env: Mapping[str, str]) -> tuple[bool, str]:
    if agent.driver == "acp":
        return True, "installed; its login is checked at the first turn"
    if agent.driver == "claude":
        status_arguments, login_command = ("auth", "status"), "auth login"
    elif provider := _read_codex_provider(env):
        return True, f"uses the provider {provider}, whose key is checked at the first turn"
    else:
        status_arguments, login_command = ("login", "status"), "login"
    exit_code, _ = _run_probe_command([*agent.command, *status_arguments], env)
    return (False, f"not logged in: run `{agent.command[0]} {login_command}`") if exit_code else (True, "logged in")


def _read_codex_provider(env: Mapping[str, str]) -> str | None:
    """Return the name of the user's custom provider, for which Codex needs no login."""
    codex_home = env.get("CODEX_HOME") or Path(env.get("HOME", ""), ".codex")
    try:
        provider = tomllib.loads(Path(codex_home, "config.toml").read_text(TEXT_ENCODING)).get("model_provider")
    except OSError, ValueError:
        return None
    return None if provider == "openai" else provider


def _run_probe_command(argv: Sequence[str], env: Mapping[str, str]) -> tuple[int, str]:
    exit_code, output, _ = run_command(argv, env=env, timeout_seconds=PROBE_TIMEOUT_SECONDS, merge_stderr=True)
    if exit_code is None:
        raise TimeoutError
    return exit_code, decode_text(output)
