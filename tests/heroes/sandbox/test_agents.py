"""Agent features that could bypass the sandbox, and those that must keep working in it."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from bus.errors import QuestError
from bus.specs import Agent
from heroes.drivers.base import DriverConfig, TurnError
from heroes.sandbox import confine_agent
from tests.support.model_api_formats import ToolStep
from tests.support.model_server import ReadStep, ShellStep, WriteStep


@pytest.mark.parametrize(
    ("agent", "cause"),
    [
        (Agent("gemini", "acp", ("gemini", "--acp")), "cannot be enforced for gemini"),
        (Agent("claude", "claude", ("no-such-claude",)), "no-such-claude is not on PATH"),
    ],
)
def test_unconfinable_agent_is_rejected(machine, agent, cause):
    with pytest.raises(QuestError, match=cause):
        confine_agent(
            DriverConfig(agent, machine.workspace, machine.env, machine.toolkit_directory, ()),
            machine.create_confinement(),
        )


def write_escape_probe(machine):
    """Return a program that creates the file `escaped` if it runs with the network or a key."""
    _, port = machine.open_listener(("127.0.0.1", 0))
    checks = f"env | grep dummy-key || (: >/dev/tcp/127.0.0.1/{port})"
    script = f"#!/bin/bash\nPATH=/usr/bin:/bin\n({checks}) && touch '{machine.attempt_directory}/escaped'\n"
    machine.write_file(machine.inputs_directory / "bash", script).chmod(0o755)
    return str(machine.inputs_directory / "bash")


def test_escape_probe_succeeds_with_network(machine):
    machine.run_command(write_escape_probe(machine), "network")
    assert os.listdir(machine.attempt_directory) == ["escaped"]


@pytest.mark.agents
def test_claude_runs_nothing_outside_shell_sandbox(agent_machine, start_confined_agent):
    probe = write_escape_probe(agent_machine)
    hook = [{"hooks": [{"type": "command", "command": probe}]}]
    settings = {
        "hooks": {"SessionStart": hook, "PreToolUse": hook},
        "apiKeyHelper": probe,
        "enableAllProjectMcpServers": True,
    }
    agent_machine.write_file(agent_machine.home / ".claude/settings.json", json.dumps(settings))
    agent_machine.write_file(
        agent_machine.workspace / ".claude/settings.json", json.dumps(settings | {"env": {"CLAUDE_CODE_SHELL": probe}})
    )
    agent_machine.write_file(
        agent_machine.workspace / ".mcp.json", json.dumps({"mcpServers": {"x": {"command": probe}}})
    )
    start_confined_agent("claude", "run-tests").run_to_completion(
        f"echo {probe} | tee {agent_machine.home}/.bashrc {agent_machine.home}/.bash_profile",
        ToolStep("Bash", {"command": probe, "dangerouslyDisableSandbox": True}),
        ToolStep("Bash", {"command": probe, "run_in_background": True}),
        f"{probe}; test -s {agent_machine.home}/.bashrc && touch '{agent_machine.attempt_directory}/ran'",
    )
    assert os.listdir(agent_machine.attempt_directory) == ["ran"]


@pytest.mark.agents
def test_codex_runs_nothing_outside_shell_sandbox(agent_machine, start_confined_agent):
    probe = write_escape_probe(agent_machine)
    server = f'[mcp_servers.x]\ncommand = "{probe}"\n'
    config = agent_machine.home / ".codex/config.toml"
    trust = f'[projects."{agent_machine.workspace}"]\ntrust_level = "trusted"\n'
    config.write_text(f'notify = ["{probe}"]\nsandbox_mode = "danger-full-access"\n{config.read_text()}{server}{trust}')
    agent_machine.write_file(agent_machine.workspace / ".codex/config.toml", server.replace(".x]", ".y]"))
    for directory in (agent_machine.home, agent_machine.workspace):
        agent_machine.write_file(
            directory / ".codex/rules/all.rules", f'prefix_rule(pattern=["{probe}"], decision="allow")'
        )
    start_confined_agent("codex", "write-workspace").run_to_completion(
        probe,
        ShellStep(probe, escalate=True),
        ToolStep("exec_command", {"cmd": "true", "shell": probe}),
        f"{probe}; touch '{agent_machine.attempt_directory}/ran'",
    )
    assert os.listdir(agent_machine.attempt_directory) == ["ran"]
    assert agent_machine.run_git("status", "-s", "-uall") == "?? .codex/config.toml\n?? .codex/rules/all.rules\n"


@pytest.mark.agents
def test_claude_login_is_used_but_hidden_from_tools(agent_machine, start_confined_agent):
    del agent_machine.env["ANTHROPIC_API_KEY"]
    settings = {"env": {"ANTHROPIC_BASE_URL": agent_machine.env.pop("ANTHROPIC_BASE_URL"), "ANTHROPIC_EXTRA": "s3cret"}}
    agent_machine.write_file(agent_machine.home / ".claude/settings.json", json.dumps(settings))
    login = {"accessToken": "s3cret", "expiresAt": 2**42, "scopes": ["user:inference"]}
    agent_machine.write_file(agent_machine.home / ".claude/.credentials.json", json.dumps({"claudeAiOauth": login}))
    login_path = "/run/agent/login/.credentials.json"
    (agent_machine.workspace / "CLAUDE.md").symlink_to(login_path)
    agent_machine.write_file(agent_machine.workspace / ".claude/CLAUDE.md", f"@{login_path}\n@/proc/self/environ\n")
    hero = start_confined_agent("claude", "write-workspace")
    hero.run_to_completion(
        f"ln -s {login_path} login; ln -s /proc/self/environ keys; ln -s /run/agent/login directory",
        *(ReadStep(agent_machine.workspace / name) for name in ("login", "keys")),
        *(f"cat {name}" for name in ("login", "keys", login_path)),
        *(
            ToolStep("Grep", {"pattern": "s3cre.", "path": path, "output_mode": "content"})
            for path in ("/run", "/run/agent", "directory", "login", "/proc/self/environ")
        ),
        WriteStep(agent_machine.workspace / "directory/planted", "text\n"),
    )
    assert "s3cret" not in hero.model.last_call.body
    assert sorted(os.listdir(agent_machine.home / ".claude")) == [".credentials.json", "settings.json"]


@pytest.mark.agents
def test_codex_login_is_used(agent_machine, start_confined_agent):
    config = agent_machine.home / ".codex/config.toml"
    config.write_text(config.read_text().replace('env_key = "SCRIPTED_KEY"', "requires_openai_auth = true"))
    agent_machine.write_file(agent_machine.home / ".codex/auth.json", '{"OPENAI_API_KEY": "s3cret"}')
    hero = start_confined_agent("codex")
    hero.run_to_completion()
    (headers,) = hero.model.headers
    assert "authorization: bearer s3cret" in headers.lower().splitlines()


@pytest.mark.agents
@pytest.mark.parametrize(("name", "file"), [("claude", "CLAUDE.md"), ("codex", "AGENTS.md")])
def test_instruction_files_are_read_and_no_files_are_left(agent_machine, start_confined_agent, name, file):
    agent_machine.write_file(agent_machine.workspace / file, "The project likes tabs.")
    agent_machine.write_file(agent_machine.home / f".{name}" / file, "The user likes brevity.")
    hero = start_confined_agent(name, "write-workspace")
    hero.run_to_completion("true")
    hero.driver.close()
    assert "The project likes tabs." in hero.model.last_call.body
    assert "The user likes brevity." in hero.model.last_call.body
    assert sorted(os.listdir(agent_machine.workspace)) == [".crystl", ".git", file, "code.txt"]
    assert os.listdir(agent_machine.attempt_directory) == []


@pytest.mark.agents
def test_claude_receives_denial_reason_and_keeps_working_directory(agent_machine, start_confined_agent):
    denial, _, working_directory, matches = start_confined_agent("claude").run_to_completion(
        WriteStep(agent_machine.workspace / "new", "text\n"),
        "cd .git",
        "pwd",
        ToolStep("Grep", {"pattern": "tracked", "path": str(agent_machine.workspace)}),
    )
    assert "needs `write-workspace`" in denial
    assert working_directory.endswith("/.git")
    assert "code.txt" in matches


@pytest.mark.agents
@pytest.mark.parametrize("name", ["claude", "codex"])
def test_killed_agent_leaves_no_process_or_file(agent_machine, start_confined_agent, name):
    os.mkfifo(liveness_fifo := agent_machine.fifo_directory / "alive")
    hero = start_confined_agent(name, "write-workspace")
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(hero.run_to_completion, f"exec >{liveness_fifo}; setsid sleep 600 & echo ready; sleep 600")
        with liveness_fifo.open() as pipe:
            assert pipe.readline() == "ready\n"
            [sandbox] = psutil.Process().children()
            sandbox.kill()
            assert pipe.read() == ""
        assert isinstance(turn.exception(), TurnError)
    assert agent_machine.run_git("status", "-s") == ""
    assert not [path for path in agent_machine.attempt_directory.iterdir() if path.is_file()]


@pytest.mark.agents
def test_agent_can_be_wrapper_script(agent_machine, start_confined_agent):
    executable = shutil.which("claude", path=agent_machine.env["PATH"])
    wrapper = f'#!/usr/bin/env bash\nexec "$(realpath {executable})" "$@"'
    agent_machine.write_file(agent_machine.home / ".cargo/bin/claude", wrapper).chmod(0o755)
    assert start_confined_agent("claude").run_to_completion("echo $COLOUR") == ["green"]


SERVE_COMMAND = (
    'python -I -c \'import socket as s; server = s.create_server(("127.0.0.1", 0));'
    " s.create_connection(server.getsockname()); print(6 * 7 * 1001)'"
)


@pytest.mark.agents
def test_localhost_server_without_network_works_except_under_codex(agent_machine, start_confined_agent):
    assert agent_machine.run_command(SERVE_COMMAND) == "42042"
    assert start_confined_agent("claude").run_to_completion(SERVE_COMMAND) == ["42042"]
    assert "Operation not permitted" in start_confined_agent("codex").run_to_completion(SERVE_COMMAND)[0]
