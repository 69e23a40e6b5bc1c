"""A triggered run's environment comes from the command that armed it, not from one that started the coordinator."""

import sqlite3
import time
from contextlib import closing

from tests.support.harness import make_levels
from tests.support.sequences import (
    make_permissions,
    make_stage,
    patch_trigger_state,
    publish_sequence,
    wait_for_finished_runs,
)

JOB_KEY = "Zq7-job-4f9a81c2"


def start_coordinator_with(quest, **variables):
    quest.add_script_hero("a", "quest_level complete")
    quest.write_questline(make_levels(1))
    quest("start", "--template", "q", "--heroes", "a", env=quest.env | variables)


def add_overdue_job(quest, **variables):
    """This leaves no coordinator running."""
    quest.write_file("scripts/job.sh", 'echo "$PROD_KEY,$JOB_KEY,$STAGE" >> "$OUT/notes"')
    quest("schedule", "add", "j", "--cron", "0 0 1 1 *", "--script", "scripts/job.sh", env=quest.env | variables)
    patch_trigger_state(quest, "job/j", due=time.time() - 60)


def test_run_gets_environment_of_arming_command(quest):
    start_coordinator_with(quest, STAGE="production", REGION="north")
    stage = make_stage(quest, "b", 'echo "stage=$STAGE region=$REGION"; quest stage complete', **make_permissions())
    quest.env["STAGE"] = "test"
    publish_sequence(quest, stage, trigger={"type": "file", "paths": ["inbox"], "debounce": "2s"})
    quest.write_file("inbox/order.txt", "1")
    assert "stage=test region=\n" in quest("logs", wait_for_finished_runs(quest, 2)[1]["run"]).stdout


def test_restarted_coordinator_passes_on_only_unchanged_variables(quest):
    add_overdue_job(quest, JOB_KEY=JOB_KEY, STAGE="test")
    start_coordinator_with(quest, PROD_KEY="x", JOB_KEY=JOB_KEY, STAGE="production")
    wait_for_finished_runs(quest, 2)
    assert quest.read_notes() == [f",{JOB_KEY},"]
    assert not any(JOB_KEY.encode() in path.read_bytes() for path in quest.state_home.rglob("*") if path.is_file())


def test_notice_names_credential_that_restart_lost(quest):
    add_overdue_job(quest, JOB_KEY=JOB_KEY)
    quest("schedule", "list", env=quest.env | {"JOB_KEY": "another"})
    [status] = wait_for_finished_runs(quest, 1)
    assert quest.read_notes() == [",,"]
    assert "does not have JOB_KEY" in quest.get_events("noticed", status["run"])[0]["text"]


def test_daemon_run_supplies_its_own_environment(quest):
    add_overdue_job(quest, STAGE="test")
    quest.spawn_command("daemon", "run", env=quest.env | {"JOB_KEY": JOB_KEY})
    wait_for_finished_runs(quest, 1)
    assert quest.read_notes() == [f",{JOB_KEY},"]


def test_job_without_stored_checksums_gets_no_credential(quest):
    add_overdue_job(quest)
    with closing(sqlite3.connect(quest.project.store_path)) as connection, connection:
        connection.execute("DELETE FROM documents WHERE name = 'variables/job/j'")
    quest("schedule", "list", env=quest.env | {"PROD_KEY": "x", "STAGE": "test"})
    wait_for_finished_runs(quest, 1)
    assert quest.read_notes() == [",,test"]
