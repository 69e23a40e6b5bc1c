"""A stage's inputs, its outcomes, and their effect on the run."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.support.harness import kill_processes, wait_until
from tests.support.sequences import (
    COMPLETE_COMMAND,
    get_first_member,
    get_level_states,
    make_stage,
    publish_sequence,
    read_artifact,
    run_sequence,
    write_sequence,
)

ENTER_STAGE_DIRECTORY = 'cd "$CRYSTL_STAGE_DIR"'


def test_stage_receives_only_declared_inputs(quest):
    first = make_stage(
        quest, "first", f"{ENTER_STAGE_DIRECTORY}; echo A > a; echo B > b; {COMPLETE_COMMAND}", writes=["a", "b"]
    )
    shell = f'note $(ls "$QUEST_INPUTS") $(cat "$QUEST_INPUTS/a"); {COMPLETE_COMMAND}'
    second = make_stage(quest, "second", shell, reads=["a"])
    third = make_stage(quest, "third", 'note "[$(ls "$QUEST_INPUTS")]"; crystl stage complete')
    status = run_sequence(quest, first, second, third)
    assert quest.read_notes() == ["a A", "[]"]
    assert Path(get_first_member(status)["dir"]).parent == Path(status["dir"], "first")
    assert (status["kind"], status["state"]) == ("sequence", "cleared")
    assert [run["source"] for run in quest.run_json("runs")] == ["s"]


@pytest.mark.parametrize(
    ("flags", "expected_state"),
    [
        ('{"found": true}', "cleared"),
        ('{"found": false}', "skipped"),
        ('{"found": 1}', "skipped"),
        ('{"other": true}', "skipped"),
        ("not json", "skipped"),
    ],
)
def test_when_condition_runs_or_skips_stage(quest, flags, expected_state):
    scan = make_stage(
        quest,
        "scan",
        f"{ENTER_STAGE_DIRECTORY}; echo '{flags}' > flags.json; crystl stage complete",
        writes=["flags.json"],
        accept={"files": ["flags.json"]},
        timeout="10m",
    )
    fix = make_stage(
        quest,
        "fix",
        "note fixed; crystl stage complete",
        when="flags.json#/found == true",
        reads=[{"stage": "scan", "path": "flags.json"}],
        timeout="10m",
    )
    status = run_sequence(quest, scan, fix)
    assert (status["state"], get_level_states(status)) == ("cleared", ["cleared", expected_state])
    assert quest.read_notes() == (["fixed"] if expected_state == "cleared" else [])


def test_skipped_last_stage_shows_no_awaited_hero(quest):
    shell = f"{ENTER_STAGE_DIRECTORY}; echo 0 > count.json; {COMPLETE_COMMAND}"
    scan = make_stage(quest, "scan", shell, writes=["count.json"])
    run_sequence(quest, scan, make_stage(quest, "fix", when="count.json#/found == true"))
    stdout = quest("sequence", "status").stdout
    assert "Skipped" in stdout
    assert "fix: awaited" not in stdout


def test_nothing_outcome_must_still_pass_gate(quest):
    ungated_stage = make_stage(quest, "ungated", "quest stage nothing 'no flaky tests'")
    gated_stage = make_stage(quest, "gated", "quest stage nothing 'no todos'", writes=["todos.md"])
    status = run_sequence(quest, ungated_stage, gated_stage, make_stage(quest, "never"), expected_exit_code=1)
    assert (get_first_member(status)["outcome"], get_first_member(status)["reason"]) == ("nothing", "no flaky tests")
    assert get_level_states(status) == ["cleared", "failed", "ahead"]
    assert "'gated' failed" in status["reason"]
    assert "todos.md was not written" in status["reason"]


def test_blocked_stage_parks_run_and_answer_reaches_next_attempt(quest):
    shell = f"if grep -q 'use staging-2'; then {COMPLETE_COMMAND}; else quest stage blocked 'which host?'; fi"
    stages = [make_stage(quest, "done", f"note once; {COMPLETE_COMMAND}"), make_stage(quest, "deploy", shell)]
    status = run_sequence(quest, *stages, expected_exit_code=3)
    assert (status["state"], status["reason"]) == ("parked", "'deploy' is blocked: which host?")
    resumed_status = quest.run_json("sequence", "resume", "--answer", "use staging-2")
    assert (resumed_status["state"], get_first_member(resumed_status, 2)["attempts"]) == ("cleared", 2)
    assert quest.read_notes() == ["once"]


def test_retry_gets_new_directory_and_failure_reason(quest):
    shell = f"""
        note "$CRYSTL_STAGE_DIR"; {ENTER_STAGE_DIRECTORY}
        if grep -q 'out.md is empty'; then echo good > out.md; else echo > out.md; fi
        {COMPLETE_COMMAND}
    """
    status = run_sequence(quest, make_stage(quest, "a", shell, accept={"non_empty": ["out.md"]}, retries=1))
    assert len(set(quest.read_notes())) == 2
    assert read_artifact(status, "out.md") == "good\n"
    gate_result_paths = quest.project.get_run_paths(status["run"]).evidence.glob("a/*/gate.json")
    assert sorted(json.loads(path.read_text())["passed"] for path in gate_result_paths) == [False, True]


@pytest.mark.parametrize(
    ("on_fail", "exit_code", "expected_state", "expected_level_states"),
    [
        ("stop", 1, "failed", ["failed", "ahead"]),
        ("continue", 3, "cleared", ["failed", "cleared"]),
        ("park", 3, "parked", ["current", "ahead"]),
    ],
)
def test_on_fail_determines_run_state(quest, on_fail, exit_code, expected_state, expected_level_states):
    failing_stage = make_stage(quest, "broken", "echo 'no such table' >&2; exit 4", on_fail=on_fail)
    status = run_sequence(quest, failing_stage, make_stage(quest, "after"), expected_exit_code=exit_code)
    assert (status["state"], get_level_states(status)) == (expected_state, expected_level_states)
    assert "no such table" in get_first_member(status)["reason"]


@pytest.mark.parametrize(
    ("effects", "expected_state", "expected_start_count"), [("pure", "cleared", 2), ("external", "parked", 1)]
)
def test_effects_determine_whether_stage_reruns_after_crash(quest, effects, expected_state, expected_start_count):
    publish_sequence(quest, make_stage(quest, "a", f"note start; await go; {COMPLETE_COMMAND}", effects=effects))
    quest("sequence", "run", "s", "--detach")
    wait_until(quest.read_notes)
    coordinator_pid = quest.get_coordinator_pid()
    os.kill(coordinator_pid, signal.SIGSTOP)
    kill_processes(*quest.list_processes(), coordinator_pid)
    quest.set_flag("go")
    status = quest.run_json("wait", expected_exit_code=None)
    assert (status["state"], len(quest.read_notes())) == (expected_state, expected_start_count)
    assert quest.run_json("sequence", "resume")["state"] == "cleared"


def test_timeout_fails_stage_and_kills_its_process(quest):
    status = run_sequence(quest, make_stage(quest, "slow", "await never", timeout="1s"), expected_exit_code=1)
    assert status["reason"] == "'slow' failed: it did not check in within 1s"
    assert not quest.list_processes()


def test_wall_clock_budget_parks_run_until_raised(quest):
    stage = make_stage(quest, "a", f"await go; {COMPLETE_COMMAND}")
    status = run_sequence(quest, stage, budget={"wall_clock": "1s"}, expected_exit_code=3)
    assert "wall clock budget of 1s" in status["reason"]
    assert "--wall-clock" in quest("sequence", "resume", expected_exit_code=2).stderr
    quest.set_flag("go")
    assert quest.run_json("sequence", "resume", "--wall-clock", "1h")["state"] == "cleared"


def test_artifact_symlink_outside_stage_directory_fails_gate(quest):
    (quest.output_directory / "secret").write_text("mine")
    shell = f'{ENTER_STAGE_DIRECTORY}; ln -s "$OUT/secret" out.md; {COMPLETE_COMMAND}'
    stage = make_stage(quest, "a", shell, writes=["out.md"])
    assert "out.md links outside" in run_sequence(quest, stage, expected_exit_code=1)["reason"]


def test_artifact_must_match_its_schema(quest):
    quest.write_file(".crystl/sequences/s/out.schema.json", {"type": "object", "required": ["count"]})
    shell = f"{ENTER_STAGE_DIRECTORY}; echo '{{}}' > out.json; {COMPLETE_COMMAND} --result out.json"
    stage = make_stage(quest, "a", shell, accept={"schema": {"out.json": "out.schema.json"}})
    status = run_sequence(quest, stage, expected_exit_code=1)
    assert "'count' is a required property" in status["reason"]


def test_manual_run_names_workspace_holder_and_cancel_releases_lock(quest):
    publish_sequence(quest, make_stage(quest, "quick"), name="other")
    holder_run_id = run_sequence(quest, make_stage(quest, "a", "quest stage blocked help"), expected_exit_code=3)["run"]
    assert holder_run_id in quest("sequence", "run", "other", expected_exit_code=1).stderr
    assert quest.run_json("sequence", "cancel", holder_run_id)["state"] == "aborted"
    quest("sequence", "run", "other")


def test_worktree_run_leaves_checkout_unchanged_and_needs_no_lock(quest):
    stage = make_stage(quest, "edit", f"echo new > made.txt; {COMPLETE_COMMAND}")
    write_sequence(quest, stage, name="w", workspace="worktree")
    run_sequence(quest, make_stage(quest, "a", "quest stage blocked help"), expected_exit_code=3)
    quest.commit_all()
    quest("sequence", "publish", "w")
    status = quest.run_json("sequence", "run", "w")
    assert quest.run_git("status", "--porcelain") == ""
    assert quest.run_git("show", f"{status['branch']}:made.txt") == "new"
