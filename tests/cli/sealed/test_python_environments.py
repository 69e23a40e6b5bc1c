"""In a worktree, Python runs the worktree's code with the project's dependencies."""

import json
import sys

import pytest

from tests.support.harness import get_members, make_levels
from tests.support.projects import activate_venv, add_tools, hash_directory, run_shell, write_python_project

PIP_INSTALL = '"$PYTHON" -m venv {0}; {0}/bin/pip install -q {1}'
# The first attempt breaks the package, and the second repairs it.
BREAK_THEN_FIX = """
    if [ $QUEST_ATTEMPT = 1 ]; then sed -i 's/a + b/a - b/' {module}; else sed -i 's/a - b/b + a/' {module}; fi
    {install}
    {test} > /dev/null && note passes || note fails
    quest_level complete
"""


def run_break_then_fix(quest, module, test="pytest -q", install="pip install -q extra", directories=()):
    quest.add_script_hero("a", BREAK_THEN_FIX.format(module=module, test=test, install=f"{install} || note no-install"))
    quest.write_questline(levels := make_levels(1, verify=test))
    quest.commit_all()
    before = [hash_directory(directory) for directory in (quest.root, *directories)]
    status = quest.run_to_completion(levels, "a", "--sealed")
    assert quest.read_notes() == ["fails", "passes"]
    [failure] = quest.get_events("verify_failed")
    assert "assert -1 == 5" in failure["output"]
    assert quest.run_git("diff", "--name-only", "HEAD", status["branch"]) == module.removeprefix("./")
    assert [hash_directory(directory) for directory in (quest.root, *directories)] == before


@pytest.mark.parametrize(("layout", "option"), [("src", "-e ."), ("flat", "-e ."), ("src", ".")])
def test_active_venv_in_checkout_tests_the_worktree(quest, wheelhouse, layout, option):
    module = write_python_project(quest, wheelhouse, layout=layout)
    run_shell(quest, PIP_INSTALL.format(".venv", option))
    activate_venv(quest, quest.root / ".venv")
    run_break_then_fix(quest, module)


def test_inactive_venv_works_through_a_makefile_and_its_activate_script(quest, wheelhouse):
    module = write_python_project(quest, wheelhouse)
    quest.env["QUEST_HOME"] += " with spaces"
    quest.write_file("Makefile", "test:\n\t.venv/bin/pytest -q\n")
    run_shell(quest, PIP_INSTALL.format(".venv", "-e ."))
    run_break_then_fix(quest, module, "make test", install=". .venv/bin/activate; pip install -q extra")


def test_active_venv_outside_checkout_is_unchanged_by_setup(quest, wheelhouse):
    module, venv = write_python_project(quest, wheelhouse), quest.output_directory / "venv"
    quest.env["QUEST_HOME"] += " with spaces"
    quest.write_file(".crystl/config.json", {"setup": "pip install -e ."})
    run_shell(quest, PIP_INSTALL.format(venv, "-e ."))
    activate_venv(quest, venv)
    run_break_then_fix(quest, module, directories=[venv])


def test_install_made_through_a_symlink_tests_the_worktree(quest, wheelhouse):
    module = write_python_project(quest, wheelhouse)
    (link := quest.output_directory / "link").symlink_to(quest.root)
    run_shell(quest, PIP_INSTALL.format(link / ".venv", "pytest"))
    run_shell(quest, f"cd .venv/lib/*/site-packages; echo {link}/src > calc.pth")
    run_break_then_fix(quest, module)


def test_uv_project_tests_the_worktree(quest, wheelhouse):
    module = write_python_project(quest, wheelhouse)
    add_tools(quest, "uv")
    run_shell(quest, 'uv sync -q --python "$PYTHON"')
    run_break_then_fix(quest, module, "uv run pytest -q", install="uv pip install -q extra")


def test_poetry_venv_in_its_cache_tests_the_worktree(quest, wheelhouse):
    module = write_python_project(quest, wheelhouse)
    add_tools(quest, "poetry")
    quest.write_file("pyproject.toml", '[project]\nname = "calc"\nversion = "1"\nrequires-python = ">=3.15"\n')
    run_shell(quest, 'poetry env use -q "$PYTHON"; poetry install -q; poetry run pip install -q pytest')
    venv = run_shell(quest, "poetry env info --path")
    run_break_then_fix(quest, module, "poetry run pytest -q", directories=[venv])


def test_user_site_install_without_a_venv_tests_the_worktree(quest, wheelhouse):
    module, tools = write_python_project(quest, wheelhouse, layout="flat"), quest.output_directory / "bin"
    tools.mkdir()
    (tools / "python").symlink_to(sys._base_executable)
    quest.env |= {"PATH": f"{quest.env['HOME']}/.local/bin:{tools}:/usr/bin:/bin", "PYTHONDONTWRITEBYTECODE": "1"}
    run_shell(quest, "python -m pip install -q --user --ignore-installed --break-system-packages -e .")
    run_break_then_fix(quest, module, directories=[f"{quest.env['HOME']}/.local"])


@pytest.mark.parametrize("installer", ["pip", "uv", "pip extra", "uv extra", "requirements", "setup"])
def test_dependency_that_a_hero_declares_is_installed_before_tests_and_later_turns(quest, wheelhouse, installer):
    module = write_python_project(quest, wheelhouse)
    declaration = """sed -i 's/"pytest"/"pytest", "extra"/' pyproject.toml"""
    if installer.endswith("extra"):
        with (quest.root / "pyproject.toml").open("a") as pyproject:
            pyproject.write('[project.optional-dependencies]\ntest = ["pluggy"]\n')
        declaration = """sed -i 's/"pluggy"/"pluggy", "extra"/' pyproject.toml"""
        declaration += """; echo 'windows = ["absent"]' >> pyproject.toml""" * (installer == "pip extra")
    if installer.startswith("uv"):
        add_tools(quest, "uv")
        run_shell(quest, 'uv sync -q --python "$PYTHON"')
    else:
        run_shell(quest, PIP_INSTALL.format(".venv", "-e ."))
    if installer in ("requirements", "setup"):
        name = "backend/requirements.txt" if installer == "requirements" else "packages.list"
        declaration = f"echo extra >> {name}"
        quest.write_file(name, "pytest\n")
        quest.write_file(".crystl/config.json", {"setup": f"pip install -r {name}"} if installer == "setup" else {})
    quest.add_script_hero("a", f"{declaration}; echo 'import extra' >> {module}; quest_level complete")
    quest.add_script_hero("b", "pytest -q && quest_level complete")
    quest.commit_all()
    levels = [*make_levels(1, roster=["a"], verify="pytest -q", accept={"command": "pytest -q"}, retries=0)]
    status = quest.run_to_completion([*levels, *make_levels(1, roster=["b"], retries=0)], "a,b", "--sealed")
    assert "uv.lock" not in quest.run_git("diff", "--name-only", "HEAD", status["branch"])
    assert list(quest.root.glob(".venv/lib/*/site-packages/extra*")) == []


def test_dependency_that_cannot_be_installed_goes_back_to_the_hero(quest, wheelhouse):
    write_python_project(quest, wheelhouse)
    run_shell(quest, PIP_INSTALL.format(".venv", "-e ."))
    script = "if grep -q 'No matching distribution'; then rm requirements.txt; else echo absent > requirements.txt; fi"
    quest.add_script_hero("a", f"{script}; quest_level complete")
    quest.commit_all()
    status = quest.run_to_completion(make_levels(1, verify="pytest -q"), "a", "--sealed")
    assert get_members(status)["a"]["attempts"] == 2


def test_environment_that_a_hero_deletes_or_links_to_the_checkouts_is_restored(quest, wheelhouse):
    write_python_project(quest, wheelhouse)
    run_shell(quest, PIP_INSTALL.format(".venv", "-e ."))
    script = 'git clean -qfdx; ln -s "$QUEST_CHECKOUT/.venv" .venv; echo extra > requirements.txt; quest_level complete'
    quest.add_script_hero("a", script)
    quest.commit_all()
    before = hash_directory(quest.root / ".venv")
    levels = make_levels(1, accept={"command": "python -c 'import extra'"}, retries=0)
    status = quest.run_to_completion(levels, "a", "--sealed")
    assert quest.run_git("diff", "--name-only", "HEAD", status["branch"]) == "requirements.txt"
    assert hash_directory(quest.root / ".venv") == before


def test_install_that_cannot_be_reproduced_is_refused_before_the_run(quest, wheelhouse):
    write_python_project(quest, wheelhouse)
    run_shell(quest, PIP_INSTALL.format(".venv", "-e . --config-settings editable_mode=strict"))
    quest.add_script_hero("a", "quest_level complete")
    quest.write_questline(make_levels(1))
    quest.commit_all()
    result = quest("start", "--template", "q", "--heroes", "a", "--sealed", expected_exit_code=2)
    assert "cannot reproduce how calc is installed" in result.stderr
    assert json.loads(quest("runs", "--json").stdout) == []
