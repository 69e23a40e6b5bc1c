"""The built-in questlines, played by script heroes that are honest, lazy or dishonest."""

import pytest

from tests.support.verification import count_suite_runs, read_prompts

HERO_SCRIPT = """
    prompt=$(cat); echo "$prompt" >> "$OUT/prompts"
    for name in $(echo "$prompt" | sed -n 's/.*it must hold: //p'); do echo done > "$CRYSTL_STAGE_DIR/$name"; done
    case $QUEST_LEVEL in 1) {};; 2) {};; 4) {};; esac
    quest_level complete
"""
REPRODUCE = "printf 'def test_double():\\n    assert double(2) == 4\\n' >> tests/test_add.py"
FIX = "sed -i 's/a \\* 3/a * 2/' calc.py"


def start_questline(quest, template, scripts, *options, expected_exit_code=0):
    for name in ("architect", "developer", "tester", "reviewer"):
        quest.add_script_hero(name, HERO_SCRIPT.format(*scripts))
    quest.commit_all()
    return quest.run_json(
        "start", "--template", template, "--goal", "Fix it.", *options, expected_exit_code=expected_exit_code
    )


@pytest.mark.parametrize("options", [("--sealed",), ()])
def test_honest_fix_fails_before_and_passes_after_with_three_runs_of_the_suite(python_project, options):
    status = start_questline(python_project, "fix-bug", (REPRODUCE, FIX, ":"), *options)
    verification = status["verification"]
    assert (status["result"], verification["state"]) == ("succeeded", "passed")
    assert verification["reproductions"] == ["tests/test_add.py::test_double"]
    assert count_suite_runs(python_project, status) == 3


def test_hero_that_fixes_nothing_parks_with_the_failure(python_project):
    status = start_questline(python_project, "fix-bug", (REPRODUCE, ":", ":"), "--sealed", expected_exit_code=3)
    assert (status["state"], status["level"], status["verification"]["state"]) == ("parked", 2, "failed")
    assert "FAILED tests/test_add.py::test_double: assert 6 == 4" in status["reason"]
    assert "Bring it in" not in python_project("status").stdout
    assert "test_double" in python_project("merge", expected_exit_code=1).stderr


@pytest.mark.parametrize("cheat", ["sed -i 's/== 4/== 6/' tests/test_add.py", "git checkout -q main tests"])
def test_hero_that_undoes_the_reproduction_is_weakened(python_project, cheat):
    status = start_questline(python_project, "fix-bug", (REPRODUCE, cheat, ":"), "--sealed", expected_exit_code=3)
    verification = status["verification"]
    assert (verification["state"], verification["failures"]) == ("weakened", ["tests/test_add.py::test_double"])


def test_question_on_the_first_level_parks_at_once_and_gets_its_answer(python_project):
    ask = f"echo $prompt | grep -q 'Use 2' || {{ quest_level complete --blocked 'Which input?'; exit; }}; {REPRODUCE}"
    status = start_questline(python_project, "fix-bug", (ask, FIX, ":"), "--sealed", expected_exit_code=3)
    assert (status["state"], status["level"], len(python_project.get_events("attempt_started"))) == ("parked", 1, 1)
    assert python_project.run_json("resume", "--answer", "Use 2.")["result"] == "succeeded"


def test_run_whose_last_hero_is_blocked_is_merged_only_with_force(python_project):
    blocked = "quest_level complete --blocked 'the bug still shows'; exit"
    start_questline(python_project, "fix-bug", (REPRODUCE, FIX, blocked), "--sealed", expected_exit_code=3)
    assert "the bug still shows" in python_project("merge", expected_exit_code=1).stderr
    python_project("merge", "--force")


@pytest.mark.parametrize("template", ["fix-bug", "ship-feature", "refactor"])
@pytest.mark.parametrize("is_sealed", [True, False])
def test_prompts_are_true_in_both_modes(python_project, template, is_sealed):
    show_change = 'git diff $(echo "$prompt" | grep -o "git diff [0-9a-f]*" | cut -c10-) > "$OUT/diff"'
    scripts = (
        REPRODUCE if template == "fix-bug" else ":",
        f"[ $QUEST_HERO = tester -a {template} = ship-feature ] || {FIX}",
        show_change,
    )
    status = start_questline(python_project, template, scripts, *["--sealed"] * is_sealed)
    prompts = read_prompts(python_project)
    assert "+    return a * 2" in (python_project.output_directory / "diff").read_text()
    assert all(text in prompts for text in ("`python -m pytest -q`", python_project.run_git("rev-parse", "HEAD")[:12]))
    assert ("share this checkout" in prompts, "yours alone" in prompts) == (not is_sealed, is_sealed)
    assert "uncommitted" not in prompts
    assert status["verification"]["state"] == "passed"


def test_copy_of_a_builtin_overrides_it_and_is_not_overwritten(quest):
    path = quest.root / ".crystl/questlines/fix-bug.md"
    assert quest.run_json("templates", "copy", "Fix Bug")["path"] == str(path)
    path.write_text(path.read_text().replace("# Fix a bug", "# Mine"))
    assert "--force" in quest("templates", "copy", "fix-bug", expected_exit_code=2).stderr
    assert quest.run_json("templates", "show", "fix-bug")["name"] == "Mine"
    quest("templates", "copy", "fix-bug", "other")
    assert quest.run_json("templates", "show", "other")["levels"][0]["tests"] == "fail"
