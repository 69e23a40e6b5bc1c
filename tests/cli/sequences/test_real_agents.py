"""Sequences on the real Claude Code, against the scripted model."""

import pytest

from tests.support.model_server import TOKENS_PER_CALL, WriteStep
from tests.support.sequences import (
    make_permissions,
    make_trigger_overdue,
    publish_sequence,
    read_artifact,
    run_sequence,
    wait_for_finished_runs,
)

pytestmark = pytest.mark.agents


def make_writer_stage(name, file_name, **fields):
    return {
        "id": name,
        "agent": "claude",
        "size": "small",
        "brief": f"Put a line in {file_name} under $CRYSTL_STAGE_DIR. Finish with: crystl stage complete",
        "writes": [file_name],
        "accept": {"files": [file_name], "non_empty": [file_name]},
        "timeout": "10m",
        "effects": "pure",
        "on_fail": "stop",
        **fields,
    }


def test_artifact_passes_between_stages_with_separate_conversations(quest, agents):
    quest.use_agents(agents)
    draft_steps = ['echo "a first try" > "$CRYSTL_STAGE_DIR/draft.md"', "crystl stage complete"]
    review_steps = ['rev "$QUEST_INPUTS/draft.md" > "$CRYSTL_STAGE_DIR/review.md"', "crystl stage complete"]
    agents.model.script = lambda prompt: review_steps if "review.md" in prompt else draft_steps
    publish_sequence(
        quest,
        make_writer_stage("draft", "draft.md"),
        make_writer_stage("review", "review.md", reads=[{"stage": "draft", "path": "draft.md"}]),
        schema_version=1,
        description="A draft, then a review.",
        trigger={"type": "manual"},
        budget={"wall_clock": "20m", "tokens": 200000},
    )
    status = quest.run_json("sequence", "run", "s", "--approvals", "auto")
    assert (status["state"], read_artifact(status, "review.md", 2)) == ("cleared", "yrt tsrif a\n")
    assert len(agents.model.last_call.prompts) == 1
    assert "haiku" in agents.model.last_call.model
    assert status["tokens"] == agents.model.billed_tokens


def test_token_budget_parks_run_until_raised(quest, agents):
    quest.use_agents(agents)
    agents.model.script = lambda prompt: ["true"] * 5 + ['echo ok > "$CRYSTL_STAGE_DIR/a.md"; quest stage complete']
    stages = [make_writer_stage(name, "a.md", **make_permissions()) for name in "ab"]
    status = run_sequence(quest, *stages, budget={"tokens": 2 * TOKENS_PER_CALL}, expected_exit_code=3)
    assert "token budget is spent" in status["reason"]
    assert quest.run_json("sequence", "resume", "--tokens", 100 * TOKENS_PER_CALL)["state"] == "cleared"


def test_unattended_request_beyond_capabilities_is_denied_immediately(quest, agents):
    quest.use_agents(agents)
    steps = [WriteStep(quest.root / "new.txt", "x"), 'echo ok > "$CRYSTL_STAGE_DIR/a.md"; quest stage complete']
    agents.model.script = lambda prompt: steps
    trigger = {"type": "schedule", "recurrence": "yearly", "time": "03:00"}
    publish_sequence(quest, make_writer_stage("a", "a.md", **make_permissions()), trigger=trigger)
    make_trigger_overdue(quest, "sequence/s")
    [status] = wait_for_finished_runs(quest, 1)
    assert status["state"] == "cleared"
    assert "write-workspace" in agents.model.last_call.results[0]
    assert not (quest.root / "new.txt").exists()
