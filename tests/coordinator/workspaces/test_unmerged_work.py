import os
import pickle
import shutil
import subprocess
import sys

import pytest

from bus.errors import QuestError

# root can read any file unless it drops these capabilities.
UNPRIVILEGED_PREFIX = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
SUBMODULE_COMMAND = "git -c protocol.file.allow=always submodule -q"


@pytest.mark.parametrize("merge_script", ["git merge -q {}", "git merge -q --squash {}; git commit -qm squashed"])
def test_removing_a_merged_run_deletes_all_its_refs_and_worktrees(repo, merge_script):
    repo.start_run("a", "b", setup="mkdir -p cache/in; touch cache/in/x; chmod -R a-w cache")
    repo.run_shell("touch new", "a")
    repo.merge_seats("a", "b")
    repo.run_shell("touch from-verify", cwd=repo.get_workspace())
    repo.prepare_worktrees("a", "b")
    assert repo.manager.save_unmerged_work(["a", "b"]) == []
    [description] = repo.manager.describe_unmerged_work()
    assert repo.branch in description
    repo.run_shell(merge_script.format(repo.branch))
    repo.manager.remove_worktrees()
    repo.manager.remove_worktrees()
    assert repo.run_shell("git for-each-ref --format='%(refname)'") == "refs/heads/main"
    assert not repo.project.get_run_paths("r1").worktrees.exists()


@pytest.mark.parametrize(
    "hero_script", ["touch loose", "git checkout -q --detach; touch x; git add x; git commit -qm detached"]
)
def test_unsaved_work_blocks_removal(repo, hero_script):
    repo.start_run("a")
    repo.run_shell(hero_script, "a")
    with pytest.raises(QuestError, match="seat-a holds work"):
        repo.manager.remove_worktrees()
    assert repo.get_workspace("a").exists()


def test_backup_branch_blocks_removal_until_it_is_deleted(repo):
    repo.start_run("a")
    repo.run_shell("touch loose", "a")
    [backup] = repo.manager.save_unmerged_work(["a"])
    assert repo.manager.save_unmerged_work(["a"]) == [backup]
    assert repo.list_added_files(backup.branch) == ["loose"]
    assert (repo.get_workspace("a") / "loose").exists()
    with pytest.raises(QuestError, match=backup.branch):
        repo.manager.remove_worktrees()
    repo.run_shell(f"git branch -D {backup.branch}; git checkout -q {repo.branch}")
    repo.manager.remove_worktrees()
    assert repo.list_branches() == ["main", repo.branch]  # the user has it checked out


def test_nested_repository_blocks_removal(repo):
    repo.start_run("a")
    repo.run_shell("git init -q lib; cd lib; touch x; git add x; git commit -qm history", "a")
    repo.merge_seats("a")
    repo.merge_into_checkout()
    [description] = repo.manager.describe_unmerged_work()
    assert str(repo.get_workspace("a") / "lib") in description


def start_run_with_submodule(repo, library):
    repo.run_shell(f"{SUBMODULE_COMMAND} add '{library.root}' lib; git commit -qm lib")
    repo.start_run("a", setup=f"{SUBMODULE_COMMAND} update --init")


def test_changed_submodule_blocks_removal(repo, make_repo, tmp_path):
    start_run_with_submodule(repo, make_repo(tmp_path / "library"))
    assert repo.manager.describe_unmerged_work() == []
    repo.run_shell("echo more >> lib/a.txt", "a")
    [description] = repo.manager.describe_unmerged_work()
    assert str(repo.get_workspace("a") / "lib") in description


def test_unreadable_submodule_blocks_removal(repo, make_repo, tmp_path):
    start_run_with_submodule(repo, make_repo(tmp_path / "library"))
    repo.run_shell("echo work > lib/new; chmod 0 lib", "a")
    code = "import pickle, sys; cls, *args = pickle.load(sys.stdin.buffer); cls(*args).remove_worktrees()"
    call = pickle.dumps((type(repo.manager), repo.project, repo.run_id, repo.isolation, repo.env))
    argv = [*UNPRIVILEGED_PREFIX, sys.executable, "-c", code]
    result = subprocess.run(argv, input=call, env=repo.env, capture_output=True)
    assert f"Permission denied: '{repo.get_workspace('a') / 'lib'}'" in result.stderr.decode()
    assert repo.run_shell("chmod 700 lib; cat lib/new", "a") == "work"


def test_unreadable_directory_fails_the_merge(repo, tmp_path):
    if UNPRIVILEGED_PREFIX:
        (git := tmp_path / "bin" / "git").parent.mkdir()
        git.write_text(f'#!/bin/sh\nexec {" ".join(UNPRIVILEGED_PREFIX)} {shutil.which("git")} "$@"\n')
        git.chmod(0o755)
        repo.env["PATH"] = f"{git.parent}:{repo.env['PATH']}"
    repo.start_run("a")
    repo.run_shell("mkdir unreadable; touch unreadable/work; chmod 0 unreadable", "a")
    with pytest.raises(QuestError, match=r"It is still there.*unreadable"):
        repo.merge_seats("a")
    repo.run_shell("chmod 700 unreadable", "a")
    repo.merge_seats("a")
    assert repo.list_added_files() == ["unreadable/work"]
