"""`tests: pass` and `tests: fail`: the baseline, flaky tests, bad commands, the sandbox and the evidence."""

import socket

import pytest

from tests.support.harness import get_members, make_levels
from tests.support.verification import count_suite_runs, read_prompts, run_hero

BREAK = "sed -i 's/a + b/a - b/' calc.*"
OLD_FAILURE = "def test_old():\n    assert False\n"
MODES = ["sealed", "shared", "no repository"]


@pytest.mark.parametrize("mode", MODES)
def test_old_failure_neither_blocks_a_fix_nor_hides_a_new_failure(python_project, mode):
    quest = python_project
    quest.write_file("tests/test_old.py", OLD_FAILURE)
    script = f"if [ $QUEST_ATTEMPT = 1 ]; then {BREAK}; else sed -i 's/a - b/b + a/' calc.py; fi"
    status = run_hero(quest, script, mode=mode, tests="pass")
    [failure] = quest.get_events("verify_failed")
    assert failure["verification"]["failures"] == ["tests/test_add.py::test_add"]
    assert "FAILED tests/test_add.py::test_add: assert -1 == 5" in read_prompts(quest)
    verification = status["verification"]
    assert (verification["state"], verification["command"], verification["passed"]) == (
        "passed",
        "python -m pytest -q",
        3,
    )
    assert verification["already_failing"] == ["tests/test_old.py::test_old"]
    assert not list(quest.root.glob("**/.pytest_cache"))


def test_pass_prints_the_command_commit_and_counts(python_project):
    quest = python_project
    run_hero(quest, "", tests="pass")
    quest.add_script_hero("a", "touch new; quest_level complete")
    result = quest("start", "--template", "q", "--heroes", "a", "--sealed")
    assert "The tests are `python -m pytest -q`, in a sandbox with no network." in result.stderr
    commit = quest.run_git("rev-parse", quest.get_status()["branch"])
    assert result.stdout.count(f"Tests passed: `python -m pytest -q` at {commit[:10]} (3 passed).") == 2


@pytest.mark.parametrize("level", [{"verify": "python -m pytest -v"}, {"accept": {"command": "python -m pytest -v"}}])
def test_one_failure_among_many_passes_is_what_shows(python_project, level):
    quest = python_project
    tests = (f"def test_with_a_long_name_{index}():\n    assert {index} != 40\n" for index in range(150))
    quest.write_file("tests/test_many.py", "".join(tests))
    status = run_hero(quest, "", retries=0, expected_exit_code=3, **level)
    [banner] = [line for line in quest("watch", expected_exit_code=3).stdout.splitlines() if " failed: " in line][:1]
    for text in (status["reason"], banner):
        assert "test_with_a_long_name_40" in text
        assert "PASSED" not in text


def test_test_that_fails_once_is_reported_as_flaky(python_project):
    flaky_test = "import os\ndef test_flaky():\n    assert os.path.exists('mark') or os.mkdir('mark')\n"
    (python_project.output_directory / "flaky").write_text(flaky_test)
    status = run_hero(python_project, 'cp "$OUT/flaky" tests/test_flaky.py', tests="pass", retries=0)
    assert status["verification"]["flaky"] == ["tests/test_flaky.py::test_flaky"]
    assert "Flaky" in python_project("status").stdout


@pytest.mark.parametrize(
    ("command", "expected_reason"),
    [
        ("no-such-runner", "was not found"),
        ("sleep 600", "did not finish within 3s"),
        ("head -c 70M /dev/zero", "flooded its output"),
        ("python -m pytest -k nothing || true", "found no test"),
        ("echo 'Ran 0 tests in 0.0s'", "found no test"),
    ],
)
@pytest.mark.parametrize("is_caused_by_hero", [False, True])
def test_command_that_cannot_run_tests_is_never_a_pass(python_project, command, expected_reason, is_caused_by_hero):
    test_command = f"if [ -e changed ]; then {command}; else python -m pytest; fi" if is_caused_by_hero else command
    options = {
        "timeout": "3s" if "sleep" in command else "1m",
        "retries": 0,
        "expected_exit_code": 3 * is_caused_by_hero,
    }
    verification = run_hero(python_project, "touch changed", "--test-command", test_command, **options)["verification"]
    assert verification["state"] in (("failed", "weakened") if is_caused_by_hero else ("not_run",))
    assert expected_reason in verification["reason"]


@pytest.mark.parametrize("options", [(), ("--no-tests",)])
def test_run_with_no_test_command_says_that_it_was_not_tested(quest, options):
    quest.write_file(".crystl/config.json", {"test_command": "false"} if options else {})
    status = run_hero(quest, "touch new", *options, tests="pass")
    assert (status["result"], status["verification"]["state"]) == ("succeeded", "not_run")
    assert "Not tested: the run has no test command" in quest("status").stdout
    assert "Not tested" in quest("merge").stderr


@pytest.mark.parametrize("mode", ["sealed", "shared"])
def test_pass_does_not_cover_what_a_later_level_changed(python_project, mode):
    quest = python_project
    quest.add_script_hero(
        "a", f"[ $QUEST_LEVEL = 3 ] && {BREAK}; [ $QUEST_LEVEL = 1 ] && touch new; quest_level complete"
    )
    quest.commit_all()
    options = ["--sealed"] * (mode == "sealed")
    for count, expected_state in ((1, "passed"), (2, "not_run")):
        status = quest.run_to_completion([*make_levels(1, tests="pass"), *make_levels(count)], "a", *options)
        assert status["verification"]["state"] == expected_state


@pytest.mark.parametrize("capabilities", [None, ["write-workspace", "network"]])
def test_tests_have_no_secrets_network_or_outside_writes_by_default(quest, capabilities):
    quest.env["API_KEY"] = "secret"
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"bash -c ': > /dev/tcp/127.0.0.1/{server.getsockname()[1]}'"
        command = (
            f'touch "$QUEST_CHECKOUT/x"; touch own && [ -z "$API_KEY" ] && {"" if capabilities else "!"} {connect}'
        )
        permissions = capabilities and {"capabilities": capabilities}
        quest.write_file(".crystl/config.json", {"test_command": command, "test_permissions": permissions})
        assert run_hero(quest, "touch new", tests="pass")["verification"]["state"] == "passed"
    assert not (quest.root / "x").exists()


def test_junit_report_of_another_runner_gives_each_tests_result(quest):
    case = '<testcase classname="Calc" name="{}">$([ -e {} ] && echo "<failure message=\'wrong\'/>")</testcase>'
    cases = case.format("old", "run.sh") + case.format("new", "broken") + case.format("good", "absent")
    quest.write_file(
        "run.sh", f"mkdir -p target; cat > target/TEST.xml <<E\n<testsuite>{cases}</testsuite>\nE\nexit 1\n"
    )
    status = run_hero(quest, "touch broken", "--test-command", "sh run.sh", retries=0, expected_exit_code=3)
    assert status["verification"]["reason"].endswith("FAILED Calc::new: wrong")


def test_baseline_runs_while_the_first_level_works(python_project):
    quest = python_project
    quest.add_script_hero("a", "await go; quest_level complete")
    quest.commit_all()
    quest.start_detached([*make_levels(1), *make_levels(1, tests="pass")], "a", "--sealed")
    quest.wait_for_status(lambda status: quest.get_events("baseline_taken"))
    quest.set_flag("go")
    status = quest.run_json("wait")
    assert (status["verification"]["state"], count_suite_runs(quest, status)) == ("passed", 1)


@pytest.mark.parametrize(
    "script",
    [
        "printf 'def test_new():\\n    assert True\\n' > tests/test_new.py",
        BREAK,
        f"{BREAK}; printf 'from calc import add\\ndef test_new():\\n    assert add(1, 1) == 2\\n' > tests/test_new.py",
    ],
    ids=["passing test", "broken product", "broken product and a test of it"],
)
def test_bug_is_not_reproduced_by_a_passing_test_or_by_breaking_the_product(python_project, script):
    python_project.write_file("tests/test_old.py", OLD_FAILURE)
    status = run_hero(python_project, script, tests="fail", expected_exit_code=3)
    assert (status["state"], get_members(status)["a"]["attempts"]) == ("parked", 2)
    assert "not reproduced" in status["reason"]


def test_tests_fail_is_waived_if_every_member_checks_in_nothing(python_project):
    status = run_hero(python_project, "quest_level complete --nothing; exit", tests="fail")
    assert status["result"] == "succeeded"


@pytest.mark.parametrize("mode", ["sealed", "shared"])
def test_edits_on_a_read_only_level_are_reported_and_not_merged(quest, mode):
    quest.add_script_hero("a", 'cat >> "$OUT/prompts"; [ $QUEST_LEVEL = 1 ] && echo x > edit; quest_level complete')
    quest.write_questline(levels := [*make_levels(1, read_only=True), *make_levels(1)])
    quest.commit_all()
    status = quest.run_to_completion(levels, "a", *["--sealed"] * (mode == "sealed"))
    assert all(text in status["notices"][0] for text in ("read-only", "edit "))
    assert all(text in read_prompts(quest) for text in ("This level is read-only", status["notices"][0]))
    assert quest.get_events("hero_woken") == []
    if mode == "sealed":
        assert quest.run_git("diff", "HEAD", status["branch"]) == ""
        assert quest.run_git("show", f"{status['notices'][1].split()[-1].removesuffix('.')}:edit") == "x"


def test_quest_master_can_add_tests_but_not_remove_them(python_project):
    script = """
        if [ $QUEST_LEVEL = 1 ]; then
            quest_level add More 'Go on.' --tests pass --read-only --on-blocked park
            quest_level edit 2 --tests none 2>> "$OUT/notes"; quest_level remove 2 2>> "$OUT/notes"
        fi
        quest_level complete
    """
    python_project.add_script_hero("quest-master", script)
    status = python_project.run_to_completion(make_levels(1), "quest-master")
    assert (status["levels"][1]["read_only"], status["verification"]["state"]) == (True, "passed")
    assert ["Only the user may take the tests off" in note for note in python_project.read_notes()] == [True, True]
