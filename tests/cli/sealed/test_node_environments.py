"""In a worktree, Node.js runs the worktree's packages with the project's dependencies."""

import pytest

from tests.support.harness import make_levels
from tests.support.projects import add_tools, hash_directory, run_shell, write_npm_package

TEST_SCRIPT = "require('left'); require('assert').equal(require('calc').add(2, 3), 5)\n"


@pytest.fixture
def workspace(quest):
    """An npm workspace, whose root tests the package `calc`."""
    add_tools(quest, "node", "npm")
    quest.env |= {"npm_config_offline": "true", "npm_config_update_notifier": "false"}
    dependencies = {"left": f"file:{write_npm_package(quest.output_directory, 'left')}"}
    manifest = {"name": "root", "workspaces": ["packages/*"], "scripts": {"test": "node test.js"}}
    quest.write_file("package.json", manifest | {"dependencies": dependencies})
    quest.write_file("packages/calc/package.json", {"name": "calc", "version": "1.0.0"})
    quest.write_file("packages/calc/index.js", "exports.add = (a, b) => a + b\n")
    quest.write_file("test.js", TEST_SCRIPT)
    quest.write_file(".gitignore", "node_modules/\n")
    run_shell(quest, "npm install --no-audit")
    return quest


def test_workspace_package_is_the_worktrees_and_patched_dependencies_stay_with_their_seat(workspace):
    quest = workspace
    script = """
        if [ $QUEST_ATTEMPT = 1 ]; then
            sed -i 's/a + b/a - b/' packages/calc/index.js
            echo 'process.exit(0)' >> node_modules/left/index.js
        else sed -i 's/a - b/b + a/' packages/calc/index.js; fi
        quest_level complete
    """
    quest.add_script_hero("a", script)
    quest.write_questline(levels := make_levels(1, verify="npm test"))
    quest.commit_all()
    before = hash_directory(quest.root)
    quest.run_to_completion(levels, "a", "--sealed")
    [failure] = quest.get_events("verify_failed")
    assert "-1 == 5" in failure["output"]
    assert hash_directory(quest.root) == before


def test_dependency_that_a_hero_declares_is_installed_before_verify(workspace):
    quest, tarball = workspace, write_npm_package(workspace.output_directory, "right")
    script = f"npm pkg set dependencies.right=file:{tarball}; echo \"require('right')\" >> test.js"
    quest.add_script_hero("a", f"{script}; quest_level complete")
    quest.commit_all()
    status = quest.run_to_completion(make_levels(1, verify="npm test", retries=0), "a", "--sealed")
    assert quest.run_git("diff", "--name-only", "HEAD", status["branch"]).split() == ["package.json", "test.js"]
    assert not (quest.root / "node_modules/right").exists()
