"""A worktree's repository is its own, and works like the user's."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from bus.errors import QuestError


def test_hero_cannot_reach_the_users_stash_refs_or_settings(repo):
    repo.run_shell("git branch side; git tag v1; echo mine >> a.txt; git stash -q; git pack-refs --all")
    state_script = "git stash list; git branch --list side; git tag; cat .git/config; ls .git/hooks"
    before = repo.run_shell(state_script)
    repo.start_run("a", "b")
    repo.run_shell("echo b >> b.txt; git stash -q", "b")
    assert repo.run_shell("git describe --tags; git stash; git stash pop || git status -s", "a").split()[0] == "v1"
    repo.run_shell("git stash clear; git branch -D side; git tag -d v1; git config a.b c; git gc -q --prune=now", "a")
    repo.run_shell('touch "$(git rev-parse --git-path hooks)/pre-commit"', "a")
    repo.run_shell("git stash pop", "b")
    repo.merge_seats("a", "b")
    assert repo.run_shell(f"git diff --name-only main {repo.branch}") == "b.txt"
    assert repo.run_shell(state_script) == before


@pytest.mark.parametrize(
    "script", ["git stash -q -u", "git checkout -qb side; git add -A; git commit -qm s; git checkout -q -"]
)
def test_stash_entry_or_side_branch_of_a_hero_is_kept(repo, script):
    repo.start_run("a")
    repo.run_shell(f"git checkout -q --detach; echo aside >> b.txt; {script}", "a")
    repo.merge_seats("a")
    assert "on no branch" in repo.manager.describe_unmerged_work()[0]
    [backup] = repo.manager.save_unmerged_work(["a"])
    assert repo.read_committed_file("b.txt", backup.branch) == "b\naside"
    repo.run_shell(f"git branch -D {backup.branch}")
    assert repo.manager.describe_unmerged_work() == []


def test_users_stash_entry_on_the_runs_branch_does_not_count_as_a_merge(repo):
    repo.start_run("a")
    repo.run_shell("touch new", "a")
    repo.merge_seats("a")
    repo.run_shell(f"git checkout -q {repo.branch}; echo x >> new; git stash -q; git checkout -q main")
    assert repo.branch in repo.manager.describe_unmerged_work()[0]


def test_settings_that_depend_on_the_checkouts_path_are_inherited(repo):
    repo.run_shell('git config --global "includeIf.gitdir:$PWD/.path" ~/work; git config -f ~/work user.name Work')
    repo.run_shell("git remote add origin /remote; echo private >> .git/info/exclude")
    repo.start_run("a")
    assert repo.run_shell("git config user.name; git remote; touch private; git status -s", "a") == "Work\norigin"


def test_relative_remote_and_its_default_branch_work(repo):
    repo.run_shell(
        "git clone -q --bare . ../remote; git remote add origin ../remote; git fetch -q; git remote set-head origin -a"
    )
    repo.start_run("a")
    assert (
        repo.run_shell("git fetch origin; git symbolic-ref refs/remotes/origin/HEAD", "a") == "refs/remotes/origin/main"
    )


def test_branch_that_the_user_has_checked_out_does_not_move(repo):
    repo.start_run("a")
    repo.run_shell("touch new", "a")
    repo.run_shell(f"git checkout -q {repo.branch}")
    with pytest.raises(QuestError, match="is checked out in"):
        repo.merge_seats("a")
    repo.run_shell("touch mine; git add mine; git commit -qm mine; git checkout -q main")
    repo.merge_seats("a")
    assert repo.list_added_files() == ["mine", "new"]


def test_conflict_survives_gc_in_the_checkout_and_in_the_worktree(repo):
    repo.start_run("a", "b")
    for seat in "ab":
        repo.run_shell(f"echo {seat}{seat} > b.txt; printf '\\0{seat}' > logo.bin", seat)
    assert list(repo.merge_seats("a", "b")) == ["b"]
    for seat in (None, "b"):
        repo.run_shell("git reflog expire --expire=now --all; git gc -q --prune=now", seat)
    repo.run_shell("echo both > b.txt; rm *.quest-conflict", "b")
    assert repo.merge_seats("b") == {}
    assert repo.read_committed_file("b.txt") == "both"


def test_continuous_gc_loses_nothing(repo):
    def collect_garbage():
        while not is_done.is_set():
            subprocess.run(["git", "gc", "-q", "--prune=now"], cwd=repo.root, env=repo.env, capture_output=True)

    repo.start_run("a", "b")
    is_done = Event()
    with ThreadPoolExecutor() as pool:
        pool.submit(collect_garbage)
        try:
            for level in range(8):
                for seat in "ab":
                    repo.run_shell(f"echo {seat}{level} > {seat}{level}", seat)
                repo.merge_seats("a", "b")
                assert repo.prepare_worktrees("a", "b") == []
        finally:
            is_done.set()
    repo.run_shell("git fsck --strict")
    assert len(repo.list_added_files()) == 16


def test_run_can_be_cleared_after_its_branches_are_deleted_and_pruned(repo):
    repo.start_run("a", "b")
    repo.run_shell("touch new", "a")
    repo.merge_seats("a", "b")
    repo.prepare_worktrees("a", "b")
    repo.run_shell(
        "git branch --list 'quest-*' | xargs git branch -D; git reflog expire --expire=now --all; git gc --prune=now"
    )
    repo.manager.remove_worktrees()
    assert repo.run_shell("git for-each-ref --format='%(refname)'") == "refs/heads/main"


def test_git_crypt_files_are_readable_and_stay_encrypted(repo):
    repo.run_shell("git-crypt init; echo 'vault filter=git-crypt' > .gitattributes; echo old > vault")
    repo.run_shell("git add -A; git commit -qm vault")
    repo.start_run("a")
    assert repo.run_shell("cat vault; echo newsecret > vault", "a") == "old"
    repo.merge_seats("a")
    assert repo.run_shell(f"git cat-file blob {repo.branch}:vault | head -c 9 | tail -c 8") == "GITCRYPT"
    repo.merge_into_checkout()
    assert repo.run_shell("cat vault") == "newsecret"
    repo.manager.remove_worktrees()


def test_run_whose_checkout_always_fails_can_be_cleared(repo):
    repo.run_shell("echo 'b.txt filter=broken' > .gitattributes; git add -A; git commit -qm filter")
    repo.run_shell("for pair in 'clean cat' 'smudge false' 'required true'; do git config filter.broken.$pair; done")
    with pytest.raises(QuestError, match="smudge"):
        repo.start_run("a")
    assert repo.manager.save_unmerged_work(["a"]) == []
    repo.manager.remove_worktrees()
    assert not repo.project.get_run_paths("r1").worktrees.exists()


@pytest.mark.parametrize("mode", ["--cone", "--cone --sparse-index", "--no-cone"])
def test_sparse_blobless_clone_stays_sparse_and_fetches_nothing(repo, mode):
    repo.run_shell("mkdir in out; echo in > in/x; echo out > out/x; git add -A; git commit -qm two")
    repo.run_shell(
        'git config uploadpack.allowFilter true; git clone -q --filter=blob:none --sparse "file://$PWD" ../clone'
    )
    origin, repo.root = repo.root, repo.root.with_name("clone")
    repo.run_shell(f"git sparse-checkout set {mode} in")
    origin.rename(origin.with_name("offline"))
    repo.start_run("a", "b")
    repo.run_shell("echo more >> in/x; mkdir fresh; echo new > fresh/y", "a")
    repo.merge_seats("a", "b")
    assert repo.prepare_worktrees("a", "b") == []
    for workspace in map(repo.get_workspace, ("a", "b", None)):
        assert repo.run_shell("test ! -e out; cat in/x fresh/y; git status -s", cwd=workspace) == "in\nmore\nnew"
    assert repo.run_shell(f"git diff --name-only --no-renames main {repo.branch}").split() == ["fresh/y", "in/x"]


@pytest.mark.parametrize(
    "script",
    [
        'git commit -q --allow-empty -m two; git clone -q --depth 1 "file://$PWD" ../other',
        "git worktree add -q ../other; cd ../other; git branch -D main || true; git branch -f base",
        "git init -q -b main --object-format=sha256 ../other; cd ../other; git commit -q --allow-empty -m start",
    ],
    ids=["shallow", "linked", "sha256"],
)
def test_other_kinds_of_checkout_work(repo, script):
    repo.run_shell(script)
    repo.root = repo.root.with_name("other")
    repo.start_run("a")
    repo.run_shell("git log; touch new", "a")
    repo.merge_seats("a")
    repo.merge_into_checkout()
    assert (repo.root / "new").exists()
