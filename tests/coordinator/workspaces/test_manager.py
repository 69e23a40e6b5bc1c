import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from bus.errors import QuestError
from bus.system.git import GitRunner
from bus.system.project import Project


def test_each_level_starts_from_the_merged_work(repo):
    before = repo.snapshot_checkout()
    repo.start_run("a", "b")
    repo.run_shell("sed -i s/1/one/ a.txt; echo new > 'né w.txt'; echo noise > a.log", "a")
    repo.run_shell("sed -i s/9/nine/ a.txt; rm b.txt; ln -s a.txt link", "b")
    assert repo.merge_seats("a", "b") == {}
    assert (repo.get_workspace() / "né w.txt").exists()  # ready for verify
    assert repo.prepare_worktrees("a", "b") == []
    for seat in "ab":
        assert repo.run_shell("sed -n '1p;9p' link; test ! -e b.txt; git status -s", seat).split() == ["one", "nine"]
    assert (repo.get_workspace("a") / "a.log").exists()
    assert not (repo.get_workspace("b") / "a.log").exists()
    assert repo.snapshot_checkout() == before


def test_level_without_changes_creates_no_commit(repo):
    repo.start_run("a", "b")
    repo.merge_seats("a", "b")
    assert repo.run_shell(f"git rev-parse {repo.branch}") == repo.isolation.base


@pytest.mark.parametrize(
    "git_script",
    [
        "git add -A; git commit -qm mine",
        "git checkout -q --detach; git add -A; git commit -qm mine",
        "git checkout -qb elsewhere; git add -A; git commit -qm mine",
        "git checkout -q --orphan fresh",
        "git -C lib init -q",
        "cd lib; git init -q; git -C deep init -q; git -C deep add -A; git -C deep commit -qm mine",
        'cd "$(git rev-parse --git-dir)"; touch index.lock HEAD.lock',
        "rm .git",
        "rm .git; git init -q",
    ],
)
def test_files_are_merged_regardless_of_hero_git_commands(repo, git_script):
    repo.start_run("a")
    repo.run_shell(f"mkdir -p lib/deep; echo x > lib/x; echo y > lib/deep/y; {git_script}", "a")
    assert repo.merge_seats("a") == {}
    assert repo.list_added_files() == ["lib/deep/y", "lib/x"]
    assert repo.prepare_worktrees("a") == []


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_edit_that_the_index_is_told_to_ignore_is_merged(repo, flag):
    repo.start_run("a")
    repo.run_shell(f"git update-index {flag} b.txt; echo edited > b.txt", "a")
    repo.merge_seats("a")
    assert repo.read_committed_file("b.txt") == "edited"


def test_file_and_directory_can_replace_each_other(repo):
    repo.run_shell("mkdir docs; echo d > docs/b.txt; git add -A; git commit -qm docs")
    repo.start_run("a", "b")
    repo.run_shell("rm -r docs b.txt; ln -s . docs; mkdir b.txt; echo in > b.txt/in; touch $(printf '\\377')", "a")
    repo.merge_seats("a")
    repo.prepare_worktrees("b")
    assert repo.run_shell("readlink docs; cat b.txt/in $(printf '\\377')", "b").split() == [".", "in"]


def test_work_of_blocked_hero_is_backed_up_and_not_merged(repo):
    repo.start_run("a", "b")
    repo.run_shell("git checkout -q --detach; echo 1 > done; git add -A; git commit -qm half; echo 2 > loose", "a")
    repo.run_shell("echo b > theirs", "b")
    repo.merge_seats("b")
    [backup] = repo.prepare_worktrees("a", "b")
    assert (backup.seat, repo.list_added_files(backup.branch)) == ("a", ["done", "loose"])
    assert repo.list_added_files() == ["theirs"]
    assert repo.run_shell("git status -s; ls", "a").split() == ["a.txt", "b.txt", "logo.bin", "theirs"]
    assert repo.prepare_worktrees("a", "b") == []


def test_commits_unreachable_from_head_are_backed_up(repo):
    repo.start_run("a")
    repo.run_shell("touch first; git add -A; git commit -qm first; git checkout -q --detach HEAD~; touch second", "a")
    repo.merge_seats("a")
    [backup] = repo.prepare_worktrees("a")
    assert (repo.list_added_files(backup.branch), repo.list_added_files()) == (["first"], ["second"])


def test_worktree_is_unchanged_when_backup_fails(repo):
    repo.start_run("a", "b")
    repo.run_shell("git checkout -q --detach; echo 1 > done; git add -A; git commit -qm half; echo 2 > loose", "a")
    repo.run_shell("git branch quest-kept")  # blocks every branch under quest-kept/
    for save_work in (lambda: repo.prepare_worktrees("a"), lambda: repo.manager.save_unmerged_work(["a"])):
        with pytest.raises(QuestError, match="Could not save") as raised:
            save_work()
        assert str(repo.get_workspace("a")) in str(raised.value)
        assert repo.run_shell("cat done loose; git log -1 --format=%s", "a").split() == ["1", "2", "half"]


def test_second_run_starts_from_the_new_head(repo):
    repo.start_run("a")
    repo.run_shell("touch old", "a")
    repo.merge_seats("a")
    repo.run_shell("touch newer; git add -A; git commit -qm newer")
    repo.start_run("a", run_id="r2")
    assert repo.run_shell("ls", "a").split() == ["a.txt", "b.txt", "logo.bin", "newer"]


def test_worktrees_can_be_created_concurrently(repo):
    run_ids = ["r0", "r1", "r2", "r3"]
    managers = [repo.plan_run(run_id=run_id) for run_id in run_ids]
    with ThreadPoolExecutor(16) as pool:
        futures = [pool.submit(manager.prepare_worktrees, [seat]) for manager in managers for seat in "abcd"]
    assert [future.result() for future in futures] == [[]] * 16
    for paths in map(repo.project.get_run_paths, run_ids):
        assert all((paths.get_worktree_path(seat) / "a.txt").exists() for seat in "abcd")
    assert len(repo.list_branches()) == 1 + 4 + 16


def test_output_of_setup_and_verify_is_not_merged(repo):
    repo.start_run("a", "b", setup="mkdir deps; pwd > deps/where; pwd >> b.txt; pwd >> ~/setups")
    for level in "12":
        repo.run_shell(f"touch a{level}; git add -A; git commit -qm all", "a")
        repo.run_shell(f"echo mine > report{level}", "b")
        assert repo.merge_seats("a", "b") == {}
        assert repo.run_shell(f"cat report{level}; git diff a.txt", cwd=repo.get_workspace()) == "mine"
        repo.run_shell("echo verify | tee -a a.txt report2 cache", cwd=repo.get_workspace())
        assert repo.prepare_worktrees("a", "b") == []
    assert repo.list_added_files() == ["a1", "a2", "report1", "report2"]
    assert repo.read_committed_file("b.txt") == "b"
    assert repo.run_shell("cat deps/where; tail -1 b.txt", "b").splitlines() == [str(repo.get_workspace("b"))] * 2
    assert repo.run_shell("sort ~/setups").splitlines() == [str(repo.get_workspace(s)) for s in (None, "a", "b")]


def test_failed_setup_is_retried(repo):
    with pytest.raises(QuestError, match=r"The setup command .* exited with status 1:\nno registry"):
        repo.start_run("a", setup="[ -e ~/online ] || { touch partial; echo no registry; exit 1; }; touch whole")
    repo.run_shell("touch ~/online")
    assert repo.prepare_worktrees("a") == []
    assert (repo.get_workspace() / "whole").exists()
    repo.merge_seats("a")
    assert repo.list_added_files() == []


def test_seats_share_one_worktree_without_per_seat(repo):
    repo.start_run("a", per_seat=False)
    assert repo.get_workspace("a") == repo.get_workspace()
    repo.run_shell("git checkout -q --detach; touch one", "a")
    assert repo.merge_seats("a") == {}
    repo.prepare_worktrees("b")
    repo.run_shell("touch half", "b")
    [backup] = repo.prepare_worktrees("c")
    assert (repo.list_added_files(), repo.list_added_files(backup.branch)) == (["one"], ["half", "one"])


@pytest.mark.parametrize("is_committed", [True, False])
def test_project_can_be_a_subdirectory_of_the_repository(repo, is_committed):
    repo.run_shell("mkdir -p apps/web; touch apps/web/old" + "; git add -A; git commit -qm web" * is_committed)
    repo.start_run("a", "b", subdirectory="apps/web")
    repo.run_shell("echo a > new", "a")
    repo.run_shell("echo b > new", "b")
    assert repo.merge_seats("a", "b")["b"].files == ("new",)
    assert repo.list_added_files() == ["apps/web/new"]


def test_checkpoints_ignore_hooks_signing_and_git_variables(repo, tmp_path):
    repo.run_shell("git config commit.gpgSign true; git config gpg.program false; git branch quest")
    for hook in ("pre-commit", "post-checkout", "post-merge", "reference-transaction", "post-index-change"):
        repo.run_shell(f"cd .git/hooks; printf '#!/bin/sh\\ntouch {tmp_path}/ran; exit 1' > {hook}; chmod +x {hook}")
    repo.env |= {"GIT_DIR": "/nowhere", "GIT_INDEX_FILE": "/nowhere/index", "GIT_WORK_TREE": "/nowhere"}
    repo.start_run("dév 1.lock")
    (repo.get_workspace("dév 1.lock") / "new").touch()
    repo.merge_seats("dév 1.lock")
    assert (repo.get_workspace() / "new").exists()
    assert not (tmp_path / "ran").exists()


def test_hanging_git_command_times_out(repo):
    git = replace(GitRunner.from_directory(repo.root, repo.env), timeout_seconds=0.2)
    with pytest.raises(QuestError, match=r"timed out after 0\.2 s"):
        git.run("wait", config_overrides=["alias.wait=!sleep 600"])


def test_missing_git_is_reported(repo):
    with pytest.raises(QuestError, match="must be on PATH"):
        GitRunner.from_directory(repo.root, {"PATH": "/nowhere"})("status")


@pytest.mark.parametrize("has_lost_repository", [False, True])
def test_repair_relinks_moved_repository_and_worktrees(repo, tmp_path, has_lost_repository):
    repo.start_run("a")
    repo.run_shell("touch work", "a")
    repo.root, repo.state_directory = (
        repo.root.rename(tmp_path / "moved"),
        repo.state_directory.rename(tmp_path / "moved-state"),
    )
    repo.project = Project(repo.root, repo.state_directory)
    repo.run_shell("rm -r ../.repositories" if has_lost_repository else "true", "a")
    repo.manager.repair_worktrees()
    assert repo.run_shell("git status -s", "a") == "?? work"
    repo.merge_seats("a")
    assert repo.list_added_files() == ["work"]


def test_deleted_worktree_is_recreated_and_merges_no_deletions(repo):
    repo.start_run("a")
    shutil.rmtree(repo.get_workspace("a"))
    repo.merge_seats("a")
    assert repo.prepare_worktrees("a") == []
    assert repo.run_shell("cat b.txt", "a") == repo.read_committed_file("b.txt") == "b"
