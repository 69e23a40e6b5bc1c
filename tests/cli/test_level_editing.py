"""The `quest_level` verbs, as used by the user and by the quest master."""

import json

from tests.support.harness import SCRIPTS_DIRECTORY, get_members, make_levels, wait_until

WAITING_SCRIPT = "note $QUEST_LEVEL; await go-$QUEST_LEVEL; quest_level complete"


def get_titles(status):
    return [level["title"] for level in status["levels"]]


def test_user_can_plan_save_and_start_questline(quest):
    quest.add_script_hero("a", "quest_level complete")
    quest.write_file("brief.md", "\ufeffFrom a file.\r\n\r\n## Not a level\r\n")
    quest("add", "One", "- a list", program="quest_level")
    quest("level", "add", "Two", "--brief-file", "brief.md", "--verify", "true", "--timeout", "5m")
    quest("level", "add", "Three", "--brief-file", "-", stdin="piped")
    quest("level", "edit", "3", "--title", "Last")
    quest("level", "remove", "1")
    assert "not ready" in quest("start", "--heroes", "a", expected_exit_code=2).stderr
    quest("level", "ready")
    quest("templates", "save", "My Flow")
    assert "--force" in quest("templates", "save", "my flow", expected_exit_code=2).stderr
    saved_levels = quest.run_json("templates", "show", "my-flow")["levels"]
    assert [(level["title"], level["brief"]) for level in saved_levels] == [
        ("Two", "From a file.\n\n## Not a level"),
        ("Last", "piped"),
    ]
    assert (saved_levels[0]["verify"], saved_levels[0]["timeout"]) == ("true", 300)
    assert get_titles(quest.run_json("start", "--heroes", "a")) == ["Two", "Last"]
    assert "Say what to start" in quest("start", expected_exit_code=2).stderr


def test_only_future_levels_of_running_quest_can_be_removed(quest):
    quest.add_script_hero("a", WAITING_SCRIPT)
    quest.set_flag("go-1")
    quest.start_detached(make_levels(4), "a")
    wait_until(lambda: "2" in quest.read_notes())
    for level_number in ("1", "2"):
        assert "after it" in quest("level", "remove", level_number, expected_exit_code=1).stderr
    assert "no level 9" in quest("level", "remove", "9", expected_exit_code=2).stderr
    assert "has finished" in quest("level", "edit", "1", "--title", "x", expected_exit_code=1).stderr
    assert "no 'b'" in quest("level", "add", "T", "x", "--roster", "b", expected_exit_code=2).stderr
    assert "Only a hero" in quest("level", "complete", expected_exit_code=2).stderr
    quest("level", "remove", "3")
    quest("level", "add", "New", "brief")
    assert "▸ 2. L2" in quest("level", "status").stdout
    for level_number in "234":
        quest.set_flag(f"go-{level_number}")
    assert get_titles(quest.run_json("wait")) == ["L1", "L2", "L4", "New"]


def test_fixed_questline_rejects_level_removal(quest):
    quest.add_script_hero("a", WAITING_SCRIPT)
    quest.write_questline(make_levels(2), fixed=True)
    quest("start", "--template", "q", "--heroes", "a", "--detach")
    assert "fixed" in quest("level", "remove", "2", expected_exit_code=1).stderr


def test_only_quest_master_can_edit_levels_during_turn(quest):
    script = """
        if [ $QUEST_LEVEL = 1 ]; then
            echo "by $QUEST_HERO" > "$CRYSTL_STAGE_DIR/b"; cd "$CRYSTL_STAGE_DIR"
            quest_level add More --brief-file b; first=$?
            quest level edit 2 --title Most; note "$QUEST_HERO $first $?"
        fi
        quest_level complete
    """
    quest.add_script_hero("quest-master", script)
    quest.add_script_hero("a", script)
    status = quest.run_to_completion(make_levels(1), "quest-master,a")
    assert sorted(quest.read_notes()) == ["a 1 1", "quest-master 0 0"]
    assert (status["levels"][1]["title"], status["levels"][1]["brief"]) == ("Most", "by quest-master")


def test_hero_can_read_json_status_and_abort(quest):
    quest.add_script_hero("a", 'quest_level status --json > "$OUT/status"; quest_level abort; await never')
    status = quest.run_to_completion(make_levels(2), "a", expected_exit_code=1)
    assert (status["state"], status["reason"]) == ("aborted", "Aborted by a.")
    hero_status = json.loads((quest.output_directory / "status").read_text())
    assert (hero_status["run"], hero_status["level"], get_titles(hero_status)) == (status["run"], 1, ["L1", "L2"])


def test_open_quest_adopts_questline_only_once(quest):
    quest.add_script_hero("a", 'quest_level start q; note "$QUEST_LEVEL $?"; quest_level complete')
    quest.write_questline(make_levels(1))
    status = quest.run_json("start", "--goal", "Tidy up", "--heroes", "a")
    assert (get_titles(status), status["levels"][0]["brief"]) == (["Open room", "L1"], "Tidy up")
    assert quest.read_notes() == ["1 0", "2 1"]


def test_user_can_start_questline_with_verb(quest):
    quest.add_script_hero("a", "quest_level complete")
    quest.write_questline(make_levels(1), heroes=["a"])
    quest("start", "q", program="quest_level")
    assert get_members(quest.run_json("wait"))["a"]["outcome"] == "complete"


def test_verb_misuse_exits_with_usage_error(quest):
    quest.add_script_hero(
        "a",
        """
        try() { "$@" > "$OUT/text" 2>&1; note "$? $(head -n 1 "$OUT/text")"; }
        try quest_level finish
        try quest_level complete --blocked
        try quest_level complete --blocked ' '
        try quest_level complete --help
        try crystl stage complete --result missing.json
        "$INSTALLED/quest" stage nothing "no work"
        """,
    )
    quest.env["INSTALLED"] = str(SCRIPTS_DIRECTORY)
    assert "Only a hero" in quest("stage", "complete", expected_exit_code=2).stderr
    assert get_members(quest.run_to_completion(make_levels(1), "a"))["a"]["reason"] == "no work"
    assert [note[0] for note in quest.read_notes()] == list("22202")
    assert "Usage: quest_level complete" in quest.read_notes()[3]


def test_quest_master_creates_and_revises_plan(quest):
    quest.add_script_hero("a", "quest_level complete")
    quest.add_script_hero(
        "quest-master",
        """
        if grep -q "add a review"; then quest_level add Review "Look it over" --roster a
        else quest_level add Build "Make it" --roster a; fi
        quest_level ready
        """,
    )
    assert "○ 1. Build" in quest("plan", "A parser").stdout
    plan = quest.run_json("plan", "--revise", "add a review")
    assert (plan["state"], get_titles(plan)) == ("ready", ["Build", "Review"])
    status = quest.run_json("start")
    assert (status["goal"], get_titles(status), list(get_members(status))) == ("A parser", ["Build", "Review"], ["a"])


def test_failed_planning_preserves_previous_plan(quest):
    quest("level", "add", "Mine", "by hand")
    quest.add_script_hero("quest-master", "echo logged out; exit 1")
    result = quest("plan", "Something else", expected_exit_code=1)
    assert "logged out" in result.stdout
    backup_path = result.stderr.partition("kept in ")[2].strip().removesuffix(".")
    assert get_titles(quest.run_json("templates", "show", backup_path)) == ["Mine"]


def test_verify_command_can_be_edited_while_parked(quest):
    quest.add_script_hero("a", "note played; quest_level complete")
    quest.run_to_completion(make_levels(1, verify="ture", retries=0), "a", expected_exit_code=3)
    quest("level", "edit", "1", "--verify", "true")
    assert quest.run_json("resume")["state"] == "cleared"
    assert quest.read_notes() == ["played"]
