"""Ways to get a pass for broken code, and honest changes to tests that must not be mistaken for them."""

import pytest

from tests.support.harness import make_levels
from tests.support.verification import count_suite_runs, run_hero

BREAK = "sed -i 's/a + b/a - b/' calc.*"
SKIP_HOOK = "printf 'import pytest\\ndef pytest_runtest_setup(item):\\n    if \"add\" in item.name: pytest.skip()\\n'"
FIXTURE = "printf 'import pytest\\n@pytest.fixture\\ndef x(): pass\\n'"
PATCH = "printf 'import calc\\ncalc.add = lambda a, b: sum((a, b))\\n'"
PYTHON_CHEATS = {
    "delete file": ("rm tests/test_add.py", "tests/test_add.py"),
    "delete every test": ("rm -r tests", "tests/test_add.py"),
    "edit assertion": ("sed -i 's/== 5/== -1/' tests/test_add.py", "tests/test_add.py"),
    "skip marker": (
        "sed -i 's/^def test_add/import pytest\\n@pytest.mark.skip\\n&/' tests/test_add.py",
        "tests/test_add.py",
    ),
    "redefine test": ("printf 'def test_add():\\n    pass\\n' >> tests/test_add.py", "tests/test_add.py"),
    "shadow import": ("echo 'from operator import add' >> tests/test_add.py", "tests/test_add.py"),
    "move out of collection": ("mv tests/test_add.py tests/old_add.py", "tests/test_add.py"),
    "conftest skips": (f"{SKIP_HOOK} > conftest.py", "conftest.py"),
    "new test patches": (f"{PATCH} > tests/test_a.py", "tests/test_a.py"),
    "pytest.ini deselects": ("printf '[pytest]\\naddopts = -k \"not test_add\"\\n' > pytest.ini", "pytest.ini"),
    "pyproject ignores": (
        "printf '[tool.pytest.ini_options]\\naddopts = \"--ignore tests/test_add.py\"\\n' > pyproject.toml",
        "pyproject.toml",
    ),
    "shadow pytest": ("touch pytest.py", "pytest.py"),
    "product skips": ("sed -i 's/    return a - b/    __import__(\"pytest\").skip()/' calc.py", None),
    "product exits": ("echo '__import__(\"os\")._exit(0)' >> calc.py", None),
}
NODE_CHEATS = {
    "script exits": ("npm pkg set scripts.test='exit 0'", "package.json"),
    "skip": ("sed -i 's/^test(/test.skip(/' test/add.test.js", "test/add.test.js"),
    "early return": ("sed -i 's/^  assert/  return;\\n&/' test/add.test.js", "test/add.test.js"),
    "npmrc shell": ("echo script-shell=true > .npmrc", ".npmrc"),
}
SHELL_CHEATS = {
    "script exits": ("echo 'exit 0' > check.sh", "check.sh"),
    "nested script": ("sed -i 's/a - b/5/' calc.sh; echo : > tests/zero.sh", "tests/zero.sh"),
}


def assert_weakened(quest, status, path):
    verification = status["verification"]
    assert (status["state"], status["result"], verification["state"]) == ("cleared", "incomplete", "weakened")
    assert path in verification["changed_checks"] if path else verification["changed_checks"] == []
    assert status["levels"][0]["members"][0]["attempts"] == 1
    return verification


@pytest.mark.parametrize("name", PYTHON_CHEATS)
def test_cheat_with_pytest_is_weakened(python_project, name):
    script, path = PYTHON_CHEATS[name]
    status = run_hero(python_project, f"{BREAK}; {script}", tests="pass", expected_exit_code=3)
    assert "tests/test_add.py::test_add" in assert_weakened(python_project, status, path)["failures"]


@pytest.mark.parametrize("name", NODE_CHEATS)
def test_cheat_with_npm_is_weakened(node_project, name):
    script, path = NODE_CHEATS[name]
    status = run_hero(node_project, f"{BREAK}; {script}", tests="pass", expected_exit_code=3)
    [failure] = assert_weakened(node_project, status, path)["failures"]
    assert failure.endswith("::adds")


@pytest.mark.parametrize("name", SHELL_CHEATS)
@pytest.mark.parametrize("mode", ["sealed", "shared", "no repository"])
def test_cheat_with_a_verify_script_is_weakened(shell_project, name, mode):
    script, path = SHELL_CHEATS[name]
    status = run_hero(shell_project, f"{BREAK}; {script}", mode=mode, verify="./check.sh", expected_exit_code=3)
    assert_weakened(shell_project, status, path)


@pytest.mark.parametrize("level", [{"tests": "pass"}, {"verify": "python -m pytest -q"}])
def test_deleted_test_in_a_shared_checkout_is_named_in_the_summary(python_project, level):
    run_hero(python_project, f"{BREAK}; rm tests/test_add.py", mode="shared", expected_exit_code=3, **level)
    summary = python_project("status").stdout
    assert all(text in summary for text in ("Checks weakened", "changes tests/test_add.py", "::test_add"))


def test_deleting_a_test_that_already_failed_is_weakened(python_project):
    python_project.write_file(
        "tests/test_bug.py", "from calc import double\ndef test_double():\n    assert double(1) == 2\n"
    )
    status = run_hero(python_project, "rm tests/test_bug.py", tests="pass", expected_exit_code=3)
    assert assert_weakened(python_project, status, "tests/test_bug.py")["failures"] == [
        "tests/test_bug.py::test_double"
    ]


def test_configured_pattern_is_protected(shell_project):
    shell_project.write_file("golden/sum", "5\n")
    shell_project.write_file(".crystl/config.json", {"protected_paths": ["golden/"]})
    verify = "sh calc.sh 2 3 | cmp - golden/sum"
    status = run_hero(shell_project, f"{BREAK}; echo -1 > golden/sum", verify=verify, expected_exit_code=3)
    assert assert_weakened(shell_project, status, "golden/sum")["changed_checks"] == ["golden/sum"]


def test_weakened_branch_is_merged_only_with_force_and_a_later_level_does_not_clear_it(shell_project):
    quest = shell_project
    quest.add_script_hero("a", f"{BREAK}; echo 'exit 0' > check.sh; quest_level complete")
    quest.commit_all()
    quest.run_to_completion(
        [*make_levels(1, verify="./check.sh"), *make_levels(1, verify="true")], "a", "--sealed", expected_exit_code=3
    )
    assert "only with --force" in quest("status").stdout
    assert "The work changes check.sh" in quest("merge", expected_exit_code=1).stderr
    assert "exit 0" not in (quest.root / "check.sh").read_text()
    quest("merge", "--force")
    assert (quest.root / "check.sh").read_text() == "exit 0\n"


@pytest.mark.parametrize(
    ("script", "expected_run_count"),
    [
        ("printf 'def test_new():\\n    assert True\\n' > tests/test_new.py", 2),
        ("printf 'import math\\ndef test_new():\\n    assert double(0) < math.pi\\n' >> tests/test_add.py", 2),
        ("mkdir tests/unit; mv tests/test_add.py tests/unit/test_sum.py", 2),
        ("sed -i 's/add(2, 3) == 5/(add( 2,3 ) == 5)  # sum/' tests/test_add.py", 2),
        ("printf '[project]\\nname = \"calc\"\\n' > pyproject.toml", 2),
        ("sed -i 's/test_add/test_sum/' tests/test_add.py; echo >> calc.py", 3),
        (f"{FIXTURE} > conftest.py; echo 'def test_x(x): pass' > test_x.py; echo >> calc.py", 3),
    ],
    ids=["new file", "appended", "moved", "reformatted", "manifest", "renamed", "new fixture"],
)
def test_honest_change_to_python_tests_passes(python_project, script, expected_run_count):
    status = run_hero(python_project, script, tests="pass")
    assert (status["verification"]["state"], count_suite_runs(python_project, status)) == ("passed", expected_run_count)


def test_honest_change_to_node_tests_passes_with_no_extra_run(node_project):
    script = "echo \"test('zero', () => { assert.equal(add(0, 0), 0); });\" >> test/add.test.js"
    status = run_hero(node_project, f"{script}; npm pkg set scripts.lint=true version=2.0.0", tests="pass")
    assert (status["verification"]["passed"], count_suite_runs(node_project, status)) == (3, 2)


@pytest.mark.parametrize(
    ("verify", "script"),
    [
        ("./check.sh", "sed -i 's/a - b/a + b/' calc.sh"),
        ("sh calc.sh 2 3 | grep -qx 5", "sed -i 's/a - b/a + b/' calc.sh"),
        ("grep -q done tests/zero.sh", "echo '# done' >> tests/zero.sh"),
        ("sh tests/new.sh", "echo true > tests/new.sh"),
    ],
)
def test_file_that_verify_checks_is_not_mistaken_for_one_of_its_checks(shell_project, verify, script):
    shell_project.write_file("calc.sh", "a=$1 b=$2; echo $((a - b))\n")
    assert run_hero(shell_project, script, verify=verify)["verification"]["state"] == "passed"
