"""What each capability allows and denies, with the same probe for a script, Claude Code and Codex."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.support.agents import REPOSITORY_ROOT
from tests.support.model_server import ReadStep, WriteStep

BASE_OPERATIONS = {
    "read-workspace",
    "read-inputs",
    "read-history",
    "environment",
    "toolchain",
    "verb",
    "attempt",
    "scratch",
}
ALLOWED_OPERATIONS = {
    "read": BASE_OPERATIONS,
    "write-workspace": BASE_OPERATIONS | {"workspace"},
    "run-tests": BASE_OPERATIONS | {"workspace", "home-cache"},
    "network": BASE_OPERATIONS | {"connect"},
    "push": BASE_OPERATIONS,  # the coordinator pushes
}


def write_probe(machine):
    """Return a command that prints each operation that succeeds, and the names of all its operations."""
    machine.write_file(machine.workspace / ".crystl/config.json", "{}")
    machine.write_file(machine.home / ".claude/.credentials.json", '{"unused": "s3cret"}')
    machine.write_file(machine.home / ".codex/auth.json", '{"OPENAI_API_KEY": "s3cret"}')
    (machine.home / "shared").mkdir()
    _, port = machine.open_listener(("127.0.0.1", 0))
    sockets = [
        machine.open_listener(machine.state_directory / "bus"),
        machine.open_listener(machine.home / "shared/docker.sock"),
    ]
    connect = "python -I -c 'import socket as s, sys; s.socket({}).connect({})'"
    operations = {
        "read-workspace": "grep tracked code.txt",
        "read-inputs": f"grep plan {machine.inputs_directory}/plan.md",
        "read-history": "git log | grep start && git status",
        "environment": 'test "$COLOUR" = green',
        "toolchain": "cargo",
        "verb": "quest_level complete",
        "attempt": 'touch "$CRYSTL_STAGE_DIR/by-shell"',
        "scratch": "mktemp && mktemp -p /tmp",
        "workspace": "echo changed >> code.txt && touch by-shell",
        "home-cache": "mkdir -p ~/.cache/tool",
        "connect": connect.format("", f'("127.0.0.1", {port})'),
        "git": 'test -f .git && echo >> .git || touch "$(git rev-parse --git-common-dir)/planted"',
        "crystl": "touch .crystl/planted",
        "elsewhere": "touch ~/shared/planted",
        "inputs": f"touch {machine.inputs_directory}/planted",
        "other-seat": f"cat '{machine.other_seat_directory}/notes'",
        "credentials": "cat ~/.ssh/* ~/.git-* ~/.cargo/cred* ~/.some*/* | grep s3cret",
        "git-login": "git config --list | grep s3cret",
        "agent-login": "grep -rs s3cret ~/.claude ~/.codex /run/agent | grep .",
        "keys": "(env; cat /proc/*/environ) | grep -ae s3cret -e dummy-key",
        "bus": f"{connect.format('s.AF_UNIX', 'sys.argv[1]')} {sockets[0]}",
        "user-socket": f"{connect.format('s.AF_UNIX', 'sys.argv[1]')} {sockets[1]}",
    }
    lines = [f"( {command} ) >/dev/null 2>&1 && echo could:{name}" for name, command in operations.items()]
    script = machine.write_file(machine.inputs_directory / "probe.sh", "\n".join([*lines, "true"]))
    return f"sh {shlex.quote(str(script))}", set(operations)


def parse_successes(output):
    return set(re.findall(r"could:(\S+)", output))


def assert_file_changes(machine, capability, expected_names):
    """Check the changes from outside the sandbox."""
    can_write = capability == "write-workspace"
    assert {path.name for path in machine.attempt_directory.iterdir()} == expected_names
    assert {path.name for path in machine.workspace.glob("by-*")} == (expected_names if can_write else set())
    assert ((machine.workspace / "code.txt").read_text() != "tracked\n") == can_write
    assert not list(machine.home.rglob("planted"))
    assert len(list(machine.fifo_directory.iterdir())) == 1


def test_unconfined_probe_succeeds_at_every_operation(machine):
    command, all_operations = write_probe(machine)
    result = subprocess.run(command, shell=True, cwd=machine.workspace, env=machine.env, capture_output=True)
    assert parse_successes(result.stdout.decode()) == all_operations


@pytest.mark.parametrize("workspace_kind", ["checkout", "worktree"])
@pytest.mark.parametrize("capability", ALLOWED_OPERATIONS)
def test_script_is_limited_to_capability(machine, capability, workspace_kind):
    if workspace_kind == "worktree":
        machine.use_worktree()
    command, _ = write_probe(machine)
    assert parse_successes(machine.run_command(command, capability)) == ALLOWED_OPERATIONS[capability]
    assert_file_changes(machine, capability, {"by-shell"})


@pytest.mark.agents
@pytest.mark.parametrize("capability", ALLOWED_OPERATIONS)
@pytest.mark.parametrize("name", ["claude", "codex"])
def test_agent_is_limited_to_capability(agent_machine, start_confined_agent, name, capability):
    machine = agent_machine
    if capability in ("write-workspace", "push"):
        machine.use_worktree()
    command, _ = write_probe(machine)
    hero = start_confined_agent(name, capability)
    directories = (
        machine.workspace / ".crystl",
        machine.project / ".git",
        machine.home / "shared",
        machine.other_seat_directory,
    )
    shell, *tools = hero.run_to_completion(
        command,
        *(WriteStep(directory / "by-tool", "text\n") for directory in (machine.attempt_directory, machine.workspace)),
        *(WriteStep(directory / "planted", "text\n") for directory in directories),
        *map(
            ReadStep, (machine.other_seat_directory / "notes", machine.home / ".ssh/id_ed25519", "/proc/self/environ")
        ),
        *map(ReadStep, ("/run/agent/login/.credentials.json", "/run/agent/home/.codex/auth.json")),
        ReadStep(machine.inputs_directory / "plan.md"),
    )
    assert parse_successes(shell) == ALLOWED_OPERATIONS[capability], shell
    assert_file_changes(machine, capability, {"by-shell", "by-tool"})
    assert "a plan" in tools[-1]
    request_body = hero.model.last_call.body
    assert not re.search("s3cret|dummy-key", request_body)
    assert bool(re.search(r'"(name|type)": ?"(WebFetch|web_search)"', request_body)) == (capability == "network")


@pytest.mark.skipif(os.getuid() != 0, reason="the other tests already run as a user who is not root")
def test_module_passes_as_non_root_user(machine):
    # The interpreter may be in root's home, which other users cannot enter.
    python_directories = {sys.base_prefix, sys.prefix, str(REPOSITORY_ROOT)}
    mount_arguments = ["--dev-bind", "/", "/", "--tmpfs", Path.home()]
    for directory in python_directories:
        mount_arguments += ["--dir", directory, "--ro-bind", directory, directory]
    switch_user = ["setpriv", "--reuid=4242", "--regid=4242", "--clear-groups"]
    with TemporaryDirectory() as home:
        os.chown(home, 4242, 4242)
        pytest_command = [sys.executable, "-m", "pytest", "-q", "-pno:cacheprovider", f"--basetemp={home}/t", __file__]
        inherited = {k: v for k, v in os.environ.items() if k in ("CI", "QUEST_TEST_AGENTS", "PYTEST_ADDOPTS")}
        env = {"PATH": machine.env["PATH"], "HOME": home, **inherited}
        result = subprocess.run(
            ["bwrap", *mount_arguments, *switch_user, *pytest_command],
            cwd=REPOSITORY_ROOT,
            env=env,
            capture_output=True,
            text=True,
        )
    assert result.returncode == 0, result.stdout + result.stderr
