import pytest

from coordinator.core.merging import MergeConflict

RESOLVE_SCRIPT = "seq 9 | sed s/5/both/ > a.txt"


def create_conflict(
    repo, script_a="sed -i s/5/five/ a.txt; touch from-a", script_b="sed -i s/5/V/ a.txt; echo b > from-b"
):
    repo.start_run("a", "b", "c")
    repo.run_shell(script_a, "a")
    repo.run_shell(script_b, "b")
    return repo.merge_seats("a", "b")


def test_edits_to_the_same_line_conflict(repo):
    before = repo.snapshot_checkout()
    assert create_conflict(repo) == {"b": MergeConflict(("a.txt",), is_repeated=False)}
    assert repo.list_added_files() == ["from-a"]
    assert "V" in repo.read_committed_file("a.txt", "quest-seat/r1/b")
    assert repo.run_shell("grep -c '^[<=>]\\{7\\}' a.txt; git diff --name-only --diff-filter=U", "b") == "3\na.txt"
    assert repo.snapshot_checkout() == before


@pytest.mark.parametrize(
    "resolution",
    [
        RESOLVE_SCRIPT,
        f"{RESOLVE_SCRIPT}; git commit -qam resolved",
        f"git commit -qam 'with markers'; {RESOLVE_SCRIPT}",
        f"git reset -q --hard; git merge -q quest-run/r1 || {RESOLVE_SCRIPT}",
    ],
)
def test_resolved_conflict_merges_both_sides(repo, resolution):
    create_conflict(repo)
    repo.run_shell(resolution, "b")
    repo.run_shell("touch from-c", "c")
    assert repo.merge_seats("c", "b") == {}
    assert "both" in repo.read_committed_file("a.txt")
    assert repo.list_added_files() == ["from-a", "from-b", "from-c"]
    assert "<<<<<<<" not in repo.run_shell(f"git log -p -m {repo.branch}")
    assert repo.prepare_worktrees("a", "b") == []


@pytest.mark.parametrize(
    ("hero_script", "path"),
    [
        ("true", "a.txt"),
        ("git commit -qam 'with markers'", "a.txt"),
        ("sed -i '/^[<>]/d' a.txt", "a.txt"),
        ("sed -i 's/$/\\r/' a.txt", "a.txt"),
        ("mv a.txt moved.txt", "moved.txt"),
        ("git merge --abort", "a.txt"),
    ],
)
def test_unresolved_conflict_is_backed_up_and_not_merged(repo, hero_script, path):
    create_conflict(repo)
    repo.run_shell(hero_script, "b")
    assert repo.merge_seats("b") == {"b": MergeConflict((path,), is_repeated=True)}
    [backup] = repo.prepare_worktrees("a", "b")
    assert "V" in repo.read_committed_file(path, backup.branch)
    assert repo.list_added_files() == ["from-a"]
    assert repo.run_shell("git status -s; sed -n 5p a.txt", "b") == "five"


def test_resolution_can_conflict_with_newer_work(repo):
    create_conflict(repo)
    repo.run_shell("echo c > from-b", "c")
    repo.run_shell(RESOLVE_SCRIPT, "b")
    assert repo.merge_seats("c", "b") == {"b": MergeConflict(("from-b",), is_repeated=False)}


@pytest.mark.parametrize(
    ("script_a", "script_b", "path", "resolution", "expected_content"),
    [
        ("rm b.txt", "echo more > b.txt", "b.txt", "rm b.txt", None),
        ("rm b.txt", "echo more > b.txt", "b.txt", "rm b.txt.quest-conflict", "more"),
        ("echo more > b.txt", "rm b.txt", "b.txt", "echo most > b.txt", "most"),
        ("printf '\\0a' > logo.bin", "printf '\\0b' > logo.bin", "logo.bin", "rm *.quest-conflict", "\0b"),
        ("printf '\\0a' > logo.bin", "printf '\\0b' > logo.bin", "logo.bin", "cp *-theirs logo.bin", "\0a"),
    ],
)
def test_conflict_without_markers_requires_explicit_resolution(
    repo, script_a, script_b, path, resolution, expected_content
):
    assert create_conflict(repo, script_a, script_b) == {"b": MergeConflict((path,), is_repeated=False)}
    assert "delete this note" in repo.run_shell(f"cat {path}.quest-conflict", "b")
    assert repo.merge_seats("b") == {"b": MergeConflict((path,), is_repeated=True)}
    repo.run_shell(resolution, "b")
    assert repo.merge_seats("b") == {}
    assert (repo.read_committed_file(path) if (repo.get_workspace() / path).exists() else None) == expected_content
    assert repo.list_added_files() == []
    assert repo.run_shell("git status -s", "b") == ""


def test_file_and_directory_conflict_can_be_resolved(repo):
    conflict = create_conflict(repo, "mkdir x; touch x/in", "echo file > x")["b"]
    repo.run_shell(f"mv '{conflict.files[0]}' x/file", "b")
    assert repo.merge_seats("b") == {}
    assert repo.list_added_files() == ["x/file", "x/in"]


def test_unfinished_merge_started_by_hero_is_a_conflict(repo):
    repo.run_shell("git checkout -qb side; echo side > b.txt; git commit -qam side; git checkout -q main")
    repo.start_run("a")
    repo.run_shell("echo mine > b.txt; git commit -qam mine; git merge -q side || true", "a")
    for is_repeated in (False, True):
        assert repo.merge_seats("a") == {"a": MergeConflict(("b.txt",), is_repeated)}
    repo.run_shell("echo both > b.txt", "a")
    assert repo.merge_seats("a") == {}


def test_text_that_resembles_markers_is_merged(repo):
    repo.run_shell("printf 'License\\n=======\\n' >> a.txt; git commit -qam heading")
    create_conflict(repo)
    repo.run_shell("sed -i '/^<<</,/^>>>/d' a.txt; printf '<<<<<<< HEAD\\n=======\\n>>>>>>> x\\n' > guide.md", "b")
    assert repo.merge_seats("b") == {}


@pytest.mark.parametrize(
    ("rename", "path", "expected_file"),
    [("mv db versions", "versions/3", "versions/3"), ("mkdir x y; mv db/1 x; mv db/2 y; rmdir db", "db", "db/3")],
)
def test_file_added_to_a_renamed_directory_conflicts(repo, rename, path, expected_file):
    repo.run_shell("mkdir db; seq 50 > db/1; seq 70 99 > db/2; git add -A; git commit -qm db")
    assert create_conflict(repo, rename, "echo new > db/3") == {"b": MergeConflict((path,), is_repeated=False)}
    assert "rename" in repo.run_shell(f"cat {path}.quest-conflict; rm {path}.quest-conflict", "b")
    assert repo.merge_seats("b") == {}
    assert repo.read_committed_file(expected_file) == "new"
