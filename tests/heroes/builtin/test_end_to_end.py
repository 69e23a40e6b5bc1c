"""The built-in agent through the installed command."""

import json
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.harness import get_members, kill_processes, make_levels, wait_until
from tests.support.model_server import HttpErrorStep, TextStep, ToolStep


def make_verb_step(command):
    return ToolStep("shell", {"command": command})


def make_write_step(path, content):
    return ToolStep("repo_writer", {"path": path, "content": content})


COMPLETE_STEP = make_verb_step("quest_level complete")


@pytest.fixture
def builtin_quest(quest, model):
    quest.write_file(".crystl/config.json", {"model": {"name": "scripted", "base_url": f"{model.url}/v1"}})
    return quest


def wait_for_approval(quest):
    return wait_until(lambda: quest.run_json("approvals"))[0]


def test_party_completes_quest(builtin_quest, model):
    def get_steps(prompt):
        if "Level 1" in prompt:
            note = make_verb_step("""quest_msg you "it's done; see (notes)" && quest_level complete --note 'a $b'""")
            return [make_write_step("$CRYSTL_STAGE_DIR/notes.md", "Plan.\n"), note]
        return [ToolStep("repo_reader", {"path": "$QUEST_INPUTS/notes.md"}), COMPLETE_STEP]

    model.script = get_steps
    builtin_quest.write_file(".crystl/policy.json", {"agents": {"developer": {"allowed_tools": []}}})
    first, second = make_levels(2)
    first |= {"roster": ["developer"], "writes": ["notes.md"], "accept": {"non_empty": ["notes.md"]}}
    status = builtin_quest.run_to_completion([first, second | {"reads": ["notes.md"]}], "developer,reviewer")

    assert (status["state"], status["tokens"]) == ("cleared", model.billed_tokens)
    assert get_members(status)["developer"]["reason"] == "a $b"
    assert Path(get_members(status)["developer"]["dir"], "notes.md").read_text() == "Plan.\n"
    assert "it's done; see (notes)" in builtin_quest("events", "--json").stdout
    final_calls = [call for call in model.calls if "Level 2" in call.prompts[-1] and len(call.results) == 2]
    assert sorted((len(call.prompts), call.results[0]) for call in final_calls) == [(1, "Plan."), (2, "Plan.")]
    assert not builtin_quest.get_events("approval_requested")


def test_conversation_survives_host_kill_and_stays_out_of_log(builtin_quest, model):
    model.script = lambda prompt: (
        [COMPLETE_STEP, TextStep("Remember the walrus.")]
        if "Level 1" in prompt
        else [make_write_step("a.txt", "a\n"), COMPLETE_STEP]
    )
    builtin_quest.start_detached(make_levels(2), "developer")
    first = wait_for_approval(builtin_quest)
    kill_processes(builtin_quest.get_status()["heroes"][0]["pid"])
    second = wait_until(lambda: [entry for entry in builtin_quest.run_json("approvals") if entry["id"] != first["id"]])[
        0
    ]
    assert not (builtin_quest.root / "a.txt").exists()
    builtin_quest("approve", second["id"])
    assert builtin_quest.run_json("wait")["state"] == "cleared"
    assert (builtin_quest.root / "a.txt").read_text() == "a\n"
    assert "Remember the walrus." in model.last_call.body
    assert "walrus" not in builtin_quest("events", "--json").stdout


def test_stage_is_limited_by_capabilities(builtin_quest, model, usable_sandbox):
    model.script = lambda prompt: [
        make_write_step("a.txt", "a"),
        make_write_step("$CRYSTL_STAGE_DIR/out", "b"),
        COMPLETE_STEP,
    ]
    level = make_levels(1, permissions={"capabilities": ["read"]}, accept={"non_empty": ["out"]})
    assert builtin_quest.run_to_completion(level, "developer", "--approvals", "auto")["state"] == "cleared"
    assert "needs the `write-workspace` capability" in model.last_call.results[0]
    assert not (builtin_quest.root / "a.txt").exists()


def test_sealed_hero_writes_worktree_and_not_checkout(builtin_quest, model):
    builtin_quest.commit_all()
    model.script = lambda prompt: [
        make_write_step(str(builtin_quest.root / "a.txt"), "a"),
        make_write_step("b.txt", "b"),
        COMPLETE_STEP,
    ]
    status = builtin_quest.run_to_completion(make_levels(1), "developer", "--sealed", "--approvals", "auto")
    assert builtin_quest.run_git("diff", "--name-only", "main", status["branch"]) == "b.txt"
    assert not list(builtin_quest.root.glob("*.txt"))


def test_gate_schema_is_in_prompt(builtin_quest, model):
    builtin_quest.write_file(".crystl/questlines/out.schema.json", {"required": ["walrus"]})
    model.script = lambda prompt: [make_write_step("$CRYSTL_STAGE_DIR/out.json", '{"walrus": 1}'), COMPLETE_STEP]
    builtin_quest.run_to_completion(make_levels(1, accept={"schema": {"out.json": "out.schema.json"}}), "developer")
    assert 'out.schema.json is: {"required":["walrus"]}' in model.last_call.prompts[-1]


def test_only_verbs_run_and_quest_master_can_add_levels(builtin_quest, model):
    rejected_commands = {
        "touch x": "Only quest_level",
        "quest_level status > x": "Only quest_level",
        "quest approve 1": "Only quest_level",
        "sh -c quest_inbox": "Only quest_level",
        "quest_msg a it's": "No closing quotation",
        "quest_level add T --brief-file=/etc/hostname": "--brief-file",
        "quest stage push": "git_ops",
        "quest_inbox; touch x": "Only quest_level",
    }
    authoring_steps = [
        make_verb_step("quest_level add Checked 'Do it.' --verify 'touch x'"),
        make_verb_step("quest_level add More Go."),
    ]
    model.script = lambda prompt: (
        [*map(make_verb_step, rejected_commands), *authoring_steps, COMPLETE_STEP]
        if "Level 1" in prompt
        else [make_verb_step("crystl stage nothing")]
    )
    builtin_quest.start_detached(make_levels(1), "quest-master")
    approval = wait_for_approval(builtin_quest)
    assert approval["detail"] == "quest_level add Checked 'Do it.' --verify 'touch x'"
    assert all(
        cause in result for cause, result in zip(rejected_commands.values(), model.last_call.results, strict=True)
    )
    builtin_quest("deny", approval["id"])
    status = builtin_quest.run_json("wait")
    assert [level["title"] for level in status["levels"]] == ["L1", "More"]
    assert get_members(status, 2)["quest-master"]["outcome"] == "nothing"
    assert not (builtin_quest.root / "x").exists()


@pytest.mark.parametrize(
    ("steps", "event_type", "kind", "cause"),
    [
        ([TextStep("quest_level complete")], "attempt_failed", "no_check_in", "check-in"),
        ([HttpErrorStep(401)], "attempt_postponed", "authentication", "had its key refused"),
    ],
)
def test_model_failure_parks_run_with_cause(builtin_quest, model, steps, event_type, kind, cause):
    model.script = lambda prompt: steps
    status = builtin_quest.run_to_completion(make_levels(1, retries=0), "developer", expected_exit_code=3)
    assert status["state"] == "parked"
    assert cause in json.dumps(status)
    assert {event["kind"] for event in builtin_quest.get_events(event_type)} == {kind}


def test_usage_limit_is_a_wait_until_the_reset_time(builtin_quest, model):
    model.script = lambda prompt: [HttpErrorStep(429, {"Retry-After": "3600"})]
    builtin_quest.start_detached(make_levels(1, retries=0), "developer")
    status = builtin_quest.wait_for_status(lambda status: status["heroes"][0]["state"] == "limited")
    assert status["heroes"][0]["resumes_at"] > time.time() + 3000


def test_missing_key_is_reported_before_run_starts(quest):
    quest.write_file(".crystl/config.json", {"model": {"name": "gemini/gemini-2.5-flash-lite"}})
    assert "Set GOOGLE_API_KEY or GEMINI_API_KEY" in quest("start", "--goal", "Go.", expected_exit_code=2).stderr
    assert quest.run_json("runs") == []

    def get_builtin_check():
        return next(entry for entry in quest.run_json("doctor") if entry["name"] == "builtin")

    assert not get_builtin_check()["ok"]
    assert "GEMINI_API_KEY" in get_builtin_check()["note"]
    quest.env["GEMINI_API_KEY"] = "dummy-key"
    assert get_builtin_check()["ok"]


def test_user_key_is_sent_only_to_user_url_and_never_stored(quest, model):
    config_path = Path(quest.env["HOME"], ".config/quest/config.json")
    config_path.parent.mkdir(parents=True)
    model_config = {"name": "scripted", "base_url": f"{model.url}/v1", "api_key": "dummy-key"}
    config_path.write_text("\ufeff" + json.dumps({"model": model_config}))
    model.script = lambda prompt: [COMPLETE_STEP]
    quest.run_to_completion(make_levels(1), "developer")
    assert all("Bearer dummy-key" in headers for headers in model.headers)
    assert not [path for path in quest.state_home.rglob("*") if path.is_file() and b"dummy-key" in path.read_bytes()]

    model.headers.clear()
    quest.write_file(".crystl/config.json", {"model": {"base_url": f"{model.url}/theirs/v1"}})
    quest.run_to_completion(make_levels(1), "developer")
    assert "dummy-key" not in "".join(model.headers)


@pytest.mark.parametrize("decision", ["approve", "deny", "restart"])
def test_push_requires_approval(builtin_quest, model, decision):
    remote = builtin_quest.output_directory / "remote.git"
    subprocess.run(["git", "init", "-q", "--bare", remote], env=builtin_quest.env, check=True)
    builtin_quest.commit_all()
    builtin_quest.run_git("remote", "add", "origin", str(remote))
    tip = builtin_quest.run_git("rev-parse", "HEAD")
    model.script = lambda prompt: [ToolStep("git_ops", {"action": "push"}), COMPLETE_STEP]
    builtin_quest.start_detached(make_levels(1), "developer")
    approval = wait_for_approval(builtin_quest)
    assert f"git push origin {tip}:refs/heads/main" in approval["detail"]
    if decision == "restart":
        kill_processes(builtin_quest.get_coordinator_pid(), *builtin_quest.list_processes())
        builtin_quest("resume", "--detach")
        new_approval = wait_until(
            lambda: [entry for entry in builtin_quest.run_json("approvals") if entry["id"] != approval["id"]]
        )[0]
        builtin_quest("approve", approval["id"], expected_exit_code=1)
        builtin_quest("deny", new_approval["id"])
    else:
        builtin_quest(decision, approval["id"])
    builtin_quest("wait")
    assert builtin_quest.run_git("ls-remote", "origin") == (f"{tip}\trefs/heads/main" if decision == "approve" else "")
