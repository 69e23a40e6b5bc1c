"""`quest report`: daily and weekly totals, run records and approvals."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from coordinator.store.reader import _FILTER_CLAUSES
from tests.support.harness import make_levels, wait_until
from tests.support.model_server import ToolStep
from tests.support.team import make_artifact_steps, write_single_stage_workflow


@pytest.fixture
def today(quest):
    """The date in a time zone, set as TZ, where it is about noon, so that no test crosses midnight."""
    now = datetime.now(UTC)
    quest.env["TZ"] = f"NOON{now.hour - 12:+d}"
    return (now + timedelta(hours=12 - now.hour)).date()


def test_report_includes_task_request_outputs_and_approvals(quest, team, today):
    write_single_stage_workflow(quest)
    edits = [ToolStep("repo_writer", {"path": name, "content": "x\n"}) for name in "ab"]
    team.script = lambda prompt: [*edits, *make_artifact_steps(prompt)]
    run_id = quest.run_json("task", "Tidy up", "--workflow", "chore", "--detach")["run"]
    for verb in ("approve", "deny"):
        quest(verb, wait_until(lambda: quest.run_json("approvals"))[0]["id"], "--reason", f"I {verb}")
    quest("wait")

    report = quest.run_json("report", "daily")
    (record,) = report["runs"]
    assert (record["run_id"], record["workflow_name"], record["status"]) == (run_id, "chore", "succeeded")
    assert record["task"] == {
        "task_id": run_id,
        "task_type": "chore",
        "prompt": "Tidy up",
        "metadata": {"source": "terminal", "title": "Tidy up", "models": {"developer": "scripted"}},
    }
    assert [Path(path).read_text() for path in record["outputs"]] == ["# done.md\nBy work.\n"]
    assert record["outputs"][0].startswith(record["metadata"]["run_dir"])
    assert record["metadata"]["started_at"].startswith(str(today))
    assert report["totals"]["tokens"] == team.billed_tokens
    assert report["totals"]["approvals"] == {"requested": 2, "approved": 1, "denied": 1}
    assert [event["event_type"] for event in report["approvals"]] == ["requested", "approved", "requested", "denied"]
    denial = report["approvals"][-1]
    assert denial.pop("requested_at").startswith(str(today))
    assert denial.pop("decided_by").endswith("(terminal)")
    assert denial == {
        "event_type": "denied",
        "action_key": f"{run_id}-2",
        "run_id": run_id,
        "agent_name": "developer",
        "tool_name": "repo_writer",
        "step_name": "work",
        "reason": "I deny",
    }


def test_run_is_counted_only_on_its_start_date(quest, today):
    quest.add_script_hero("good", "quest_level complete")
    quest.add_script_hero("bad", "exit 1")
    quest.run_to_completion(make_levels(1), "good")
    quest.run_to_completion(make_levels(1, retries=0), "bad", expected_exit_code=3)

    def count_runs_by_day(period, offset_days):
        report = quest.run_json("report", period, "--until", today + timedelta(days=offset_days))
        return [day["runs"] for day in report["days"]]

    assert count_runs_by_day("weekly", 0) == [0, 0, 0, 0, 0, 0, 2]
    assert count_runs_by_day("weekly", 6) == [2, 0, 0, 0, 0, 0, 0]
    assert count_runs_by_day("weekly", 7) == [0] * 7
    assert count_runs_by_day("daily", -1) == [0]
    assert "Runs:       2 (1 succeeded, 1 parked)" in quest("report", "Weekly").stdout
    with closing(sqlite3.connect(f"{quest.project.store_path.as_uri()}?mode=ro", uri=True)) as connection:
        query = f"EXPLAIN QUERY PLAN SELECT * FROM runs WHERE {_FILTER_CLAUSES['created_between']} ORDER BY number DESC"
        query_plan = [step for *_, step in connection.execute(query, {"start": 0, "end": 1})]
    assert not any(step.startswith("SCAN") for step in query_plan)


def test_report_on_empty_project_creates_no_state(quest):
    assert "Nothing ran." in quest("report", "daily").stdout
    quest("report", "monthly", expected_exit_code=2)
    quest("report", "weekly", "--until", "0001-01-01", expected_exit_code=2)
    assert not quest.state_home.exists()
