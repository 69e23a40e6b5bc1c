"""Capabilities, from their declaration to their enforcement by the sandbox."""

import pytest

from tests.support.sequences import (
    COMPLETE_COMMAND,
    get_first_member,
    make_permissions,
    make_stage,
    publish_sequence,
    read_artifact,
    run_sequence,
    write_sequence,
)

WRITE_PROBE_SCRIPT = f"""
    for path in new.txt .crystl/new.txt; do
        (echo x > $path) 2>/dev/null && echo $path
    done > "$CRYSTL_STAGE_DIR/wrote"
    {COMPLETE_COMMAND}
"""


@pytest.mark.parametrize(("capabilities", "expected_paths"), [((), ""), (("write-workspace",), "new.txt\n")])
def test_script_writes_only_what_its_capabilities_allow(quest, capabilities, expected_paths):
    status = run_sequence(quest, make_stage(quest, "a", WRITE_PROBE_SCRIPT, **make_permissions(*capabilities)))
    assert read_artifact(status, "wrote") == expected_paths
    assert (quest.root / "new.txt").exists() == bool(expected_paths)


def test_python_hero_is_sandboxed_and_can_read_inputs(quest):
    quest.add_python_hero(
        "py",
        """
        def play(turn):
            (turn.dir / "copy").write_text((turn.inputs / "wrote").read_text())
            try:
                open("other.txt", "w")
            except OSError as error:
                turn.nothing(error.strerror)
        """,
    )
    python_stage = {"id": "py", "hero": "py", "brief": "Copy.", "reads": ["wrote"], "writes": ["copy"]}
    python_stage |= make_permissions()
    probe_stage = make_stage(quest, "a", WRITE_PROBE_SCRIPT, writes=["wrote"], **make_permissions("write-workspace"))
    status = run_sequence(quest, probe_stage, python_stage)
    assert read_artifact(status, "copy", 2) == "new.txt\n"
    assert get_first_member(status, 2)["reason"] == "Read-only file system"


@pytest.mark.parametrize(("capabilities", "exit_code"), [((), 1), (("write-workspace",), 0)])
def test_accept_command_has_its_own_sandbox(quest, capabilities, exit_code):
    command = {"run": 'cp "$CRYSTL_STAGE_DIR/wrote" checked.txt', **make_permissions(*capabilities)}
    stage = make_stage(quest, "a", WRITE_PROBE_SCRIPT, accept={"command": command}, **make_permissions())
    status = run_sequence(quest, stage, expected_exit_code=exit_code)
    assert (quest.root / "checked.txt").exists() == (exit_code == 0)
    assert exit_code == 0 or all(text in status["reason"] for text in ("in its sandbox", "Read-only file"))


@pytest.mark.parametrize("directory", ["out", "home/.config/quest/heroes"])
def test_scripts_in_directories_hidden_by_sandbox_can_run(quest, tmp_path, directory):
    script_path = quest.write_file(tmp_path / directory / "my hero.sh", COMPLETE_COMMAND)
    check_path = quest.write_file(tmp_path / directory / "check.sh", "true")
    module_path = quest.write_file(tmp_path / directory / "hero.py", "def play(turn): turn.complete()")
    heroes = {
        "argv": {"command": ["sh", str(script_path)]},
        "shell": {"command": f"cd . && sh '{script_path}'"},
        "py": {"python": f"{module_path}:play"},
    }
    for name, hero in heroes.items():
        quest.write_file(f".crystl/heroes/{name}.json", hero)
    stage_fields = {"brief": "Go.", "accept": {"command": f"sh {check_path}"}, **make_permissions()}
    assert run_sequence(quest, *({"id": name, "hero": name, **stage_fields} for name in heroes))["state"] == "cleared"


def test_failure_reason_mentions_sandbox(quest):
    status = run_sequence(quest, make_stage(quest, "a", "exit 3", **make_permissions()), expected_exit_code=1)
    assert "in its sandbox" in status["reason"]


def test_added_capability_is_withheld_until_next_publish(quest):
    publish_sequence(quest, make_stage(quest, "a", WRITE_PROBE_SCRIPT, **make_permissions()))
    write_sequence(quest, make_stage(quest, "a", WRITE_PROBE_SCRIPT, **make_permissions("write-workspace")))
    assert "runs without write-workspace" in quest("sequence", "validate", "s").stderr
    assert "runs without write-workspace" in quest("sequence", "run", "s").stderr
    assert not (quest.root / "new.txt").exists()
    quest("sequence", "publish", "s")
    assert quest("sequence", "run", "s").stderr == ""
    assert (quest.root / "new.txt").exists()


def test_explicit_grant_sandboxes_stage_without_permissions(quest):
    write_sequence(quest, make_stage(quest, "a", WRITE_PROBE_SCRIPT))
    assert "no capability 'write'" in quest("sequence", "publish", "s", "--grant", "write", expected_exit_code=2).stderr
    assert quest.run_json("sequence", "publish", "s", "--grant", "Network")["granted"] == ["read", "network"]
    assert read_artifact(quest.run_json("sequence", "run", "s"), "wrote") == ""


def test_setup_command_added_after_publish_is_not_run(quest):
    publish_sequence(quest, make_stage(quest, "a", **make_permissions()), workspace="worktree")
    quest.write_file(".crystl/config.json", {"setup": 'touch "$OUT/set-up"'})
    quest.commit_all()
    assert "`setup` has changed" in quest("sequence", "run", "s").stderr
    assert not (quest.output_directory / "set-up").exists()
    quest("sequence", "publish", "s")
    quest("sequence", "run", "s")
    assert (quest.output_directory / "set-up").exists()


@pytest.mark.parametrize("workspace", ["checkout", "worktree"])
@pytest.mark.parametrize("can_push", [True, False])
def test_push_requires_push_capability(quest, workspace, can_push):
    shell = f"echo new > made.txt; quest stage push && {COMPLETE_COMMAND}"
    capabilities = make_permissions("write-workspace", *(["push"] if can_push else []))
    publish_sequence(quest, make_stage(quest, "a", shell, **capabilities), workspace=workspace)
    quest.commit_all()
    remote = str(quest.output_directory / "remote.git")
    quest.run_git("init", "-q", "--bare", remote)
    quest.run_git("remote", "add", "origin", remote)
    quest.write_file(".env", "KEY=mine")
    status = quest.run_json("sequence", "run", "s", expected_exit_code=0 if can_push else 1)
    if can_push:
        assert quest.run_git("-C", remote, "show", f"quest-run/{status['run']}:made.txt") == "new"
        assert quest.run_git("diff", "--name-only", "HEAD", f"quest-run/{status['run']}") == "made.txt"
    else:
        assert "`push` capability" in status["reason"]
        assert quest.run_git("ls-remote", "origin") == ""


def test_sandboxed_stage_does_not_start_without_bubblewrap(quest):
    publish_sequence(quest, make_stage(quest, "a", **make_permissions()))
    (quest.output_directory / "sh").symlink_to("/bin/sh")
    env_without_bwrap = quest.env | {"PATH": str(quest.output_directory)}
    assert "bubblewrap" in quest("sequence", "validate", "s", env=env_without_bwrap).stderr
    assert "bubblewrap" in quest("sequence", "run", "s", env=env_without_bwrap, expected_exit_code=1).stderr
    assert quest.run_json("runs") == []
