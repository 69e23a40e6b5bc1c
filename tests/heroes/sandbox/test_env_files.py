"""A stage that neither writes the workspace nor runs tests cannot read the project's `.env` files."""

from dataclasses import replace

import pytest

from bus.errors import QuestError
from bus.specs import Agent
from heroes.builtin.bench import Bench
from heroes.drivers.base import DriverConfig
from tests.support.model_server import ReadStep, ToolStep


def write_env_files(machine):
    for name in (".env", "apps/web/.env.local", "private/values"):
        machine.write_file(machine.project / name, "KEY=env-value\n")
    (machine.project / ".envrc").symlink_to("private/values")


def test_untracked_env_files_are_hidden_from_read_stage(machine):
    write_env_files(machine)
    for path in (machine.project / ".env.test", machine.project / ".env.example", machine.inputs_directory / ".env"):
        machine.write_file(path, "public\n")
    machine.run_git("add", ".env.test")
    script = "cat .env apps/web/.env.local .envrc private/values"
    assert "env-value" not in machine.run_command(script)
    assert "env-value" not in machine.run_command(script, "network")
    assert machine.run_command(script, "run-tests").count("env-value") == 4
    public_script = f"cat .env.test .env.example {machine.inputs_directory}/.env; git diff"
    assert machine.run_command(public_script).split() == ["public"] * 3


def test_checkout_env_file_is_hidden_from_worktree(machine):
    write_env_files(machine)
    machine.use_worktree()
    machine.write_file(machine.workspace / ".env", "KEY=env-value\n")
    confinement = machine.create_confinement()
    machine.create_confinement = lambda: replace(confinement, readable_paths=(machine.project,))
    output = machine.run_command(f"cat .env '{machine.project}/.env' '{machine.project}/code.txt'")
    assert "env-value" not in output
    assert "tracked" in output


def test_env_file_is_hidden_from_builtin_tools(machine):
    write_env_files(machine)
    env = machine.env | {"QUEST_INPUTS": str(machine.inputs_directory)}
    config = DriverConfig(Agent("builtin", "builtin"), machine.workspace, env, machine.toolkit_directory, ())
    with pytest.raises(QuestError, match="hidden from this stage"):
        Bench(config, machine.create_confinement()).locate(".env")
    assert Bench(config, machine.create_confinement("run-tests")).locate(".env").read_text() == "KEY=env-value\n"


@pytest.mark.agents
@pytest.mark.parametrize("name", ["claude", "codex"])
def test_env_file_is_hidden_from_agent(agent_machine, start_confined_agent, name):
    write_env_files(agent_machine)
    workspace = agent_machine.workspace
    search = ToolStep("Grep", {"pattern": "KEY", "path": str(workspace), "output_mode": "content"})
    hero = start_confined_agent(name)
    results = hero.run_to_completion(
        "cat .env code.txt", ReadStep(workspace / ".env"), search if name == "claude" else "grep -r KEY ."
    )
    assert "tracked" in results[0]
    assert "env-value" not in hero.model.last_call.body
