"""`notify_command` runs when a run ends, parks or waits for an approval."""

import json
from pathlib import Path

from tests.support.harness import make_levels, wait_until
from tests.support.sequences import make_trigger_overdue

RECORD_COMMAND = 'cat >> "$OUT/notes"'
ASKING_HERO = """
def play(turn):
    turn._client.request_approval("Bash", "rm -r build")
    turn.complete()
"""


def set_notify_command(quest, command=RECORD_COMMAND):
    path = Path(quest.env["HOME"], ".config/quest/config.json")
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"notify_command": command}))


def wait_for_notifications(quest, count):
    wait_until(lambda: len(quest.read_notes()) >= count)
    return list(map(json.loads, quest.read_notes()))


def test_detached_run_notifies_of_approval_and_end(quest):
    set_notify_command(quest)
    quest.add_python_hero("a", ASKING_HERO)
    run_id = quest.start_detached(make_levels(1), "a")
    [asked] = wait_for_notifications(quest, 1)
    assert (asked["event"], asked["state"], asked["result"]) == ("approval", "running", None)
    assert asked["approval"] == {"id": f"{run_id}-1", "hero": "a", "tool": "Bash", "detail": "rm -r build"}
    quest("approve", asked["approval"]["id"])
    ended = wait_for_notifications(quest, 2)[1]
    expected = {"event": "ended", "run": run_id, "name": "Q", "state": "cleared", "result": "succeeded"}
    assert ended.items() >= (expected | {"project": str(quest.root), "approval": None}).items()


def test_automatic_approval_sends_nothing(quest):
    set_notify_command(quest)
    quest.add_python_hero("a", ASKING_HERO)
    quest.run_to_completion(make_levels(1), "a", "--approvals", "auto")
    quest("daemon", "stop")
    assert [notification["event"] for notification in wait_for_notifications(quest, 1)] == ["ended"]


def test_exiting_coordinator_waits_for_notification_of_parked_run(quest):
    set_notify_command(quest, f"sleep 1; {RECORD_COMMAND}")
    quest.add_script_hero("a", "await never")
    quest.start_detached(make_levels(1), "a")
    quest("daemon", "stop")
    [parked] = map(json.loads, quest.read_notes())
    assert (parked["event"], parked["state"], parked["reason"]) == ("parked", "parked", "The coordinator was stopped.")


def test_scheduled_job_notifies_of_failure(quest):
    set_notify_command(quest)
    quest.write_file("scripts/job.sh", "exit 7")
    quest("schedule", "add", "j", "--cron", "0 0 1 1 *", "--script", "scripts/job.sh")
    make_trigger_overdue(quest, "job/j")
    [ended] = wait_for_notifications(quest, 1)
    assert (ended["kind"], ended["name"], ended["result"]) == ("job", "j", "failed")


def test_timeout_and_failure_are_logged_and_delay_no_run(quest):
    set_notify_command(quest, 'mkdir "$OUT/first" 2>&- && sleep 600; echo "bad $API_KEY"; exit 4')
    quest.env["API_KEY"] = "Zq7-notify-4f9a81c2"
    quest.add_script_hero("a", "quest_level complete")
    for _ in range(2):
        assert quest.run_to_completion(make_levels(1), "a")["state"] == "cleared"
    read_log = quest.project.coordinator_log_path.read_text
    wait_until(lambda: "timed out after 10 s" in read_log() and "status 4. bad [masked $API_KEY]" in read_log())


def test_project_cannot_set_notify_command(quest):
    quest.write_file(".crystl/config.json", {"notify_command": RECORD_COMMAND})
    quest.add_script_hero("a", "quest_level complete")
    quest.write_questline(make_levels(1))
    result = quest("start", "--template", "q", "--heroes", "a", expected_exit_code=2)
    assert "A project cannot set `notify_command`" in result.stderr
