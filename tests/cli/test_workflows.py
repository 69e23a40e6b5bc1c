"""Workflows, from the request to the printed deliverable."""

import json
from functools import partial
from pathlib import Path

import pytest

from tests.support.harness import kill_processes, wait_until
from tests.support.model_server import ToolStep, WriteStep
from tests.support.sequences import make_trigger_overdue
from tests.support.team import (
    COMPLETE_STEP,
    make_artifact,
    make_artifact_steps,
    parse_stage_name,
    write_single_stage_workflow,
)

DELIVERABLES = {
    "bug_triage": "triage.md",
    "campaign_creation": "campaign.md",
    "content_drafting": "content.md",
    "content_review": "review.md",
    "customer_reporting": "report.md",
    "feature_spec": "spec.md",
    "git_workflow": "delivery.md",
    "lead_followup": "followup.md",
    "proposal_generation": "proposal.md",
    "release_preparation": "release.md",
}
REQUEST = "Für Café Müller: the spring offer"


def test_all_builtin_workflows_are_listed_and_valid(quest):
    workflows = quest.run_json("workflows")
    assert {entry["name"]: entry["deliverable"] for entry in workflows} == DELIVERABLES
    assert [entry["problems"] for entry in workflows] == [[]] * 10
    assert "triage.md" in quest("workflows").stdout


@pytest.mark.parametrize("workflow", DELIVERABLES)
def test_every_stage_runs_and_deliverable_is_printed(quest, team, workflow):
    team.script = partial(make_artifact_steps, verdict="revise")
    stdout = quest("task", REQUEST, "--workflow", workflow.replace("_", "-")).stdout
    status, name = quest.get_status(), DELIVERABLES[workflow]
    stages = [level["id"] for level in status["levels"]]
    assert f"━━ {name} ━━\n# {name}\nBy {stages[-1]}.\n" in stdout
    assert list(dict.fromkeys(parse_stage_name(call.prompts[0]) for call in team.calls)) == stages
    assert all(REQUEST in call.prompts[0] and "[TO CONFIRM" in call.prompts[0] for call in team.calls)
    assert (status["kind"], status["tokens"]) == ("task", team.billed_tokens)


def test_draft_that_passes_review_skips_revision(quest, team):
    status = quest.run_json("task", REQUEST, "--workflow", "lead_followup")
    assert [level["state"] for level in status["levels"]] == ["cleared"] * 3 + ["skipped"]
    assert Path(status["deliverable"]).read_text() == "# followup.md\nBy draft.\n"


def test_missing_artifact_fails_task(quest, team):
    team.script = lambda prompt: [COMPLETE_STEP]
    status = quest.run_json("task", REQUEST, "--workflow", "bug_triage", expected_exit_code=1)
    assert "reproduction.md was not written" in status["reason"]
    assert status["deliverable"] is None


@pytest.mark.agents
def test_claude_code_routes_request_and_runs_workflow(quest, agents):
    quest.use_agents(agents)
    route = {"workflow": "content_review", "why": "It names a text."}
    agents.model.script = lambda prompt: [WriteStep(*make_artifact(prompt, route=route)), "quest stage complete"]
    stdout = quest("task", "Look over README.md").stdout
    assert "The CEO picks content_review: It names a text." in stdout
    assert "# review.md\nBy verdict." in stdout
    assert {hero["agent"] for hero in quest.get_status()["heroes"]} == {"claude"}
    assert quest.run_json("report", "weekly")["totals"]["tokens"] == agents.model.billed_tokens


def test_project_copy_takes_precedence_and_is_never_overwritten(quest, team):
    quest("workflows", "copy", "Lead-Followup")
    path = quest.root / ".crystl/workflows/lead_followup/sequence.json"
    definition = json.loads(path.read_text())
    definition["stages"][0]["brief"] = "Ask the oracle."
    path.write_text(json.dumps(definition))
    assert "already the project's" in quest("workflows", "copy", "lead_followup", expected_exit_code=2).stderr
    quest("task", REQUEST, "--workflow", "lead_followup")
    assert "Ask the oracle." in team.calls[0].prompts[0]
    workflows = quest.run_json("workflows")
    assert [entry["name"] for entry in workflows if entry["source"] == "project"] == ["lead_followup"]


def test_invalid_request_or_workflow_starts_no_run(quest, team):
    write_single_stage_workflow(quest, hero="nobody")
    assert "Did you mean 'bug_triage'?" in quest("task", "x", "--workflow", "bug_triag", expected_exit_code=2).stderr
    assert "chore/sequence.json:6" in quest("task", "x", "--workflow", "chore", expected_exit_code=2).stderr
    assert "no hero named 'nobody'" in quest("workflows").stderr
    assert "Say what you want" in quest("task", " ", expected_exit_code=2).stderr
    assert "limit of 1 MB" in quest("task", "-", stdin="x" * 1_100_000, expected_exit_code=2).stderr
    assert quest.run_json("runs") == []


def test_only_workflow_that_modifies_checkout_needs_workspace_lock(quest):
    quest.add_script_hero("worker", 'echo done > "$CRYSTL_STAGE_DIR/done.md"; quest stage complete')
    quest.add_script_hero("holder", "await never")
    write_single_stage_workflow(quest, "reads", "worker")
    write_single_stage_workflow(quest, "writes", "worker", effects="workspace")
    quest.start_detached([{"title": "Hold", "brief": "Hold."}], "holder")
    quest("task", "x", "--workflow", "reads")
    assert "workspace is held" in quest("task", "x", "--workflow", "writes", expected_exit_code=1).stderr


class TestPushing:
    BLOCKED_STEP = ToolStep("shell", {"command": "quest stage blocked 'The push was denied.'"})
    PUSH_STEP = ToolStep("git_ops", {"action": "push"})

    @pytest.fixture
    def list_pushed_commits(self, quest, team, tmp_path):
        """A function that returns the subjects of the commits on the remote's branches."""
        remote = tmp_path / "remote.git"
        quest.commit_all()
        quest.run_git("config", "user.name", "Test")
        quest.run_git("config", "user.email", "test@example.invalid")
        quest.run_git("init", "-q", "--bare", remote)
        quest.run_git("remote", "add", "origin", remote)
        quest.write_file("notes.txt", "hello\n")
        return lambda: quest.run_git("-C", remote, "log", "--branches", "--format=%s").splitlines()

    def start_task(self, quest, team, deliver_script, *options, expected_exit_code=0):
        team.script = lambda prompt: (
            deliver_script(prompt) if parse_stage_name(prompt) == "deliver" else make_artifact_steps(prompt)
        )
        args = ("task", "Push the notes", "--workflow", "git_workflow", *options)
        return quest(*args, expected_exit_code=expected_exit_code)

    def wait_for_request(self, quest):
        return wait_until(lambda: quest.run_json("approvals"), timeout_seconds=120)[0]

    def test_push_happens_after_each_step_is_approved(self, quest, team, list_pushed_commits):
        branch_step = ToolStep("git_ops", {"action": "branch", "branch": "notes"})
        commit_step = ToolStep("git_ops", {"action": "commit", "message": "Add notes"})
        git_steps = [branch_step, commit_step, self.PUSH_STEP]
        self.start_task(quest, team, lambda prompt: [*git_steps, *make_artifact_steps(prompt)], "--detach")
        for expected_detail in ("git switch", "+hello", "git push"):
            request = self.wait_for_request(quest)
            assert expected_detail in request["detail"]
            assert list_pushed_commits() == []
            quest("approve", request["id"])
        assert "# delivery.md" in quest("wait").stdout
        assert list_pushed_commits() == ["Add notes", "Work"]

    def test_denial_and_restart_do_not_push(self, quest, team, list_pushed_commits):
        self.start_task(quest, team, lambda prompt: [self.PUSH_STEP, self.BLOCKED_STEP], "--detach")
        quest("deny", self.wait_for_request(quest)["id"])
        assert "The push was denied" in quest("wait", expected_exit_code=3).stdout

        quest("resume", "--detach")
        stale_id = self.wait_for_request(quest)["id"]
        kill_processes(quest.get_coordinator_pid())
        assert self.wait_for_request(quest)["id"] == stale_id
        quest("daemon", "stop")
        assert "already denied" in quest("approve", stale_id, expected_exit_code=1).stderr
        quest("resume", "--detach")
        assert self.wait_for_request(quest)["id"] != stale_id
        quest("abort")
        assert list_pushed_commits() == []

    def test_push_is_denied_immediately_without_terminal(self, quest, team, list_pushed_commits):
        result = self.start_task(quest, team, lambda prompt: [self.PUSH_STEP, self.BLOCKED_STEP], expected_exit_code=3)
        assert "the run is unattended, so nobody can approve it" in result.stdout
        assert list_pushed_commits() == []

    def test_push_verb_cannot_bypass_approval(self, quest, list_pushed_commits):
        quest.add_script_hero("pusher", "quest stage push")
        write_single_stage_workflow(quest, hero="pusher")
        assert "A task pushes only through" in quest("task", "x", "--workflow", "chore", expected_exit_code=1).stdout
        quest("schedule", "add", "j", "--cron", "0 0 1 1 *", "--task", "x", "--workflow", "chore")
        make_trigger_overdue(quest, "job/j")
        job_status = quest.wait_for_status(lambda status: (status["kind"], status["state"]) == ("job", "failed"))
        assert "A task pushes only through" in job_status["reason"]
        assert list_pushed_commits() == []
