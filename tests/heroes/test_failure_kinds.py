"""The kind of a host's failure reaches the `attempt_failed` event."""

import pytest

from tests.support.harness import make_levels, wait_until
from tests.support.sequences import make_trigger_overdue, wait_for_finished_runs


def list_failure_kinds(quest, run_id):
    return [event["kind"] for event in quest.get_events("attempt_failed", run_id)]


@pytest.mark.parametrize(
    ("hero", "expected_kind"),
    [
        ({"command": "exit 3"}, "script_error"),
        ({"command": "true"}, "no_check_in"),
        ({"python": "failing.py:play"}, "script_error"),
        ({"python": "failing.py:missing"}, "script_error"),
    ],
)
def test_script_failure_has_kind(quest, hero, expected_kind):
    quest.write_file("failing.py", "def play(turn):\n    raise ValueError('bad input')\n")
    quest.write_file(".crystl/heroes/a.json", hero)
    status = quest.run_to_completion(make_levels(1, retries=0), "a", expected_exit_code=3)
    assert list_failure_kinds(quest, status["run"]) == [expected_kind]


def test_denied_approval_level_has_kind(quest):
    quest.write_file("scripts/job.sh", "true\n")
    quest("schedule", "add", "j", "--cron", "0 0 1 1 *", "--script", "scripts/job.sh", "--requires-approval")
    make_trigger_overdue(quest, "job/j")
    [request] = wait_until(lambda: quest.run_json("approvals"))
    quest("deny", request["id"])
    [run] = wait_for_finished_runs(quest, 1)
    assert list_failure_kinds(quest, run["run"]) == ["approval_denied"]
