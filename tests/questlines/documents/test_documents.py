import os

import pytest

from bus import limits
from questlines.documents.json_reader import read_json
from questlines.documents.nodes import DocumentNode
from questlines.documents.yaml_reader import LineNumberMap, parse_yaml


def load_json(path):
    problems = []
    return read_json(path, "f", problems), [str(problem) for problem in problems]


def load_yaml(text):
    line_numbers, problems = LineNumberMap(), []
    data = parse_yaml(text, 10, DocumentNode("f", problems, None, line_numbers), line_numbers)
    return data, line_numbers, [str(problem) for problem in problems]


def test_json_key_paths_map_to_lines(write_file):
    root, problems = load_json(write_file("a.json", '\n{"a": "]}\\" ,",\n "b":\n  [1,\n   {"c": null},\n  []]}'))
    assert problems == []
    key_paths = [(), ("a",), ("b",), ("b", 0), ("b", 1, "c"), ("b", 2), ("b", 1, "absent"), ("a", 0)]
    assert [root.find_line(key_path) for key_path in key_paths] == [2, 2, 3, 4, 5, 6, 5, 2]


def test_bom_and_crlf_are_accepted(write_file):
    root, problems = load_json(write_file("a.json", '\ufeff{\r\n"a": "é"}\r\n'.encode()))
    assert (root.value, root.find_line(("a",)), problems) == ({"a": "é"}, 2, [])


@pytest.mark.parametrize(
    ("content", "line", "expected_text"),
    [
        (b'{"a": {"b": 1,\n"b": 2}}', 2, "a.b: This key is given more than once"),
        (b'{\n"a": 1, }', 2, "Remove the comma"),
        (b'{\n// why\n"a": 1}', 2, "no comments"),
        ("{“a”: 1}".encode(), 1, "straight double quotes"),
        (b"```json\n{}\n```", 1, "Remove the ``` lines"),
        ('{\n\u00a0"a": 1}'.encode(), 2, "no-break space"),
        (b"  \n", 2, "empty"),
        (b'{\n"a": NaN}', 2, "not a finite number"),
        (b'{"a": ' + b"9" * 5000 + b"}", 1, "not a finite number"),
        (b'{\n"a": "\\ud800"}', 2, "half of a character"),
        (b'{\n"a": "caf\xe9"}', 2, "Save the file as UTF-8"),
        ("{}".encode("utf-16"), 1, "Save the file as UTF-8"),
        (b"[" * 201 + b"]" * 201, 1, "limit of 200"),
        (b"[" * 1_000_000, 1, "limit of 200"),
        (b" " * (limits.MAX_DEFINITION_BYTES + 1), 1, "limit of 16 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_json_is_reported_at_its_line(write_file, content, line, expected_text):
    (problem,) = load_json(write_file("a.json", content))[1]
    assert problem.startswith(f"f:{line}: ")
    assert expected_text in problem


def test_json_at_depth_limit_is_accepted(write_file):
    assert load_json(write_file("a.json", b"[" * 200 + b"]" * 200))[1] == []


def test_artifact_limit_exceeds_definition_limit(write_file):
    path = write_file("a.json", b" " * limits.MAX_DEFINITION_BYTES + b"7")
    assert read_json(path, "f", [], limit=limits.MAX_ARTIFACT_BYTES).value == 7


def test_fifo_is_rejected_without_opening(tmp_path):
    os.mkfifo(tmp_path / "a.json")
    assert "not a file that can be read" in load_json(tmp_path / "a.json")[1][0]


def test_yaml_scalars_stay_strings():
    data, line_numbers, problems = load_yaml("a: no\nb: [1:30, 007, 'null']\nc:\n  - true\nd:\n")
    assert data == {"a": "no", "b": ["1:30", "007", "null"], "c": ["true"], "d": None}
    assert (line_numbers(("c", 0)), problems) == (13, [])


@pytest.mark.parametrize(
    ("text", "line", "expected_text"),
    [
        ("a: 1\na: 2\n", 11, "more than once"),
        ("a: &a [x, x]\nb: [*a, *a]\n", 10, "aliases"),
        ("a: 1\nverify: ! grep TODO x\n", 11, "Quote text that starts with"),
        ("a: 1\nb: c: d\n", 11, "not valid YAML"),
        ("a: 1\n\tb: 2\n", 11, "indent with spaces"),
        ("a: é\nb: \x07\n", 11, "control character"),
        ("a:\u00a01\nb: 2\n", 10, "no-break space"),
        ("a: 1\nb:\u00a02\nc: 3\n", 11, "no-break space"),
        ("just words\n", 10, "`key: value`"),
        ("a: 1\n---\nb: 2\n", 12, "`key: value`"),
        ("[a]: 1\n", 10, "A key must be a string"),
        ("a: " + "[" * 300 + "]" * 300 + "\n", 10, "limit of 200"),
        ("a: 1\nb: " + "[" * 30_000 + "]" * 30_000 + "\n", 11, "limit of 200"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_yaml_is_reported_at_its_line(text, line, expected_text):
    (problem,) = load_yaml(text)[2]
    assert problem.startswith(f"f:{line}: ")
    assert expected_text in problem


def test_stat_error_is_reported_with_its_cause(tmp_path):
    assert load_json(tmp_path / ("a" * 300))[1] == ["f:1: The file cannot be read: File name too long."]
