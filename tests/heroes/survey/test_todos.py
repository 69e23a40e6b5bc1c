import pytest


@pytest.mark.parametrize(
    ("name", "line", "tag", "text"),
    [
        ("a.py", "x = 1  # TODO: tidy up", "TODO", "tidy up"),
        ("a.py", "# TODO", "TODO", ""),
        ("a.py", '# It isn\'t quick. FIXME(db): cache "it"', "FIXME", '(db): cache "it"'),
        ("a.py", '    """TODO: document"""', "TODO", "document"),
        ("a.py", "    TODO: inside a docstring", "TODO", "inside a docstring"),
        ("a.py", "# todo: lower case", "TODO", "lower case"),
        ("a.c", "int x; /* XXX racy */", "XXX", "racy"),
        ("a.java", " * @todo: explain", "TODO", "explain"),
        ("a.rs", "fn f<'a>(x: &'a str) {} // HACK it's fine", "HACK", "it's fine"),
        ("a.js", 'get("http://h"); //TODO retry', "TODO", "retry"),
        ("a.js", "//FIXME", "FIXME", ""),
        ("a.sql", "SELECT 1; -- TODO index", "TODO", "index"),
        ("a.md", "<!-- TODO: picture -->", "TODO", "picture"),
        ("a.md", "- TODO: write this", "TODO", "write this"),
    ],
)
def test_marker_is_found(repo, run_survey, name, line, tag, text):
    repo.commit_all({name: f"\n{line}\n"})
    assert run_survey(repo.root)["todos"].findings == [{"path": name, "line": 2, "tag": tag, "text": text}]


def test_mention_is_not_a_marker(repo, run_survey):
    lines = [
        'sample = "# TODO: in a string"',
        "sample = '// FIXME: in a string'",
        '    "TODO: a list item",',
        "TODO = 1",
        "    todo: list[str]",
        "# Lists each TODO that is open.",
        "# TODOS and MASTODON",
        "# TODO.md has the rest",
        "# https://example.com/TODO: a link",
        "mktemp /tmp/a.XXX",
    ]
    repo.commit_all({"a.py": "\n".join(lines), "a.md": "## TODO\nWrite `# TODO: x` there.\n"})
    turn = run_survey(repo.root)["todos"]
    assert (turn.outcome, turn.findings) == ("nothing", [])


def test_bom_crlf_and_invalid_utf8_are_handled(repo, run_survey):
    repo.commit_all({"bom.py": "\ufeff# TODO: é\r\n\f\r\n# TODO: two\r\n", "latin.py": b"# TODO: caf\xe9"})
    assert [(todo["line"], todo["text"]) for todo in run_survey(repo.root)["todos"].findings] == [
        (1, "é"),
        (3, "two"),
        (1, "caf\ufffd"),
    ]


def test_only_old_todos_in_hot_files_are_debts(repo, run_survey):
    repo.commit_all({"hot.py": "# TODO: old\n", "cold.py": "# TODO: old but cold\n"})
    repo.day += 200
    repo.commit_all({"hot.py": "# TODO: recent\n    # TODO: old\n"})
    repo.commit_edits("hot.py")
    repo.write_files({"hot.py": "# TODO: not committed\n" + (repo.root / "hot.py").read_text()})
    turn = run_survey(repo.root)["debts"]
    assert [(debt["todo"]["line"], debt["todo"]["text"]) for debt in turn.findings] == [(3, "old")]
    assert turn.note == "1 old TODO in hot files, the oldest from 2020-09-14"
