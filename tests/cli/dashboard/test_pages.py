"""Page content for long runs, invalid forms and a damaged store."""

import re

from cli.dashboard.files import read_excerpt
from cli.dashboard.rendering import classify_diff_lines
from tests.support.harness import make_levels


def test_long_run_is_paginated(quest, dashboard):
    source = """
        def play(turn):
            turn.msg("you", f"Note {turn.level}.")
            print("." * 1000, turn.level)
            turn.complete()
    """
    quest.add_python_hero("a", source)
    quest.run_to_completion(make_levels(100), "a")

    def find_numbers(pattern, path):
        return sorted({int(number) for number in re.findall(pattern, dashboard.get(path).text)})

    assert find_numbers(r"\bL(\d+)\b", "/") == list(range(92, 101))
    assert find_numbers(r"\bL(\d+)\b", "/?level=50") == list(range(46, 55))
    assert find_numbers(r"Brief (\d+)", "/?level=-3") == [1]
    assert find_numbers(r"Brief (\d+)", "/?level=many&tab=none") == [100]
    assert find_numbers(r"Note (\d+)", "/?tab=chat") == list(range(71, 101))
    assert find_numbers(r"Note (\d+)", "/?tab=chat&until=70") == list(range(41, 71))
    logged_levels = find_numbers(r"\.\.\. (\d+)", "/?tab=activity")
    assert (logged_levels[0] > 60, logged_levels[-1]) == (True, 100)


def test_large_diff_lists_every_file_and_shows_those_that_fit(quest, dashboard):
    quest.add_script_hero("a", "seq 6000 > long; printf '\\0' > binary; echo small > 'é *'; quest_level complete")
    quest.commit_all()
    run = quest.run_to_completion(make_levels(1), "a", "--sealed")["run"]
    text = dashboard.get(f"/runs/{run}/diff?level=1").text
    assert all(expected in text for expected in ("too long to show", "+6000", "binary or over", "b/é *", "+small"))
    assert "+5999" not in text


def test_only_the_lines_of_a_hunk_are_coloured_as_changes():
    patch = "--- a.sql\n+++ a.sql\n@@ -1 +1 @@\n--- a comment\n+select 1;\ndiff --git a/b b/b\n"
    assert [css_class for css_class, _ in classify_diff_lines(patch)] == [
        "meta",
        "meta",
        "hunk",
        "removed",
        "added",
        "meta",
    ]
    assert [css_class for css_class, _ in classify_diff_lines("rm \\\n-rf build")] == ["", ""]


def test_invalid_forms_are_rejected_and_change_nothing(quest, dashboard):
    quest.add_script_hero("a", "await never")
    run = quest.start_detached(make_levels(1), "a")
    valid_form = {"questline": "q", "heroes": "a"}
    for path, form, expected in (
        ("/begin", valid_form | {"token_budget": "lots"}, "whole number"),
        ("/begin", valid_form | {"time_budget": "soon"}, "not a duration"),
        ("/begin", valid_form | {"heroes": "nobody"}, "no hero named 'nobody'"),
        ("/begin", valid_form | {"sealed": "on"}, "needs a git repository"),
        ("/begin", {"questline": 1}, "Expected `str`"),
        ("/master/revise", {}, "Describe what to change"),
        (f"/runs/{run}/say", {"recipient": "a", "text": " "}, "empty"),
        (f"/runs/{run}/say", {"recipient": "a", "text": "x" * 2**21}, "over the limit of 1 MB"),
        (f"/runs/{run}/approvals/{run}-1", {}, "must be approve"),
        (f"/runs/{run}/merge", {}, "no branch to merge"),
        ("/runs/f0f0f0f0f0f0/pause", {}, "There is no run"),
    ):
        response = dashboard.post(path, **form)
        assert (response.status, expected in response.text) == (400, True), response.text
    assert [(summary["run"], summary["state"]) for summary in quest.run_json("runs")] == [(run, "running")]
    assert quest.run_json("chat") == []


def test_questline_options_update_when_a_file_changes(quest, dashboard):
    quest.write_questline(make_levels(1), name="Cleanup")
    assert ">Cleanup<" in dashboard.get("/begin").text
    quest.write_questline([{"title": "One", "brief": "Go.", "retrys": 1}], name="Cleanup")
    assert all(expected in dashboard.get("/begin").text for expected in ("Cleanup (broken)", "retries"))


def test_questline_options_update_when_a_schema_in_a_subdirectory_changes(quest, dashboard):
    quest.write_questline([{"title": "One", "accept": {"schema": {"a.json": "schemas/a.json"}}}], name="Cleanup")
    quest.write_file(".crystl/questlines/schemas/a.json", {"type": "objekt"})
    assert "Cleanup (broken)" in dashboard.get("/begin").text
    quest.write_file(".crystl/questlines/schemas/a.json", {"type": "object"})
    assert ">Cleanup<" in dashboard.get("/begin").text


def test_schedule_shows_each_job_and_its_next_firing(quest, dashboard):
    quest.write_file("scripts/backup.sh", "#!/bin/sh\n").chmod(0o755)
    (job,) = quest.run_json("schedule", "add", "backup", "--cron", "0 3 1 1 *", "--script", "scripts/backup.sh")
    assert f"next: {job['outlook']}" in dashboard.get("/schedule").text


def test_damaged_store_is_reported(quest, dashboard):
    quest.project.store_path.write_text("Not a database. " * 100)
    response = dashboard.get("/")
    assert (response.status, "is damaged" in response.text) == (500, True)


def test_parked_run_shows_its_budget_failed_attempts_and_later_levels(quest, dashboard):
    quest.add_script_hero("a", "quest_level complete")
    quest.add_script_hero("b", "exit 1")
    levels = make_levels(1, roster=["a"], verify="true") + make_levels(12, roster=["b"], retries=1)[1:]
    quest.run_to_completion(levels, "a,b", "--tokens", "5000", "--wall-clock", "1h", expected_exit_code=3)
    for path, expected_texts in {
        "/": ["1 blocked check-in", "Attempt 2", "The coordinator checked in", 'name="time_budget"', "3 more levels"],
        "/?level=1": ["Verified by <code>true</code>", "Back to level 2"],
        "/?level=12": ['id="hero-b"', '<span class="pill ahead">', "3 earlier levels"],
        "/?tab=activity&hero=b": ["Log of b", "0 of 5,000 tokens", "of 1h", "b: attempt 2"],
    }.items():
        text = dashboard.get(path).text
        assert [expected for expected in expected_texts if expected not in text] == [], path


def test_run_list_continues_before_the_given_run(quest, dashboard):
    quest.add_script_hero("a", "quest_level complete")
    older_run, newer_run = (quest.run_to_completion(make_levels(1), "a")["run"] for _ in range(2))
    assert re.findall(r'id="run-(\w+)"', dashboard.get("/runs").text) == [newer_run, older_run]
    assert re.findall(r'id="run-(\w+)"', dashboard.get(f"/runs?before={newer_run}").text) == [older_run]


def test_only_a_file_over_the_excerpt_length_is_marked_as_truncated(tmp_path):
    path = tmp_path / "notes.txt"
    for length, expected in ((200_000, False), (200_001, True)):
        path.write_text("é" * length)
        assert read_excerpt(path).is_truncated == expected
