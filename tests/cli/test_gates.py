"""`accept` and `verify`, which decide whether a check-in counts."""

from pathlib import Path

import pytest

from tests.support.harness import get_members, make_levels

WRITE_TEMPLATE = 'echo {} > "$CRYSTL_STAGE_DIR/out.json"'
SCHEMA_GATE = {"schema": {"out.json": "out.schema.json"}}


@pytest.mark.parametrize(
    ("accept", "first_attempt", "expected_reason"),
    [
        ({"files": ["out.json"]}, ":", "out.json was not written"),
        ({"non_empty": ["out.json"]}, WRITE_TEMPLATE.format("''"), "out.json is empty"),
        ({"files": ["out.json"]}, 'ln -s /etc/passwd "$CRYSTL_STAGE_DIR/out.json"', "links outside"),
        ({"files": ["out.json"]}, 'mkfifo "$CRYSTL_STAGE_DIR/out.json"', "out.json was not written"),
        (SCHEMA_GATE, WRITE_TEMPLATE.format("[1]"), "is not of type 'object'"),
        (SCHEMA_GATE, WRITE_TEMPLATE.format("{"), "does not match out.schema.json: line"),
        ({"command": 'cat "$CRYSTL_STAGE_DIR/out.json"'}, ":", "No such file"),
    ],
)
def test_gate_failure_is_reported_in_next_prompt(quest, accept, first_attempt, expected_reason):
    quest.write_file(".crystl/questlines/out.schema.json", {"type": "object"})
    second_attempt = f'cat > "$OUT/prompt"; {WRITE_TEMPLATE.format("{}")}'
    script = f'if [ "$QUEST_ATTEMPT" = 1 ]; then {first_attempt}; else {second_attempt}; fi; quest_level complete'
    quest.add_script_hero("a", script)
    member = get_members(quest.run_to_completion(make_levels(1, accept=accept), "a"))["a"]
    assert (member["outcome"], member["attempts"]) == ("complete", 2)
    assert expected_reason in (quest.output_directory / "prompt").read_text()


def test_gate_checks_artifacts_after_turn_ends(quest):
    write_command = WRITE_TEMPLATE.format("x")
    quest.add_script_hero("late", f"quest_level complete; {write_command}")
    quest.add_script_hero("undo", f'{write_command}; quest_level complete; rm "$CRYSTL_STAGE_DIR/out.json"')
    quest.add_script_hero("idle", "quest_level complete --nothing")
    levels = make_levels(1, writes=["out.json"], retries=0)
    status = quest.run_to_completion(levels, "late,undo,idle", expected_exit_code=3)
    assert [member["outcome"] for member in get_members(status).values()] == ["complete", "blocked", "blocked"]


def test_gate_command_times_out(quest):
    quest.add_script_hero("a", "quest_level complete")
    levels = make_levels(1, retries=0, accept={"command": {"run": "sleep 600", "timeout": "1s"}})
    status = quest.run_to_completion(levels, "a", expected_exit_code=3)
    assert "did not finish within 1s" in get_members(status)["a"]["reason"]


def test_failed_verify_reopens_level_with_its_output(quest):
    quest.add_script_hero("a", 'if grep -q "3 tests failed"; then touch "fixed-$QUEST_HERO"; fi; quest_level complete')
    verify = "test -e fixed-a -a -e fixed-a-2 || { echo $((1 + 2)) tests failed; exit 1; }"
    status = quest.run_to_completion(make_levels(1, verify=verify), "a:2")
    assert [member["attempts"] for member in get_members(status).values()] == [2, 2]


def test_repeated_verify_failure_parks_run_and_resume_reruns_verify(quest):
    quest.add_script_hero("a", "note played; quest_level complete")
    status = quest.run_to_completion(make_levels(1, verify="cat fixed"), "a", expected_exit_code=3)
    assert status["state"] == "parked"
    assert "fixed: No such file" in status["reason"]
    quest.write_file("fixed", "by hand")
    assert quest.run_json("resume")["state"] == "cleared"
    assert quest.read_notes() == ["played"] * 2


def test_level_receives_only_declared_inputs(quest):
    quest.add_script_hero(
        "a",
        """
        (cd "$QUEST_INPUTS"; find . -type f | sort | xargs -r grep -H '' > "$CRYSTL_STAGE_DIR/inputs")
        echo "$QUEST_HERO" | tee "$CRYSTL_STAGE_DIR/extra" > "$CRYSTL_STAGE_DIR/n"
        quest_level complete
        """,
    )
    levels = [
        *make_levels(1, id="one", roster=["a-2"], writes=["n"]),
        *make_levels(1, id="both", writes=["n"], reads=["n"]),
        *make_levels(1, reads=[{"stage": "one", "path": "n"}, {"stage": "both", "path": "n"}]),
    ]
    status = quest.run_to_completion(levels, "a:2")
    directories = [get_members(status, level)["a-2"]["dir"] for level in (1, 2, 3)]
    inputs_by_level = [Path(directory, "inputs").read_text().split() for directory in directories]
    assert inputs_by_level[:2] == [[], ["./n:a-2"]]
    assert sorted(inputs_by_level[2]) == ["./both/a-2/n:a-2", "./both/a/n:a", "./one/n:a-2"]


def test_artifact_modified_after_gate_is_not_passed_to_next_level(quest):
    quest.add_script_hero(
        "a",
        """
        case $QUEST_LEVEL in
            1) echo good > "$CRYSTL_STAGE_DIR/n"; echo "$CRYSTL_STAGE_DIR/n" > "$OUT/path";;
            2) echo bad > "$(cat "$OUT/path")";;
            3) note played;;
        esac
        quest_level complete
        """,
    )
    levels = [*make_levels(1, writes=["n"]), *make_levels(1), *make_levels(1, reads=["n"])]
    status = quest.run_to_completion(levels, "a", expected_exit_code=3)
    assert "has changed since it passed its gate" in status["reason"]
    assert quest.read_notes() == []


def test_gate_command_can_read_inputs_and_outputs(quest):
    quest.add_script_hero("a", 'echo "$QUEST_ATTEMPT" > "$CRYSTL_STAGE_DIR/n"; quest_level complete')
    gate_command = '[ $QUEST_LEVEL = 2 ] && [ "$(cat "$QUEST_INPUTS/n")" -lt "$(cat "$CRYSTL_STAGE_DIR/n")" ]'
    levels = [*make_levels(1, writes=["n"]), *make_levels(1, reads=["n"], accept={"command": gate_command})]
    status = quest.run_to_completion(levels, "a")
    assert get_members(status, 2)["a"]["attempts"] == 2
