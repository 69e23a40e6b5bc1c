"""`quest schedule`: cron jobs that run a script, a template, a sequence or a task."""

import sqlite3
from contextlib import closing

import pytest

from bus.messages import SendMessage
from bus.transport.client import BusClient
from tests.support.harness import make_levels, wait_until
from tests.support.sequences import (
    kill_coordinator,
    make_permissions,
    make_stage,
    make_trigger_overdue,
    publish_sequence,
    read_trigger_state,
    wait_for_finished_runs,
)

YEARLY_CRON_ARGS = ("--cron", "0 0 1 1 *")
TRIGGER_KEY = "job/j"


def add_script_job(quest, shell='echo "ran $*" >> "$OUT/notes"', *options):
    quest.write_file("scripts/my job.sh", shell)
    return quest.run_json("schedule", "add", "j", *YEARLY_CRON_ARGS, "--script", "scripts/my job.sh", *options)


def wait_for_request(quest):
    return wait_until(lambda: quest.run_json("approvals"))[0]


def test_script_runs_when_due_and_history_survives_job_removal(quest):
    quest.write_file("scripts/tick.py", "import sys\nprint('ticked', sys.argv[1:])")
    job_args = ("--cron", "* * * * *", "--script", "scripts/tick.py", "--arg", "a b", "--arg", "$HOME")
    [job] = quest.run_json("schedule", "add", *job_args)

    def list_cleared_firings():
        return [firing for firing in quest.run_json("schedule", "history") if firing["state"] == "cleared"]

    first_firing = wait_until(list_cleared_firings, timeout_seconds=150)[-1]
    quest("schedule", "remove", "tick")
    assert first_firing["time"] >= job["next"]
    assert "ticked ['a b', '$HOME']" in quest("logs", first_firing["run"]).stdout
    assert quest.run_json("schedule", "list") == []
    assert first_firing["run"] in quest("schedule", "history", "tick").stdout


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("x.sh", '#!/usr/bin/env bash\nitems=(it ran); echo "${items[1]}" > "$OUT/notes"'),
        ("x", '#! /bin/sh -e\necho ran > "$OUT/notes"'),
        ("x.py", "#!/usr/bin/env python3\r\nimport os\r\nos.system('echo ran > $OUT/notes')\r\n"),
    ],
)
def test_non_executable_script_runs_with_its_shebang_interpreter(quest, name, text):
    quest.write_file(f"scripts/{name}", text)
    quest("schedule", "add", "j", *YEARLY_CRON_ARGS, "--script", f"scripts/{name}")
    make_trigger_overdue(quest, TRIGGER_KEY)
    assert (wait_for_finished_runs(quest, 1)[0]["state"], quest.read_notes()) == ("cleared", ["ran"])


@pytest.mark.parametrize(
    ("name", "text", "expected_error"),
    [
        ("x", "#!/bin/sh\r\ntrue\r\n", "CRLF"),
        ("x.sh", "true\r\n", "CRLF"),
        ("x", "true\n", "#! line"),
        ("x", "\ufeff#!/bin/sh\n", "byte order mark"),
    ],
)
def test_unrunnable_script_is_rejected_with_cause(quest, name, text, expected_error):
    quest.write_file(f"scripts/{name}", text)
    result = quest("schedule", "add", *YEARLY_CRON_ARGS, "--script", f"scripts/{name}", expected_exit_code=2)
    assert expected_error in result.stderr


def test_history_distinguishes_unknown_job_from_job_without_firings(quest):
    add_script_job(quest)
    assert quest.run_json("schedule", "history", "j") == []
    assert "no job named 'other'" in quest("schedule", "history", "other", expected_exit_code=2).stderr


def test_failed_firing_records_exit_status_and_output(quest):
    add_script_job(quest, "echo 'disk is full'; exit 7")
    make_trigger_overdue(quest, TRIGGER_KEY)
    wait_for_finished_runs(quest, 1)
    [firing] = quest.run_json("schedule", "history")
    assert (firing["job"], firing["state"]) == ("j", "failed")
    assert "status 7: disk is full" in firing["reason"]


def test_job_runs_never_overlap_and_message_does_not_rerun_script(quest):
    add_script_job(quest, 'echo start >> "$OUT/notes"; until [ -e "$OUT/go" ]; do sleep 0.05; done')
    make_trigger_overdue(quest, TRIGGER_KEY)
    wait_until(quest.read_notes)
    make_trigger_overdue(quest, TRIGGER_KEY)
    [first_run] = quest.run_json("runs")
    with BusClient(quest.project) as client:
        client.send_request(SendMessage(first_run["run"], "key", "script", "again"))
    assert f"not before run {first_run['run']}" in quest.run_json("schedule", "list")[0]["outlook"]
    quest.set_flag("go")
    wait_for_finished_runs(quest, 2)
    second_run, first_run = quest.run_json("runs")
    assert second_run["created"] >= first_run["updated"]
    assert quest.read_notes() == ["start", "start"]


@pytest.mark.parametrize("path", ["other/x.sh", "scripts/../other/x.sh", "scripts/link.sh", "scripts-2/x.sh"])
def test_script_outside_allowed_roots_is_rejected(quest, path):
    for name in ("other/x.sh", "scripts-2/x.sh", "scripts/fine.sh"):
        quest.write_file(name, "true")
    (quest.root / "scripts/link.sh").symlink_to("../other/x.sh")
    result = quest("schedule", "add", *YEARLY_CRON_ARGS, "--script", path, expected_exit_code=2)
    assert "allowed_script_roots" in result.stderr


def test_allowed_roots_are_rechecked_when_job_is_due(quest):
    add_script_job(quest)
    quest.write_file(".crystl/config.json", {"scheduler": {"allowed_script_roots": ["bin"]}})
    make_trigger_overdue(quest, TRIGGER_KEY)
    [firing] = wait_until(lambda: quest.run_json("schedule", "history"))
    assert (firing["state"], firing["run"], quest.read_notes()) == ("missed", None, [])
    assert "allowed_script_roots" in firing["reason"]


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        (("--cron", "0 25 * * *", "--template", "q"), "Bad hour"),
        (("--cron", "daily", "--template", "q"), "five fields"),
        (("--cron", "0 0 30 2 *", "--template", "q"), "day-of-month"),
        (("--template", "q"), "cron: This key is missing"),
        (YEARLY_CRON_ARGS, "exactly one"),
        ((*YEARLY_CRON_ARGS, "--template", "q", "--script", "x"), "exactly one"),
        ((*YEARLY_CRON_ARGS, "--template", "q", "--timezone", "Europe/Pariss"), "Europe/Paris'"),
        ((*YEARLY_CRON_ARGS, "--template", "absent"), "absent"),
        ((*YEARLY_CRON_ARGS, "--task", "Write a post"), "quest workflows"),
        ((*YEARLY_CRON_ARGS, "--script", "scripts/absent.sh"), "no script"),
    ],
)
def test_invalid_job_is_rejected_without_starting_coordinator(quest, options, expected_error):
    assert expected_error in quest("schedule", "add", *options, expected_exit_code=2).stderr
    assert quest.get_coordinator_pid() is None


def test_duplicate_name_and_hero_caller_are_rejected(quest):
    add_script_job(quest)
    add_args = ("schedule", "add", *YEARLY_CRON_ARGS, "--script", "scripts/my job.sh")
    assert "already" in quest(*add_args, "j", expected_exit_code=2).stderr
    assert "Only the user" in quest(*add_args, env=quest.env | {"QUEST_SEAT": "x"}, expected_exit_code=1).stderr
    assert [job["name"] for job in quest.run_json("schedule", "list")] == ["j"]


def test_configured_jobs_are_armed_only_by_command(quest):
    def write_config(cron, **scheduler_fields):
        jobs = [{"name": "j", "cron": cron, "script": "scripts/x.sh"}, {"name": "broken"}]
        quest.write_file(".crystl/config.json", {"scheduler": {"jobs": jobs, **scheduler_fields}})

    quest.write_file("scripts/x.sh", "true")
    write_config("0 0 1 1 *")
    result = quest("schedule", "list")
    assert "not armed" in result.stdout
    assert "job 2" in result.stderr
    assert quest.get_coordinator_pid() is None
    quest("schedule", "add", "--from-config", expected_exit_code=2)
    assert quest.run_json("schedule", "add", "j")[0]["armed"]
    write_config("* * * * *")
    [job] = quest.run_json("schedule", "list")
    assert job["cron"] == "0 0 1 1 *"
    assert "config.json differs" in job["outlook"]
    write_config("0 0 1 1 *", enabled=False)
    make_trigger_overdue(quest, TRIGGER_KEY)
    assert "scheduler.enabled" in wait_until(lambda: read_trigger_state(quest, TRIGGER_KEY).get("trouble"))
    assert not quest.run_json("schedule", "list")[0]["armed"]


def test_job_requiring_approval_runs_only_after_approval(quest):
    add_script_job(quest, 'echo ran >> "$OUT/notes"', "--requires-approval")
    make_trigger_overdue(quest, TRIGGER_KEY)
    quest("deny", wait_for_request(quest)["id"], "--reason", "not today")
    assert "denied: not today" in wait_for_finished_runs(quest, 1)[0]["reason"]
    make_trigger_overdue(quest, TRIGGER_KEY)
    request = wait_for_request(quest)
    assert "my job.sh" in request["detail"]
    kill_coordinator(quest)
    assert quest.read_notes() == []
    quest("approve", request["id"])
    assert (wait_for_finished_runs(quest, 2)[1]["state"], quest.read_notes()) == ("cleared", ["ran"])


def test_job_parked_in_a_format_1_store_resumes(quest):
    add_script_job(quest, 'echo ran >> "$OUT/notes"', "--requires-approval")
    make_trigger_overdue(quest, TRIGGER_KEY)
    run_id = wait_for_request(quest)["run"]
    quest("daemon", "stop")
    with closing(sqlite3.connect(quest.project.store_path, autocommit=True)) as store:
        store.execute("UPDATE events SET body = CAST(replace(body, '.scheduled_script', '.errand') AS BLOB)")
        store.execute("ALTER TABLE runs DROP COLUMN result")
        store.execute("PRAGMA user_version = 1")
    quest("resume", run_id, "--detach")
    quest("approve", wait_for_request(quest)["id"])
    assert (wait_for_finished_runs(quest, 1)[0]["state"], quest.read_notes()) == ("cleared", ["ran"])


def test_approval_does_not_cover_modified_script(quest):
    add_script_job(quest, "true", "--requires-approval")
    make_trigger_overdue(quest, TRIGGER_KEY)
    request = wait_for_request(quest)
    quest.write_file("scripts/my job.sh", 'echo ran >> "$OUT/notes"')
    quest("approve", request["id"])
    assert "has changed" in wait_for_finished_runs(quest, 1)[0]["reason"]
    assert quest.read_notes() == []


def test_approval_timeout_denies_job(quest):
    quest.write_file(".crystl/config.json", {"approval_timeout": "1s"})
    add_script_job(quest, 'echo ran >> "$OUT/notes"', "--requires-approval")
    make_trigger_overdue(quest, TRIGGER_KEY)
    assert "nobody answered" in wait_for_finished_runs(quest, 1)[0]["reason"]
    assert quest.read_notes() == []


def test_template_job_waits_for_user_quest_and_requests_one_approval(quest):
    quest.add_script_hero("a", "await go; quest_level complete")
    quest.write_questline(make_levels(1), heroes=["a:2"])
    user_run_id = quest.run_json("start", "--template", "q", "--detach")["run"]
    quest("schedule", "add", "j", *YEARLY_CRON_ARGS, "--template", "q", "--goal", "Tidy up", "--requires-approval")
    make_trigger_overdue(quest, TRIGGER_KEY)
    wait_until(lambda: len(quest.run_json("runs")) == 2)
    assert (quest.get_status()["run"], quest.get_status()["state"]) == (user_run_id, "running")
    quest.set_flag("go")
    quest("approve", wait_for_request(quest)["id"])
    assert [(status["kind"], status["state"], status["goal"]) for status in wait_for_finished_runs(quest, 2)] == [
        ("quest", "cleared", ""),
        ("job", "cleared", "Tidy up"),
    ]


def test_sequence_job_requires_published_sandboxed_sequence(quest):
    add_args = ("schedule", "add", "j", *YEARLY_CRON_ARGS, "--sequence", "s")
    publish_sequence(quest, make_stage(quest, "a"))
    assert "cannot run unattended" in quest(*add_args, expected_exit_code=2).stderr
    publish_sequence(quest, make_stage(quest, "a", **make_permissions()))
    quest(*add_args)
    make_trigger_overdue(quest, TRIGGER_KEY)
    assert wait_for_finished_runs(quest, 1)[0]["state"] == "cleared"
    quest("sequence", "draft", "s")
    make_trigger_overdue(quest, TRIGGER_KEY)
    assert "is a draft" in wait_until(lambda: read_trigger_state(quest, TRIGGER_KEY).get("trouble"))


def test_task_job_runs_workflow_with_prompt(quest):
    agent = {"driver": "script", "command": "quest stage blocked 'no facts'"}
    quest.write_file(".crystl/config.json", {"default_agent": "custom", "agents": {"custom": agent}})
    quest("schedule", "add", "j", *YEARLY_CRON_ARGS, "--task", "Offer a redesign", "--workflow", "proposal_generation")
    make_trigger_overdue(quest, TRIGGER_KEY)
    [status] = wait_for_finished_runs(quest, 1)
    assert (status["goal"], status["state"]) == ("Offer a redesign", "parked")
    assert "no facts" in status["reason"]


def test_drafting_sequence_aborts_queued_job_that_uses_its_display_name(quest):
    definition = {"id": "s", "name": "Morning check", "stages": [make_stage(quest, "a", **make_permissions())]}
    quest.write_file(".crystl/sequences/s/sequence.json", definition)
    quest("sequence", "publish", "s")
    quest("schedule", "add", "j", *YEARLY_CRON_ARGS, "--sequence", "Morning check")
    quest.add_script_hero("holder", "await never")
    quest.start_detached(make_levels(1), "holder")
    make_trigger_overdue(quest, TRIGGER_KEY)
    run_id = wait_until(lambda: quest.run_json("schedule", "history"))[0]["run"]
    assert f"Aborted run {run_id}, which had not begun." in quest("sequence", "draft", "s").stderr
