"""The whole survey: its outcomes, its report, and that it does not modify the repository."""

import os

import pytest
from markdown_it import MarkdownIt


@pytest.fixture
def risky_repo(repo):
    long_source = "x = 1\n" * 1001
    repo.commit_all(
        {"core.py": f"# FIXME: leaks\n{long_source}", "api.py": "a\n", "big.py": long_source, "safe.py": "s\n"}
    )
    repo.commit_all({"tests/test_big.py": "t\n", "tests/test_safe.py": "t\n"})
    repo.day += 100
    repo.commit_edits("core.py", "api.py", "big.py", "safe.py", commit_count=2)
    return repo


def get_heroes_with_outcome(turns, outcome):
    return {name for name, turn in turns.items() if turn.outcome == outcome}


def snapshot_files(root):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_size) for path in [root, *root.rglob("*")]}


def test_report_opens_with_highest_risk_file(risky_repo, run_survey):
    turns = run_survey(risky_repo.root)
    assert get_heroes_with_outcome(turns, "complete") == turns.keys()
    assert turns["report"].text.split("## Start here\n\n")[1].split("\n\n")[0].splitlines() == [
        "1. Check the tests of `core.py`: changed 2 times, 1,004 lines long, and no test is named after it.",
        "2. Check the tests of `api.py`: changed 2 times, and no test is named after it.",
        "3. Consider splitting `big.py`: changed 2 times, 1,003 lines long.",
        "4. Do or delete the FIXME at `core.py:1`, open in a hot file since 2020-09-14.",
        "5. Triage 1 FIXME, starting at `core.py:1`.",
    ]


def test_report_without_history_recommends_from_file_contents(repo, run_survey):
    repo.commit_all({"a.py": "x\n" * 1001, "dump.sql": bytes(3 * 1024 * 1024)})
    assert (
        "1. Write a first test: none was found for 1 source file.\n"
        "2. Consider splitting `a.py`: 1,001 lines long.\n"
        "3. Check that `dump.sql` (3.0 MB) belongs in git.\n"
    ) in run_survey(repo.root)["report"].text


def test_report_names_directory_with_most_untested_files(repo, run_survey):
    repo.commit_all(dict.fromkeys(["a.py", "db/b.py", "db/c.py", "db/d.py", "test_d.py"], "x\n"))
    text = run_survey(repo.root)["report"].text
    assert "1. Check the tests of `db/`: none is named after 2 files there.\n" in text
    assert "| `db/` | 1 | 2 | `b.py`, `c.py` |\n| `./` | 0 | 1 | `a.py` |\n" in text


def test_long_table_is_truncated_with_urgent_rows_first(repo, run_survey):
    repo.commit_all({"a.py": "# TODO: later\n" * 19 + "# FIXME: now\n"})
    text = run_survey(repo.root)["report"].text
    assert "| --- | --- |\n| `a.py:20` | `FIXME now` |\n" in text
    assert "| `a.py:14` | `TODO later` |\n\nAnd 5 more.\n" in text


def test_healthy_repository_blocks_no_hero(repo, run_survey):
    repo.commit_all({"a.py": "a\n", "test_a.py": "t\n"})
    repo.commit_edits("a.py", commit_count=2)
    turns = run_survey(repo.root)
    assert get_heroes_with_outcome(turns, "complete") == {"history", "tests", "report"}
    assert get_heroes_with_outcome(turns, "nothing") == {"todos", "sizes", "risks", "debts"}
    assert "Nothing stands out.\n" in turns["report"].text


def test_repository_without_commits_has_no_findings(repo, run_survey):
    turns = run_survey(repo.root)
    assert get_heroes_with_outcome(turns, "nothing") == turns.keys() - {"report"}
    assert "There are no commits yet." in turns["report"].text


def test_all_heroes_are_blocked_outside_repository(tmp_path, run_survey):
    (tmp_path / "plain").mkdir()
    for turn in run_survey(tmp_path / "plain").values():
        assert turn.outcome == "blocked"
        assert "not a git repository" in turn.note


def test_all_heroes_are_blocked_without_git(repo, run_survey, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    cause = "[Errno 2] No such file or directory: 'git'"
    expected_note = f"Could not run git in {repo.root}: {cause}. Git 2.39 or later must be on PATH."
    assert {(turn.outcome, turn.note) for turn in run_survey(repo.root).values()} == {("blocked", expected_note)}


def test_clone_without_history_still_gets_report(risky_repo, run_survey):
    turns = run_survey(risky_repo.create_clone("--depth=1"))
    assert get_heroes_with_outcome(turns, "blocked") == {"history", "risks", "debts"}
    assert "git fetch --unshallow" in turns["history"].note
    assert "## Hot spots\n\nNot surveyed" in turns["report"].text
    assert "`FIXME leaks`" in turns["report"].text


def test_shallow_clone_with_some_history_gets_warning(risky_repo, run_survey):
    turns = run_survey(risky_repo.create_clone("--depth=3"))
    assert not get_heroes_with_outcome(turns, "blocked")
    assert "This clone is shallow" in turns["report"].text


def test_repository_is_not_modified(risky_repo, run_survey):
    os.utime(risky_repo.root / "core.py", (0, 0))  # git would refresh its index if allowed to
    before = snapshot_files(risky_repo.root)
    assert run_survey(risky_repo.root)["debts"].outcome == "complete"
    assert snapshot_files(risky_repo.root) == before


def test_partial_clone_fetches_nothing(risky_repo, run_survey):
    risky_repo.run_git("mv", "big.py", "large.py")
    risky_repo.commit_edits("large.py")
    clone = risky_repo.create_clone("--filter=blob:none")
    before = snapshot_files(clone)
    turns = run_survey(clone)
    assert snapshot_files(clone) == before
    assert get_heroes_with_outcome(turns, "blocked") == {"debts"}
    assert "partial clone" in turns["debts"].note


@pytest.mark.parametrize(
    ("name", "expected_name"),
    [
        ("a b|c é.py", "a b|c é.py"),
        ("`<img src=x>`[a](b)*.py", "`<img src=x>`[a](b)*.py"),
        ("-L1.py", "-L1.py"),
        ("@1.py", "@1.py"),
        (":(top)x.py", ":(top)x.py"),
        ("a\\|b.py", "a\\|b.py"),
        ("a\n# b\t\x1b[2J.py", "a\\n# b\\t\\x1b[2J.py"),
        (os.fsdecode(b"caf\xe9.py"), "caf\\xe9.py"),
    ],
)
def test_file_names_and_todos_are_escaped(repo, run_survey, name, expected_name):
    comment = "TODO <script>x</script> | ``a`` ![i](http://example.com)"
    repo.commit_all({name: f"# {comment}\x07\n"})
    repo.day += 100
    repo.commit_edits(name, commit_count=2)
    turns = run_survey(repo.root)
    blocks = MarkdownIt("commonmark").enable("table").parse(turns["report"].text)
    inline = [token for block in blocks for token in block.children or ()]
    assert {token.type for token in inline} <= {"text", "code_inline", "softbreak"}
    spans = {token.content for token in inline if token.type == "code_inline"}
    assert {expected_name, f"{expected_name}:1", comment} <= spans
    assert turns["history"].note.startswith(expected_name)
    assert turns["debts"].outcome == "complete"
