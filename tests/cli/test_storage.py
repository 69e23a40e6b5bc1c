"""`quest storage`: disk usage, deleting finished runs, and adopting a moved project's state."""

import shutil
from pathlib import Path

from tests.support.harness import SCRIPTS_DIRECTORY, make_levels, wait_until
from tests.support.sequences import (
    COMPLETE_COMMAND,
    get_sequence_entry,
    make_permissions,
    make_stage,
    publish_sequence,
    run_sequence,
    wait_for_finished_runs,
    write_sequence,
)

LARGE_ARTIFACT_SCRIPT = f"""
    cd "$CRYSTL_STAGE_DIR"; mkdir cache; head -c 1000000 /dev/urandom > cache/big; chmod 500 cache
    {COMPLETE_COMMAND}
"""


def run_in_worktree(quest):
    stage = make_stage(quest, "edit", f"echo new > made.txt; {COMPLETE_COMMAND}")
    write_sequence(quest, stage, name="w", workspace="worktree")
    quest.commit_all()
    quest("sequence", "publish", "w")
    return quest.run_json("sequence", "run", "w")


def test_storage_commands_on_empty_project_create_no_state(quest):
    assert quest.run_json("storage")["bytes"] == 0
    assert quest.run_json("storage", "--all") == []
    assert "Cleared 0 runs" in quest("storage", "clear").stdout
    assert not quest.state_home.exists()


def test_clear_deletes_runs_but_keeps_project_files_and_publications(quest):
    status = run_sequence(quest, make_stage(quest, "a", f"echo mine > result.txt; {LARGE_ARTIFACT_SCRIPT}"))
    usage = quest.run_json("storage")
    assert (usage["runs"], usage["project"]) == (1, str(quest.root))
    assert 1_000_000 <= usage["artifact_bytes"] < usage["bytes"]
    result = quest.run_json("storage", "clear")
    assert result["cleared"] == [status["run"]]
    assert result["bytes"] >= 1_000_000
    assert quest.run_json("runs") == list(quest.project.state_directory.glob(f"*/{status['run']}")) == []
    assert (quest.root / "result.txt").read_text() == "mine\n"
    quest("sequence", "run", "s")


def test_clear_keeps_active_run_and_its_messages(quest):
    finished_run_id = run_sequence(quest, make_stage(quest, "quick"))["run"]
    script = """
        echo kept > "$CRYSTL_STAGE_DIR/file"; note ready; await go
        note "$(quest_inbox)" $(cat "$CRYSTL_STAGE_DIR/file"); quest_level complete
    """
    quest.add_script_hero("a", script)
    active_run_id = quest.start_detached(make_levels(1), "a")
    wait_until(quest.read_notes)
    quest("msg", "a", "still here")
    result = quest.run_json("storage", "clear")
    assert (result["cleared"], [entry["run"] for entry in result["kept"]]) == ([finished_run_id], [active_run_id])
    quest.set_flag("go")
    quest("wait", active_run_id)
    assert quest.read_notes()[-1].endswith("still here kept")


def test_clear_keeps_parked_run(quest):
    stage = make_stage(quest, "a", f"grep -q proceed && {COMPLETE_COMMAND} || quest stage blocked why")
    run_sequence(quest, stage, expected_exit_code=3)
    assert "is parked, so it stays" in quest("storage", "clear").stdout
    quest("sequence", "resume", "--answer", "proceed")


def test_clear_keeps_run_until_its_branch_is_merged(quest):
    status = run_in_worktree(quest)
    assert f"{status['branch']} is not merged" in quest("storage", "clear").stdout
    assert quest.run_json("storage")["worktree_bytes"] > 0
    quest("merge", status["run"])
    assert quest.run_json("storage", "clear")["cleared"] == [status["run"]]
    assert (quest.run_git("branch"), len(quest.run_git("worktree", "list").splitlines())) == ("* main", 1)


def test_other_projects_are_cleared_only_with_all_option(quest, tmp_path):
    run_sequence(quest, make_stage(quest, "a"))
    other_root = tmp_path / "other"
    shutil.copytree(quest.root, other_root)
    for verb in ("publish", "run"):
        quest("-C", other_root, "sequence", verb, "s")
    try:
        shutil.rmtree(other_root)
        quest("storage", "clear")
        usages = quest.run_json("storage", "--all")
        usage_by_project = {Path(usage["project"]).name: (usage["runs"], usage["missing"]) for usage in usages}
        assert usage_by_project == {"my project": (0, False), "other": (1, True)}
        assert len(quest.run_json("storage", "clear", "--all")["cleared"]) == 1
    finally:
        other_root.mkdir(exist_ok=True)
        quest("-C", other_root, "daemon", "stop")


def test_corrupt_store_does_not_hide_other_projects(quest):
    finished_run_id = run_sequence(quest, make_stage(quest, "a"))["run"]
    (quest.state_home / "broken-0").mkdir()
    (quest.state_home / "broken-0/log.db").write_text("not a database" * 100)
    assert "is damaged" in quest("storage", "--all").stderr
    result = quest.run_json("storage", "clear", "--all")
    assert result["cleared"] == [finished_run_id]
    assert "is damaged" in result["kept"][0]["reason"]


def test_adopt_moves_runs_worktrees_and_triggers(quest, tmp_path):
    status = run_in_worktree(quest)
    trigger = {"type": "file", "paths": ["inbox"], "debounce": "2s"}
    publish_sequence(quest, make_stage(quest, "a", **make_permissions()), trigger=trigger)
    old_root, quest.root = quest.root, quest.root.rename(tmp_path / "moved")
    assert (quest.run_json("runs"), get_sequence_entry(quest)["state"]) == ([], "draft")
    assert "Adopted 1 run" in quest("storage", "adopt", old_root).stdout
    assert [usage["project"] for usage in quest.run_json("storage", "--all")] == [str(quest.root)]
    assert "prunable" not in quest.run_git("worktree", "list")
    quest("merge", status["run"])
    assert (quest.root / "made.txt").exists()
    quest.write_file("inbox/one", "x")
    assert wait_for_finished_runs(quest, 2)[1]["state"] == "cleared"


def test_adopt_rejects_copied_project_and_never_overwrites_state(quest, tmp_path):
    run_sequence(quest, make_stage(quest, "a"))
    quest("daemon", "stop")
    old_root, quest.root = quest.root, shutil.copytree(quest.root, tmp_path / "copy")
    assert "still there" in quest("storage", "adopt", old_root, expected_exit_code=2).stderr
    run_sequence(quest, make_stage(quest, "a"))
    shutil.rmtree(old_root)
    assert "records of its own" in quest("storage", "adopt", old_root, expected_exit_code=2).stderr
    assert [usage["runs"] for usage in quest.run_json("storage", "--all")] == [1, 1]


def test_adopt_rejects_old_path_that_cannot_be_inspected(quest, tmp_path):
    parent = tmp_path / "restricted"
    parent.mkdir()
    new_root, quest.root = quest.root, shutil.copytree(quest.root, parent / "old")
    run_sequence(quest, make_stage(quest, "a"))
    quest("daemon", "stop")
    old_root, quest.root = quest.root, new_root
    # Drop all capabilities, since root ignores permission bits.
    bwrap_args = ("--dev-bind", "/", "/", "--unshare-user", "--cap-drop", "ALL", SCRIPTS_DIRECTORY / "quest")
    parent.chmod(0)
    try:
        result = quest(*bwrap_args, "storage", "adopt", old_root, program="/usr/bin/bwrap", expected_exit_code=1)
    finally:
        parent.chmod(0o700)
    assert "Permission denied" in result.stderr
    assert [usage["project"] for usage in quest.run_json("storage", "--all")] == [str(old_root)]
