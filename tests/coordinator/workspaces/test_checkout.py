import pytest

from bus.errors import QuestError, UsageError
from bus.system.project import Project
from coordinator.workspaces.checkout import plan_isolation


def test_isolation_requires_a_repository_with_a_commit(repo, tmp_path):
    (directory := tmp_path / "plain").mkdir()
    with pytest.raises(UsageError, match="needs a git repository"):
        plan_isolation(Project(directory, repo.state_directory), per_seat=True, setup=None)
    repo.run_shell("git init -q", cwd=directory)
    with pytest.raises(UsageError, match="no commit"):
        plan_isolation(Project(directory, repo.state_directory), per_seat=True, setup=None)
    assert not repo.state_directory.exists()


def test_uncommitted_paths_are_reported(repo):
    repo.run_shell("echo more >> a.txt; touch 'né w' ignored.log")
    repo.plan_run()
    assert repo.uncommitted_paths == ["a.txt", "né w"]


@pytest.fixture
def finished_repo(repo):
    repo.start_run("a")
    repo.run_shell("echo party > b.txt; echo party | tee new forced.log; git add -f forced.log", "a")
    repo.merge_seats("a")
    return repo


@pytest.mark.parametrize("user_script", ["true", "echo 10 >> a.txt; git commit -qam more"])
def test_run_branch_merges_into_checkout(finished_repo, user_script):
    finished_repo.run_shell(f"{user_script}; touch unrelated")
    assert finished_repo.merge_into_checkout() == "Merged quest-run/r1 into main."
    assert finished_repo.run_shell("cat b.txt new; git status -s").split() == ["party", "party", "??", "unrelated"]
    assert "already" in finished_repo.merge_into_checkout()


@pytest.mark.parametrize(
    ("user_script", "expected_error"),
    [
        ("echo mine >> a.txt", r"uncommitted changes to a\.txt"),
        ("echo mine > other; git add other", "uncommitted changes to other"),
        ("echo mine > new", r"overwritten by merge:\s+new"),
        ("echo mine > forced.log", r"overwritten by merge:\s+forced\.log"),
        ("echo mine > b.txt; git commit -qam mine", r"conflicts with main in b\.txt"),
        ("git rev-parse HEAD > .git/MERGE_HEAD", "finish or abort the merge"),
    ],
)
def test_refused_merge_leaves_checkout_unchanged(finished_repo, user_script, expected_error):
    finished_repo.run_shell(user_script)
    files, _, head = finished_repo.snapshot_checkout()
    status = finished_repo.run_shell("git status -s")
    with pytest.raises(QuestError, match=expected_error):
        finished_repo.merge_into_checkout()
    assert (finished_repo.snapshot_checkout()[::2], finished_repo.run_shell("git status -s")) == ((files, head), status)
