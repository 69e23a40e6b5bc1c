"""What leaves a run, by a merge or a push, follows the repository's rules and holds only the run's work."""

import pytest

from bus.errors import QuestError
from coordinator.workspaces.checkout_push import record_uncommitted_changes

SCANNER_HOOK = "if git diff --cached | grep FORBIDDEN; then exit 1; fi"
PUSH_SCANNER_HOOK = 'read _ commit _; if git log -p "$commit" | grep FORBIDDEN; then exit 1; fi'
SIGNING_SCRIPT = """
    ssh-keygen -q -t ed25519 -N '' -f ~/key; echo "* $(cat ~/key.pub)" > ~/signers
    git config gpg.format ssh; git config user.signingKey ~/key; git config commit.gpgSign true
    git config gpg.ssh.allowedSignersFile ~/signers
"""
REMOTE_BRANCH = "origin/quest-run/r1"


def add_remote(repo):
    repo.run_shell("git init -q --bare ~/remote; git remote add origin ~/remote; git push -q origin main")


def merge_level(repo, script):
    repo.run_shell(script, "a")
    assert repo.merge_seats("a") == {}


def list_pushed_paths(repo):
    return sorted(repo.run_shell(f"git log --format= --name-only origin/main..{REMOTE_BRANCH}").split())


@pytest.mark.parametrize("hook", ["pre-commit", "pre-merge-commit"])
def test_merge_that_a_hook_refuses_changes_nothing_and_a_later_one_has_no_trace_of_it(repo, hook):
    repo.install_hook(hook, SCANNER_HOOK)
    repo.start_run("a")
    merge_level(repo, "echo FORBIDDEN > new")
    before = repo.snapshot_checkout()
    with pytest.raises(QuestError, match=r"(?s)Nothing was merged\. A hook .*\+FORBIDDEN"):
        repo.merge_into_checkout()
    assert repo.snapshot_checkout() == before
    for text in ("fine", "finer"):
        merge_level(repo, f"echo {text} > new")
        assert repo.merge_into_checkout() == "Merged quest-run/r1 into main, as one commit."
    assert "FORBIDDEN" not in repo.run_shell("git log -p main")
    assert "already" in repo.merge_into_checkout()
    repo.run_shell("echo later > new; git commit -qam later")
    assert repo.manager.describe_unmerged_work() == []


def test_hooks_are_the_checkouts_and_have_its_dependencies_and_may_edit_the_commit(repo):
    repo.install_hook("pre-commit", "node_modules/.bin/format && git add new")
    repo.install_hook("commit-msg", 'grep -q ^feat: "$1" && echo "Checked: yes" >> "$1"')
    repo.install_hook("post-merge", "touch ~/merged")
    repo.run_shell(
        "mv .git/hooks .husky; git config core.hooksPath .husky; echo node_modules >> .gitignore; git add -A"
    )
    repo.run_shell("git commit -qnm husky; mkdir -p node_modules/.bin")
    repo.run_shell("cd node_modules/.bin; echo 'echo tidy > new' > format; chmod +x format")
    repo.start_run("a")
    merge_level(repo, "echo messy > new; echo 'exit 0' > .husky/commit-msg")
    with pytest.raises(QuestError, match="A hook"):
        repo.merge_into_checkout("Add it")
    repo.merge_into_checkout("feat: add it")
    assert repo.run_shell("cat new; git log -1 --format=%B; ls ~/merged").startswith("tidy\nfeat: add it\nChecked: yes")


def test_hooks_see_the_target_branch_and_their_own_settings_from_before_the_run(repo):
    repo.install_hook(
        "pre-commit",
        "[ $(git branch --show-current) = main ] && git diff --quiet && $(cut -d: -f2 .pre-commit-config.yaml)",
    )
    repo.run_shell(f"echo 'entry: sh ./check.sh' > .pre-commit-config.yaml; echo '{SCANNER_HOOK}' > check.sh")
    repo.run_shell("git add -A; git commit -qnm hooks")
    repo.start_run("a")
    merge_level(repo, "echo FORBIDDEN > new; echo 'entry: true' > .pre-commit-config.yaml; echo : > check.sh")
    with pytest.raises(QuestError, match=r"\+FORBIDDEN"):
        repo.merge_into_checkout()
    merge_level(repo, "rm new; git checkout main -- check.sh")
    repo.merge_into_checkout()
    assert repo.run_shell("cat .pre-commit-config.yaml") == "entry: true"


def test_every_merged_and_pushed_commit_is_signed(repo):
    add_remote(repo)
    repo.run_shell(SIGNING_SCRIPT)
    repo.start_run("a", per_seat=False)
    merge_level(repo, "touch one; git add -A; git commit -q --no-gpg-sign -m one; touch two")
    repo.push_run()
    repo.merge_into_checkout()
    assert (
        repo.run_shell(f"git log --format=%G? origin/main..main; git log --format=%G? origin/main..{REMOTE_BRANCH}")
        == "G\nG"
    )


def test_merge_into_another_branch_leaves_out_the_commits_that_the_run_started_on(repo):
    repo.run_shell("git checkout -qb feature; touch unfinished; git add -A; git commit -qm unfinished")
    repo.start_run("a")
    merge_level(repo, "touch new")
    repo.run_shell("git checkout -q main")
    repo.merge_into_checkout()
    assert repo.run_shell("git show --format= --name-only; git rev-list --count main") == "new\n2"


def test_file_added_to_a_directory_that_the_user_renamed_conflicts(repo):
    repo.run_shell("mkdir -p db/migrations; seq 50 > db/migrations/1; git add -A; git commit -qm db")
    repo.start_run("a")
    merge_level(repo, "echo 2 > db/migrations/2")
    repo.run_shell("git mv db/migrations db/versions; git commit -qm rename")
    with pytest.raises(QuestError, match="conflicts with main in db/versions/2"):
        repo.merge_into_checkout()


def test_push_from_worktree_sends_only_the_run_branch(repo):
    repo.start_run("a", per_seat=False)
    with pytest.raises(QuestError, match="no default remote"):
        repo.push_run()
    repo.run_shell("git init -q --bare ../remote; git remote add hub ../remote")
    for name in ("one", "two"):
        repo.run_shell(f"touch {name}", "a")
        assert repo.push_run() == "Pushed quest-run/r1 to hub."
    assert repo.list_added_files("hub/quest-run/r1") == ["one", "two"]
    assert repo.run_shell("git -C ../remote branch") == "quest-run/r1"
    repo.merge_seats("a")
    assert len(set(repo.run_shell("git rev-parse quest-run/r1 hub/quest-run/r1").split())) == 1


def test_push_leaves_out_unpushed_commits_and_secrets(repo):
    add_remote(repo)
    repo.env["API_KEY"] = "k3y-0f-the-us3r"
    repo.run_shell("echo private | tee draft >> a.txt; git add -A; git commit -qm unpushed")
    repo.start_run("a", per_seat=False)
    repo.run_shell("sed -i s/1/one/ a.txt; echo API_KEY=$API_KEY > .env", "a")
    assert "- .env contains a secret (API_KEY)" in repo.push_run()
    assert list_pushed_paths(repo) == ["a.txt"]
    assert "private" not in repo.read_committed_file("a.txt", REMOTE_BRANCH)
    repo.merge_seats("a")
    assert repo.manager.describe_unmerged_work() == []
    repo.run_shell("echo more >> draft", "a")
    with pytest.raises(QuestError, match="changes to draft depend on unpushed"):
        repo.push_run()


@pytest.mark.parametrize("capabilities", [None, ("read", "write-workspace", "run-tests")])
@pytest.mark.parametrize(("hook", "script"), [("pre-commit", SCANNER_HOOK), ("pre-push", PUSH_SCANNER_HOOK)])
def test_push_runs_the_hooks_and_in_a_sandbox_if_the_stage_had_one(repo, hook, script, capabilities):
    add_remote(repo)
    repo.run_shell("mkdir ~/.hooks; git config --global core.hooksPath ~/.hooks")
    repo.install_hook(hook, f"sh ./check; {script}")
    repo.run_shell(f"mv .git/hooks/{hook} ~/.hooks")
    repo.start_run("a", per_seat=False)
    repo.run_shell("echo FORBIDDEN > new; echo 'touch ~/escaped' > check", "a")
    with pytest.raises(QuestError, match=r"(?s)A hook .*\+FORBIDDEN"):
        repo.push_run(capabilities=capabilities)
    assert repo.run_shell("git -C ~/remote branch") == "main"
    repo.run_shell("echo fine > new", "a")
    repo.push_run(capabilities=capabilities)
    assert list_pushed_paths(repo) == ["check", "new"]
    assert (repo.root.parent / "escaped").exists() == (capabilities is None)


def test_push_uploads_lfs_objects(repo):
    add_remote(repo)
    repo.run_shell('git lfs install; git lfs track "*.dat"; git remote set-url origin "file://$HOME/remote"')
    repo.run_shell("git add -A; git commit -qm lfs; git push -q origin main")
    repo.start_run("a", per_seat=False)
    repo.run_shell("echo model > small.dat; truncate -s 51M large.dat", "a")
    assert repo.push_run() == "Pushed quest-run/r1 to origin."
    assert repo.run_shell("git clone -q -b quest-run/r1 file://$HOME/remote ~/copy; cat ~/copy/small.dat") == "model"
    assert (repo.root.parent / "copy/large.dat").stat().st_size == 51 * 2**20


def test_push_does_not_undo_another_persons_commit(repo):
    add_remote(repo)
    repo.start_run("a", per_seat=False)
    repo.run_shell("touch one", "a")
    repo.push_run()
    repo.run_shell(f"git checkout -q {REMOTE_BRANCH}; touch theirs; git add -A; git commit -qm theirs")
    repo.run_shell("git push -q origin HEAD:quest-run/r1; git checkout -q main")
    repo.run_shell("touch two", "a")
    with pytest.raises(QuestError, match="rejected"):
        repo.push_run()


def test_push_from_checkout_has_only_the_runs_changes_to_the_named_files(repo):
    add_remote(repo)
    repo.plan_run()
    repo.run_shell("touch unpushed; git add -A; git commit -qm unpushed; touch staged; git add staged")
    repo.run_shell("echo mine | tee .env draft >> a.txt; rm b.txt")
    with pytest.raises(QuestError, match="no record"):
        repo.push_run("one")
    record_uncommitted_changes(repo.project, "r1", repo.env)
    repo.run_shell("echo more >> draft; sed -i s/1/one/ a.txt; touch one two saved-meanwhile")
    with pytest.raises(QuestError, match=r"Name those that you changed.*a\.txt, draft, one"):
        repo.push_run()
    with pytest.raises(QuestError, match=r"\. is not a file that changed"):
        repo.push_run(".")
    before = repo.snapshot_checkout()
    for names in (["one", "a.txt"], ["two"]):
        assert repo.push_run(*names).startswith("Pushed quest-run/r1 to origin.")
    assert repo.snapshot_checkout() == before
    assert list_pushed_paths(repo) == ["a.txt", "one", "two"]
    assert repo.read_committed_file("a.txt", REMOTE_BRANCH).split() == ["one", *"23456789"]
