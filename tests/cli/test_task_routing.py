"""Routing a task: the CEO hero selects a workflow, or reports that the request is ambiguous."""

import signal
from functools import partial

import pytest

from tests.support.harness import wait_until
from tests.support.model_server import TOKENS_PER_CALL, HttpErrorStep
from tests.support.team import make_artifact_steps, write_single_stage_workflow


def test_routing_prints_workflow_and_reason_and_counts_tokens(quest, team):
    write_single_stage_workflow(quest)
    team.script = partial(make_artifact_steps, route={"workflow": "chore", "why": "It is an odd\x1b[2J job."})
    stdout = quest("task", "-", stdin="\ufeffTidy the shed\n").stdout
    assert stdout.startswith("The CEO picks chore: It is an odd job.\n")
    assert "By work." in stdout
    assert all(text in team.calls[0].prompts[0] for text in ("You are ceo", "- chore: Odd jobs."))
    assert quest.get_status()["goal"] == "Tidy the shed"
    totals = quest.run_json("report", "weekly")["totals"]
    assert (totals["runs"], totals["tokens"], totals["routing_tokens"]) == (1, team.billed_tokens, 3 * TOKENS_PER_CALL)


def test_ambiguous_request_lists_candidates_and_starts_no_workflow(quest, team):
    route = {"workflow": None, "why": "New or existing?", "likely": ["content_review", "content_drafting"]}
    team.script = partial(make_artifact_steps, route=route)
    assert quest.run_json("task", "The blog", expected_exit_code=2) == route
    assert [run["kind"] for run in quest.run_json("runs")] == ["routing"]


@pytest.mark.parametrize(
    ("script", "expected_error"),
    [
        (partial(make_artifact_steps, route={"workflow": "made_up", "why": "?"}), "does not match"),
        (lambda prompt: [HttpErrorStep(401)], "had its key refused"),
    ],
)
def test_routing_failure_starts_no_workflow(quest, team, script, expected_error):
    team.script = script
    stderr = quest("task", "Draft a proposal for Acme", expected_exit_code=2).stderr
    assert expected_error in stderr
    assert "The likely ones:\n  proposal_generation" in stderr
    assert [(run["kind"], run["state"]) for run in quest.run_json("runs")] == [("routing", "failed")]


def test_without_model_candidates_come_from_keywords_and_nothing_starts(quest):
    assert quest.run_json("task", "Login CRASHES with an error", expected_exit_code=2)["likely"] == ["bug_triage"]
    assert len(quest.run_json("task", "Zzz", expected_exit_code=2)["likely"]) == 10
    assert "--workflow" in quest("task", "Zzz", expected_exit_code=2).stderr
    assert quest.get_coordinator_pid() is None


def test_ctrl_c_during_routing_aborts_run(quest):
    quest.add_script_hero("ceo", "note started; await never")
    task_command = quest.spawn_command("task", "Anything")
    wait_until(quest.read_notes)
    task_command.send_signal(signal.SIGINT)
    task_command.wait()
    quest.wait_for_status(lambda status: status["state"] == "aborted")


def test_stopping_coordinator_during_routing_aborts_run(quest):
    quest.add_script_hero("ceo", "note started; await never")
    task_command = quest.spawn_command("task", "Anything")
    wait_until(quest.read_notes)
    quest("daemon", "stop")
    assert "The CEO did not choose" in task_command.communicate()[1]
    wait_until(lambda: quest.run_json("runs")[0]["state"] == "aborted")
