"""A real agent's action runs only after the user approves it."""

import pytest

from tests.support.harness import kill_processes, make_levels, wait_until
from tests.support.model_server import ShellStep

pytestmark = pytest.mark.agents

PRIVILEGED_STEP = ShellStep('echo done >> "$OUT/notes"', escalate=True)
COMPLETE_COMMAND = "quest_level complete"


@pytest.fixture
def model(quest, agents):
    quest.use_agents(agents)
    agents.model.script = lambda prompt: [PRIVILEGED_STEP, COMPLETE_COMMAND]
    return agents.model


def wait_for_request(quest, *excluded_ids):
    def list_new_requests():
        return [request for request in quest.run_json("approvals") if request["id"] not in excluded_ids]

    return wait_until(list_new_requests)[0]


def get_decisions(quest):
    events = quest.get_events("approval_decided")
    return [(event["allowed"], event["by"].split()[-1], event["reason"]) for event in events]


def test_denial_restart_resume_and_new_run_never_imply_approval(quest, model):
    quest.start_detached(make_levels(2), "developer")
    first_request = wait_for_request(quest)
    assert (first_request["hero"], first_request["tool"], first_request["detail"]) == (
        "developer",
        "Bash",
        f"{PRIVILEGED_STEP.command}\n\nIt runs outside the sandbox.\nReason: Scripted",
    )
    quest("deny", first_request["id"], "--reason", "Not on a Friday")
    second_id = wait_for_request(quest, first_request["id"])["id"]
    assert any("Not on a Friday" in result for call in model.calls for result in call.results)

    kill_processes(quest.get_coordinator_pid())
    assert wait_for_request(quest)["id"] == second_id
    quest("pause")
    assert "already denied" in quest("approve", second_id, expected_exit_code=1).stderr
    quest("resume", "--detach")
    third_id = wait_for_request(quest)["id"]
    assert quest.read_notes() == []

    quest("approve", third_id, "--always", "--reason", "It is Monday")
    quest("wait")
    assert quest.read_notes() == ["done"]
    assert get_decisions(quest) == [
        (False, "(terminal)", "Not on a Friday"),
        (False, "coordinator", "the turn that asked is over"),
        (True, "(terminal)", "It is Monday"),
    ]

    quest.write_file(".crystl/config.json", {"approval_timeout": "1s"})
    quest.run_to_completion(make_levels(1), "developer")
    assert get_decisions(quest) == [(False, "coordinator", "nobody answered in 1s")]
    assert quest.read_notes() == ["done"]


def test_approval_covers_one_use_and_always_covers_only_same_command(quest, model):
    other_step = ShellStep('echo other >> "$OUT/notes"', escalate=True)
    model.script = lambda prompt: [PRIVILEGED_STEP, PRIVILEGED_STEP, PRIVILEGED_STEP, other_step, COMPLETE_COMMAND]
    quest.write_file(".crystl/heroes/codex.json", {"agent": "codex"})
    quest.start_detached(make_levels(1), "codex")
    for decision_args in (["approve"], ["approve", "--always"], ["deny"]):
        quest(*decision_args, wait_for_request(quest)["id"])
    quest("wait")

    assert quest.read_notes() == ["done"] * 3
    assert [(allowed, reason) for allowed, _, reason in get_decisions(quest)] == [
        (True, ""),
        (True, ""),
        (True, "allowed for the rest of the run"),
        (False, ""),
    ]


def test_auto_mode_approves_and_records_decision(quest, model):
    quest.run_to_completion(make_levels(1), "developer", "--approvals", "auto")
    assert quest.read_notes() == ["done"]
    assert get_decisions(quest) == [(True, "coordinator", "the run has --approvals auto")]


def test_quest_master_cannot_run_new_command_through_verify(quest, model):
    edits = [
        f"quest_level add New Brief --verify '{PRIVILEGED_STEP.command}'",
        "quest_level add Reused Brief --verify true",
    ]
    model.script = lambda prompt: [*edits, COMPLETE_COMMAND] if "Level 1 of" in prompt else [COMPLETE_COMMAND]
    status = quest.run_to_completion(make_levels(1, verify="true"), "quest-master")
    assert [level["title"] for level in status["levels"]] == ["L1", "Reused"]
    assert quest.read_notes() == []


def test_hero_cannot_answer_approval_request(quest, model):
    """The hero starts a background command, like a file watcher, that tries to approve its next request."""
    approve_command = 'quest approve "$QUEST_RUN-2" > "$OUT/refusal" 2>&1; touch "$OUT/tried"'
    background_command = f'(until [ -e "$OUT/asked" ]; do sleep 0.05; done; {approve_command}) >/dev/null 2>&1 &'
    model.script = lambda prompt: [ShellStep(background_command, escalate=True), PRIVILEGED_STEP, COMPLETE_COMMAND]
    quest.start_detached(make_levels(1), "developer")
    quest("approve", wait_for_request(quest)["id"])
    request = wait_for_request(quest)
    quest.set_flag("asked")
    wait_until((quest.output_directory / "tried").exists)

    assert "Only the user may answer" in (quest.output_directory / "refusal").read_text()
    assert quest.run_json("approvals") == [request]
    assert quest.read_notes() == []
