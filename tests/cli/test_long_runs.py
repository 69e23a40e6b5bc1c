"""Runs with many levels, and projects with many runs."""

import sqlite3
from contextlib import closing

from bus.messages import AbortRun, StartRun
from bus.specs import Agent, Hero, Level, Questline, RunSpec, Seat
from bus.transport.client import BusClient
from tests.support.harness import make_levels, wait_until

HERO_WAITING_AT_LEVEL_700 = """
import os, time

def play(turn):
    while turn.level == 700 and not os.path.exists(os.environ["OUT"] + "/go"):
        time.sleep(0.02)
    turn.complete()
"""


def query_store(quest, query):
    with closing(sqlite3.connect(f"{quest.project.store_path.as_uri()}?mode=ro", uri=True)) as connection:
        return connection.execute(query).fetchall()


def test_status_of_long_run_shows_window_around_current_level_from_snapshot(quest):
    quest.add_python_hero("p", HERO_WAITING_AT_LEVEL_700)
    quest.start_detached(make_levels(1400), "p")
    quest.wait_for_status(lambda status: status["level"] == 700)
    wait_until(lambda: query_store(quest, "SELECT seq FROM snapshots"))
    for stdout in (quest("status").stdout, quest("level", "status").stdout):
        assert "Level 700 of 1400: L700\nBrief 700.\n\n  p: awaited\n\n  … 679 earlier\n✓ 680. L680\n" in stdout
        assert "▸ 700. L700\n○ 701. L701\n" in stdout
        assert "○ 720. L720\n  … 680 more\n" in stdout
    assert quest.run_json("level", "status")["levels"] == quest.get_status()["levels"]
    quest.set_flag("go")
    assert [level["state"] for level in quest.run_json("wait")["levels"]] == ["cleared"] * 1400
    assert "  … 1,359 earlier\n✓ 1360. L1360\n" in quest("status").stdout
    event_count = len(query_store(quest, "SELECT id FROM events"))
    assert [event["seq"] for event in quest.get_events()] == list(range(1, event_count + 1))


def test_storage_clear_deletes_more_runs_than_one_transaction_holds(quest):
    quest.add_script_hero("a", "await never")
    active_run_id = quest.start_detached(make_levels(1), "a")
    seat = Seat("a", Hero("a", Agent("script", "script", ("true",))))
    queued_spec = RunSpec("job", Questline("Q", (Level("a", "A", ""),)), (seat,), trigger="schedule")
    run_ids = [f"{number:010x}" for number in range(230)]
    with BusClient(quest.project, start_delay_seconds=None) as client:
        for run_id in run_ids:
            client.send_request(StartRun(run_id, queued_spec, {}))
            client.send_request(AbortRun(run_id))
    wait_until(lambda: query_store(quest, "SELECT run FROM runs WHERE state = 'running'") == [(active_run_id,)])
    result = quest.run_json("storage", "clear")
    assert (sorted(result["cleared"]), [entry["run"] for entry in result["kept"]]) == (run_ids, [active_run_id])
    assert [run["run"] for run in quest.run_json("runs")] == [active_run_id]
