"""`quest sequence`: drafts, publishing, inputs and listings."""

import json
import shutil
import subprocess
import sys

import httpx2
import jsonschema
import pytest

from tests.support.sequences import (
    COMPLETE_COMMAND,
    FeedServer,
    get_sequence_entry,
    make_permissions,
    make_stage,
    publish_sequence,
    run_sequence,
    wait_for_finished_runs,
    write_sequence,
)


@pytest.mark.parametrize("trigger", ["manual", "schedule", "file", "poll"])
def test_new_draft_is_valid_and_runs_after_publish(quest, trigger):
    write_artifacts = "for name in summary review triage impact; do echo ok > $CRYSTL_STAGE_DIR/$name.md; done"
    agent = {"driver": "script", "command": f"{write_artifacts}; {COMPLETE_COMMAND}"}
    quest.write_file(".crystl/config.json", {"default_agent": "custom", "agents": {"custom": agent}})
    quest("sequence", "new", "Café Review", "--trigger", trigger)
    path = quest.root / ".crystl/sequences/cafe-review/sequence.json"
    jsonschema.validate(json.loads(path.read_text()), quest.run_json("sequence", "schema"))
    assert "cafe-review is valid, and a draft" in quest("sequence", "validate", "café review").stdout
    assert "is a draft" in quest("sequence", "run", "cafe-review", expected_exit_code=2).stderr
    assert quest.get_coordinator_pid() is None
    with FeedServer({"version": 1}) as feed:
        path.write_text(path.read_text().replace("https://example.com/releases/latest.json", feed.url))
        assert quest.run_json("sequence", "publish", "Café Review")["armed"] == (trigger != "manual")
        assert quest.run_json("sequence", "run", "cafe-review")["state"] == "cleared"
        quest("sequence", "draft", "cafe-review")
    assert "is a draft" in quest("sequence", "run", "cafe-review", expected_exit_code=2).stderr


def test_invalid_definition_reports_all_problems_and_does_not_hide_other_sequences(quest):
    write_sequence(quest, make_stage(quest, "a"), name="good")
    invalid_stage = make_stage(quest, "a", reads=["absent.md"])
    write_sequence(quest, invalid_stage, name="bad", trigger={"type": "webhook"}, host="remote")
    assert {entry["id"]: entry["valid"] for entry in quest.run_json("sequence", "list")} == {"bad": False, "good": True}
    assert "BROKEN" in quest("sequence", "list").stdout
    result = quest("sequence", "validate", expected_exit_code=2)
    assert "good is valid" in result.stdout
    assert all(text in result.stderr for text in ("absent.md", "webhook", "remote hosts"))
    assert len(quest.run_json("sequence", "validate", "bad", expected_exit_code=2)["problems"]) == 3
    quest("sequence", "publish", "bad", expected_exit_code=2)


def test_worktree_workspace_warns_without_git_and_with_file_trigger(quest):
    reader = make_stage(quest, "a", **make_permissions())
    write_sequence(quest, reader, workspace="worktree")
    assert "needs a git repository" in quest("sequence", "validate", "s").stderr
    quest.commit_all()
    assert quest.run_json("sequence", "validate", "s")["warnings"] == []
    write_sequence(quest, reader, workspace="worktree", trigger={"type": "file", "paths": ["inbox"]})
    assert "lacks the uncommitted changes" in quest("sequence", "publish", "s").stderr


def test_unattended_sequence_warns_about_tools_that_require_approval(quest):
    def list_warned_tools():
        stderr = quest("sequence", "validate", "s").stderr
        return [tool for tool in ("repo_writer", "git_ops") if f"tools.{tool}.requires_approval" in stderr]

    writer = {"id": "a", "agent": "builtin", "brief": "Write."} | make_permissions("write-workspace", "push")
    write_sequence(quest, writer)
    assert list_warned_tools() == []
    write_sequence(quest, writer, trigger={"type": "file", "paths": ["inbox"]})
    assert list_warned_tools() == ["repo_writer", "git_ops"]
    quest.write_file(".crystl/policy.json", {"tools": {"repo_writer": {"requires_approval": False}}})
    assert list_warned_tools() == ["git_ops"]


def test_copied_project_is_not_published(quest, tmp_path):
    publish_sequence(quest, make_stage(quest, "a"))
    shutil.copytree(quest.root, tmp_path / "clone")
    assert "is a draft" in quest("-C", tmp_path / "clone", "sequence", "run", "s", expected_exit_code=2).stderr


def test_removing_permissions_keeps_sandbox_until_next_publish(quest):
    stage = make_stage(quest, "a", f"touch .crystl/escaped; {COMPLETE_COMMAND}")
    publish_sequence(quest, stage | make_permissions("write-workspace", "run-tests", "network", "push"))
    write_sequence(quest, stage)
    for command in ("validate", "run"):
        assert "It runs in a sandbox" in quest("sequence", command, "s").stderr
    assert not (quest.root / ".crystl/escaped").exists()
    assert "with no sandbox" in quest("sequence", "publish", "s").stdout
    quest("sequence", "run", "s")
    assert (quest.root / ".crystl/escaped").exists()


def test_hero_cannot_publish(quest):
    write_sequence(quest, make_stage(quest, "a"))
    hero_env = quest.env | {"QUEST_SEAT": str(quest.output_directory)}
    assert "Only the user" in quest("sequence", "publish", "s", env=hero_env, expected_exit_code=1).stderr
    assert get_sequence_entry(quest)["state"] == "draft"


def test_publication_of_deleted_sequence_is_listed_and_not_inherited(quest):
    publish_sequence(quest, make_stage(quest, "a"))
    shutil.rmtree(quest.root / ".crystl/sequences/s")
    assert "is gone" in get_sequence_entry(quest)["problems"][0]["message"]
    quest("sequence", "new", "s")
    assert get_sequence_entry(quest)["state"] == "draft"


def test_inputs_are_validated_before_run_starts(quest):
    quest.write_file(".crystl/sequences/s/order.schema.json", {"required": ["item"]})
    reader = make_stage(quest, "a", f'note $(cat "$QUEST_INPUTS/order.json"); {COMPLETE_COMMAND}', reads=["order.json"])
    publish_sequence(quest, reader, inputs={"order.json": "order.schema.json"})
    quest.write_file("bad.json", "{}")
    quest.write_file("my order.json", '{"item": 7}')

    def get_run_error(*args, expected_exit_code=2):
        return quest("sequence", "run", "s", *args, expected_exit_code=expected_exit_code).stderr

    assert "--input order.json=FILE" in get_run_error()
    assert "Did you mean 'order.json'" in get_run_error("--input", "orders.json=bad.json")
    assert "names no file" in get_run_error("--input", "order.json=absent.json")
    assert "'item' is a required property" in get_run_error("--input", "order.json=bad.json", expected_exit_code=1)
    assert not list(quest.project.state_directory.glob("backstage/*"))
    quest("sequence", "run", "s", "--input", "order.json=my order.json")
    assert quest.read_notes() == ['{"item": 7}']


def test_runs_are_listed_by_sequence_after_it_is_deleted(quest):
    first_run_id = run_sequence(quest, make_stage(quest, "a"), description="One.")["run"]
    write_sequence(quest, make_stage(quest, "b", "exit 1"), name="other")
    path = quest.root / ".crystl/sequences/other/sequence.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"name": "The Other"}))
    quest("sequence", "publish", "other")
    second_run_id = quest.run_json("sequence", "run", "other", "--detach")["run"]
    wait_for_finished_runs(quest, 2)
    quest("sequence", "draft", "other")
    shutil.rmtree(path.parent)

    def list_run_ids(*args):
        return [run["run"] for run in quest.run_json("sequence", "runs", *args)]

    assert list_run_ids() == [second_run_id, first_run_id]
    assert list_run_ids("--limit", "1") == [second_run_id]
    assert list_run_ids("s") == [first_run_id]
    assert list_run_ids("the other") == [second_run_id]
    assert "'b' failed" in quest("sequence", "runs").stdout
    assert quest.run_json("sequence", "status", first_run_id[:6])["state"] == "cleared"


def test_open_serves_run_page(quest):
    run_id = run_sequence(quest, make_stage(quest, "a"))["run"]
    url = quest.spawn_command("sequence", "open", run_id[:6], env=quest.env | {"BROWSER": "true"}).stdout.readline()
    page = httpx2.get(url.strip(), follow_redirects=True, timeout=60, trust_env=False)
    assert (page.status_code, page.url.path) == (200, f"/runs/{run_id}")


def test_cancel_without_run_id_does_not_abort_quest(quest):
    quest.add_script_hero("a", "await never")
    quest.start_detached([{"title": "Wait", "brief": "Wait."}], "a")
    quest("sequence", "cancel", expected_exit_code=2)
    assert quest.get_status()["state"] == "running"


def test_coordinator_without_triggers_imports_no_slow_library(quest):
    command = [sys.executable, "-X", "importtime", "-m", "_quest_launcher", "daemon", "run"]
    log_path = quest.output_directory / "imports"
    with (
        log_path.open("w") as log_file,
        subprocess.Popen(command, cwd=quest.root, env=quest.env, stdout=subprocess.PIPE, stderr=log_file) as daemon,
    ):
        daemon.stdout.readline()
        try:
            run_sequence(quest, make_stage(quest, "a"))
        finally:
            daemon.terminate()
    imported_modules = {line.rpartition("|")[2].strip() for line in log_path.read_text().splitlines()}
    assert "coordinator.triggers.dispatcher" in imported_modules
    assert not imported_modules & {"pydantic", "cronsim", "watchfiles", "httpx2"}
