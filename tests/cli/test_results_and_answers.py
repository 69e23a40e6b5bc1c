"""A run has one result in every front end, and an answer reaches a hero or is refused."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.harness import make_levels


@pytest.mark.parametrize(
    ("check_in", "result", "label"), [("", "succeeded", "cleared"), ("--blocked no", *["incomplete"] * 2)]
)
def test_status_listing_and_report_show_the_same_result(quest, check_in, result, label):
    quest.add_script_hero("a", f"quest_level complete {check_in}")
    status = quest.run_to_completion(make_levels(1), "a", expected_exit_code=3 if check_in else 0)
    assert status["result"] == quest.run_json("runs")[0]["result"] == result
    assert quest.run_json("report", "daily")["totals"]["outcomes"][result] == 1
    assert label in quest("runs").stdout
    assert f": {label}" in quest("status").stdout.splitlines()[0]


def test_runs_in_a_format_1_store_get_their_result_before_and_after_migration(quest):
    quest.add_script_hero("a", "quest_level complete $([ $QUEST_ATTEMPT = 1 ] && echo --blocked no)")
    quest.run_to_completion(make_levels(1), "a", expected_exit_code=3)
    quest.run_to_completion(make_levels(1, on_blocked="park"), "a", expected_exit_code=3)
    quest("resume")
    quest("daemon", "stop")
    with closing(sqlite3.connect(quest.project.store_path, autocommit=True)) as store:
        store.executescript("ALTER TABLE runs DROP COLUMN result; PRAGMA user_version = 1")
    assert [run["result"] for run in quest.run_json("runs")] == ["succeeded", "incomplete"]
    quest.run_to_completion(make_levels(1), "a", expected_exit_code=3)
    assert [run["result"] for run in quest.run_json("runs")] == ["incomplete", "succeeded", "incomplete"]


@pytest.mark.parametrize("level_count", [1, 2])
def test_answer_reaches_a_hero_when_verify_now_passes(quest, level_count):
    quest.add_script_hero("a", 'cat >> "$OUT/notes"; [ $QUEST_TURN = mail ] || quest_level complete')
    quest.run_to_completion(make_levels(level_count, verify="test -e fixed"), "a", expected_exit_code=3)
    quest.write_file("fixed", "")
    quest("resume", "--answer", "Use tabs.")
    assert "From the user: Use tabs." in quest.read_notes()
    assert "has ended" in quest("resume", "--answer", "Use spaces.", expected_exit_code=1).stderr


@pytest.mark.parametrize(("text", "token_budget"), [("2M", 2_000_000), ("1.5k", 1500), ("300", 300)])
def test_token_budget_takes_a_suffix(quest, text, token_budget):
    quest.add_script_hero("a", "quest_level complete")
    assert quest.run_to_completion(make_levels(1), "a", "--tokens", text)["token_budget"] == token_budget


@pytest.mark.parametrize("option", [("--tokens", "2G"), ("--tokens", "0"), ("--max-cost", "-1"), ("--max-cost", "nan")])
def test_invalid_budget_is_refused(quest, option):
    assert "above zero" in quest("start", "--goal", "Go.", *option, expected_exit_code=2).stderr
