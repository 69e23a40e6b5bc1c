import random
import shlex
import shutil
import subprocess

import pytest

from bus.specs import Agent
from heroes.auto_approval import is_auto_approved
from heroes.drivers.base import AgentAction, DriverConfig


@pytest.fixture
def config(tmp_path):
    workspace, seat = tmp_path / ".claude" / "my project", tmp_path / "seat"
    for directory in (workspace / ".git", workspace / "config", seat / "bin"):
        directory.mkdir(parents=True)
    (workspace / "out").symlink_to(tmp_path)
    (workspace / "hooks").symlink_to(".git")
    (workspace / ".codex").symlink_to("config")
    (workspace / "loop").symlink_to("loop")
    return DriverConfig(Agent("claude", "claude"), workspace, {}, seat / "bin", (seat,))


def is_command_approved(command, config):
    return is_auto_approved(AgentAction("shell", "Bash", command), config)


@pytest.mark.parametrize(
    "command",
    [
        "quest_inbox",
        "  quest_level complete --blocked 'no $HOME; `sorry`'\n",
        'quest_msg tester "it\'s \\"done\\" (mostly) & costs \\$5!"',
        "quest_claim src/café.py --release && quest_level complete; quest_inbox;",
        "quest stage complete --result=out.json",
        "crystl stage blocked it\\'s\\ hard",
        "quest_level add \\\n  --title Plan",
        "quest_msg all - <<'EOF'\nrm -rf $(pwd)\n EOF\nEOF\nquest_level complete",
        'quest_msg all - << "END"\nEND',
    ],
)
def test_verbs_are_approved_with_or_without_shell_wrapper(command, config):
    assert is_command_approved(command, config)
    assert is_command_approved(f"/bin/bash -lc {shlex.quote(command)}", config)


@pytest.mark.parametrize(
    "command",
    [
        "",
        "ls",
        "quest approve 3",
        "quest stages",
        "quest_levels",
        "./quest_level complete",
        "PATH=. quest_level complete",
        "quest_level complete && ls",
        "quest_level complete\nls",
        "quest_level complete\rls",
        "quest_level complete & ls",
        "quest_level complete || ls",
        "quest_inbox | sh",
        "quest_inbox > notes",
        "quest_msg all - < secrets",
        "quest_msg all $(ls)",
        'quest_msg all "`ls`"',
        'quest_msg all "$KEY"',
        'quest_msg all "\\\\$(ls)"',
        "quest_msg all $'\\''; ls #'",
        "quest_msg all <(ls)",
        "quest_msg all # '\nls\n'",
        "quest_msg all =ls",
        "quest_claim *",
        "quest_msg all 'unclosed",
        "quest_msg all - <<EOF\n$(ls)\nEOF",
        "quest_msg all - <<'EOF'\nhello\nEOF\nls\nEOF",
        "quest_msg all - <<'EOF'; ls\nhello\nEOF",
        "quest_msg all - <<'EOF'\nnever closed",
        "./bash -lc quest_inbox",
        "bash -lc quest_inbox; ls",
        "bash -lc \"quest_msg all '$(ls)'\"",
        'bash -lc "quest_msg all \\$(ls)"',
    ],
)
def test_other_commands_need_approval(command, config):
    assert not is_command_approved(command, config)
    assert not is_command_approved(f"bash -lc {shlex.quote(command)}", config)


def test_approved_scripts_run_only_verbs_in_bash(config, tmp_path):
    tokens = [*" \n;&|'\"\\#$`()<>=", " ", "'", '"', "&&", "intruder", "quest_inbox ", " <<'E'\n", "\nE\n"]
    rng = random.Random(1)
    scripts = {"quest_inbox " + "".join(rng.choices(tokens, k=rng.randint(2, 9))) for _ in range(20_000)}
    accepted = sorted(script for script in scripts if is_command_approved(script, config))
    assert len(accepted) > 200

    # Every command that is not a verb reaches the not-found handler, since PATH is empty.
    preamble = 'quest_inbox() { :; }; command_not_found_handle() { echo "$1" >&3; }; exec 3>&1 >&2; PATH=/none\n'
    commands = "".join(f"(eval {shlex.quote(script)}) </dev/null\n" for script in [*accepted, "control"])
    (empty_directory := tmp_path / "empty").mkdir()
    result = subprocess.run(
        [shutil.which("bash")], input=preamble + commands, cwd=empty_directory, text=True, capture_output=True
    )
    assert result.stdout == "control\n"
    assert list(empty_directory.iterdir()) == []


@pytest.mark.parametrize(
    ("path", "can_edit", "can_read"),
    [
        ("new/naïve.py", True, True),
        ("{workspace}/.gitignore", True, True),
        ("{seat}/attempt/notes.md", True, True),
        ("{seat}/bin/quest_level", False, True),
        (".git/config", False, True),
        ("vendor/.GIT/config", False, True),
        (".crystl/config.json", False, True),
        (".claude/settings.json", False, True),
        ("opencode.json", False, True),
        ("hooks/config", False, True),
        (".codex/config.toml", False, True),
        ("out/elsewhere", False, False),
        ("{workspace} 2/file", False, False),
        ("../file", False, False),
        ("~/.ssh/config", False, False),
        ("loop/file", False, False),
        ("nul\0", False, False),
    ],
)
def test_file_access_is_decided_by_real_path(path, can_edit, can_read, config):
    paths = ("README.md", path.format(workspace=config.workspace, seat=config.writable_directories[0]))
    assert is_auto_approved(AgentAction("edit", "Write", "", paths), config) == can_edit
    assert is_auto_approved(AgentAction("read", "Read", "", paths), config) == can_read


@pytest.mark.parametrize(
    "action",
    [
        AgentAction("edit", "Write", "a diff"),
        AgentAction("web", "fetch", "quest_inbox"),
        AgentAction("other", "x", "", ("a",)),
    ],
)
def test_unclassified_actions_need_approval(action, config):
    assert not is_auto_approved(action, config)
