import pytest

SUBMODULE_COMMAND = "git -c protocol.file.allow=always submodule -q"


@pytest.fixture
def library(repo, make_repo, tmp_path):
    """The repository of the submodule `lib`, which has a submodule `inner` of its own."""
    library, inner = make_repo(tmp_path / "library"), make_repo(tmp_path / "inner")
    library.run_shell(f"{SUBMODULE_COMMAND} add '{inner.root}' inner; git commit -qm inner")
    repo.run_shell(f"{SUBMODULE_COMMAND} add '{library.root}' lib; {SUBMODULE_COMMAND} update --init --recursive")
    repo.run_shell("git commit -qm lib")
    return library


def test_submodules_are_checked_out_without_their_remotes(repo, library):
    library.root.rename(library.root.with_name("offline"))
    repo.start_run("a")
    repo.run_shell("mkdir lib/__pycache__; touch lib/__pycache__/x.pyc", "a")
    assert repo.run_shell("cat lib/b.txt lib/inner/b.txt; git status -s", "a") == "b\nb"
    repo.merge_seats("a")
    assert (repo.withheld, repo.manager.describe_unmerged_work()) == ({}, [])


def test_update_to_a_published_commit_reaches_every_worktree(repo, library):
    repo.start_run("a", "b")
    library.run_shell("echo newer > b.txt; git commit -qam newer")
    repo.run_shell(f"{SUBMODULE_COMMAND} update --remote", "a")
    for _ in range(2):
        repo.merge_seats("a", "b")
        assert (repo.withheld, repo.prepare_worktrees("a", "b")) == ({}, [])
    assert repo.run_shell(f"git rev-parse {repo.branch}:lib") == library.run_shell("git rev-parse HEAD")
    assert [(repo.get_workspace(seat) / "lib/b.txt").read_text() for seat in ("b", None)] == ["newer\n"] * 2


@pytest.mark.parametrize(
    ("directory", "ending"),
    [("lib", ""), ("lib", "git commit -qam mine; git -C .. commit -qam bump"), ("lib/inner", "")],
)
def test_work_in_a_submodule_is_reported_and_stays_in_the_worktree(repo, library, directory, ending):
    repo.start_run("a")
    repo.run_shell(f"touch ok; cd {directory}; echo mine > b.txt; {ending}", "a")
    for _ in range(2):
        repo.merge_seats("a")
        assert repo.withheld == {"lib": "submodule"}
        repo.prepare_worktrees("a")
    assert repo.run_shell(f"git log --format= --name-only main..{repo.branch}") == "ok"
    assert repo.run_shell(f"cat {directory}/b.txt", "a") == "mine"
    assert str(repo.get_workspace("a") / "lib") in repo.manager.describe_unmerged_work()[-1]


def test_removed_submodule_is_not_merged_back_as_files(repo, library):
    repo.start_run("a", "b")
    repo.run_shell("git rm -q lib", "a")
    for _ in range(2):
        repo.merge_seats("a", "b")
        repo.prepare_worktrees("a", "b")
    assert repo.run_shell(f"git ls-tree {repo.branch} lib") == ""


def test_added_submodule_is_cloned_into_the_other_worktrees(repo, make_repo, tmp_path):
    repo.run_shell("git config --global protocol.file.allow always")
    repo.start_run("a", "b")
    repo.run_shell(f"git submodule -q add '{make_repo(tmp_path / 'new').root}' new", "a")
    repo.merge_seats("a", "b")
    repo.prepare_worktrees("a", "b")
    assert (repo.withheld, repo.run_shell("cat new/b.txt", "b")) == ({}, "b")
