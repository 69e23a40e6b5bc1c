import json

import pytest
from jsonschema import Draft202012Validator

from bus.errors import UsageError
from questlines.sequences.catalog import compile_sequence, create_sequence, list_sequences, load_sequence
from questlines.sequences.file_format import build_sequence_schema

STAGES = {"stages": [{"id": "a", "brief": "Work."}]}


@pytest.mark.parametrize("trigger", ["manual", "schedule", "file", "poll"])
def test_new_draft_is_valid(project, make_search_path, trigger):
    path = create_sequence(project, "Daily Révue", trigger)
    assert path == project.definitions_directory / "sequences/daily-revue/sequence.json"
    sequence = compile_sequence(
        project, "Daily Révue", granted_capabilities=None, search_path=make_search_path("codex")
    ).sequence
    assert (sequence.id, sequence.name, sequence.trigger.type) == ("daily-revue", "Daily Révue", trigger)
    Draft202012Validator(build_sequence_schema()).validate(json.loads(path.read_text()))


def test_new_draft_never_overwrites(project, write_file):
    path = write_file("sequences/Old One/sequence.json", {"id": "taken"} | STAGES)
    for name, trigger, expected_text in [
        ("old one", "file", "already"),
        ("Taken", "file", "already"),
        ("x", "pol", "mean 'poll'"),
    ]:
        with pytest.raises(UsageError, match=expected_text):
            create_sequence(project, name, trigger)
    assert list(path.parent.parent.iterdir()) == [path.parent]


def test_schema_is_as_strict_as_reader():
    Draft202012Validator.check_schema(build_sequence_schema())
    is_valid = Draft202012Validator(build_sequence_schema()).is_valid
    stage = {"id": "a", "brief": "b", "timeout": "1m", "reads": ["x"], "accept": {"command": "x", "schema": {"a": "b"}}}
    assert is_valid({"stages": [stage], "trigger": {"type": "webhook"}})
    for invalid_keys in (
        {"id": "../a"},
        {"brief": None},
        {"timeout": 60},
        {"host": "h"},
        {"permissions": {"capabilities": ["x"]}},
    ):
        assert not is_valid({"stages": [stage | invalid_keys]})
    for data in ({}, {"stages": []}, {"stages": [{"id": "a"}]}, STAGES | {"trigger": {"type": "file"}}):
        assert not is_valid(data)


@pytest.mark.parametrize("name", ["nightly", "My Directory", "my-directory", "Café Check", "cafe check", "NIGHTLY"])
def test_sequence_is_found_by_id_directory_or_name(project, write_file, name):
    write_file("sequences/My Directory/sequence.json", {"id": "nightly", "name": "Café Check"} | STAGES)
    assert load_sequence(project, name).id == "nightly"


def test_id_precedes_directory_and_shared_name_is_ambiguous(project, write_file, get_problems):
    write_file("sequences/one/sequence.json", {"id": "two", "name": "Same"} | STAGES)
    write_file("sequences/two/sequence.json", {"id": "three", "name": "Same"} | STAGES)
    assert load_sequence(project, "two").id == "two"
    assert "could mean two or three" in get_problems(load_sequence, project, "Same")[0]
    assert "Did you mean 'three'?" in get_problems(load_sequence, project, "thre")[0]


def test_copy_cannot_take_id_of_original(project, write_file, get_problems):
    original = write_file("sequences/hello/sequence.json", {"id": "hello"} | STAGES)
    write_file("sequences/a copy/sequence.json", {"id": "hello"} | STAGES)
    assert load_sequence(project, "hello").path == str(original)
    assert "hello/sequence.json has the id 'hello' too" in get_problems(load_sequence, project, "a copy")[0]
    original.parent.rename(original.parent.with_name("moved"))
    assert "has the id 'hello' too" in get_problems(load_sequence, project, "hello")[0]


def test_invalid_sequence_does_not_affect_others(project, write_file):
    write_file("sequences/a/sequence.json", "{")
    write_file("sequences/b/notes.md", "")
    write_file("sequences/c/sequence.json", {"trigger": {"type": "email"}, "stages": [{}, 1]})
    write_file("sequences/d/sequence.json", {"name": "Valid"} | STAGES)
    assert [
        (entry.id, entry.name, entry.trigger_type, entry.stage_count, len(entry.problems))
        for entry in list_sequences(project)
    ] == [("a", "a", "", 0, 1), ("b", "b", "", 0, 1), ("c", "c", "email", 2, 4), ("d", "Valid", "manual", 1, 0)]


def test_every_problem_is_reported_with_its_line(project, write_file, get_problems):
    write_file(
        "sequences/s/sequence.json",
        """\
        {"name": "s",
         "name": "t",
         "trigger": {"type": "file",
                     "paths": ["*.md"]},
         "stages": [
          {"id": "a", "brief": "b",
           "size": "huge",
           "reads": ["nothing.md"]}]}
        """,
    )
    assert [problem.split(":")[1] for problem in get_problems(load_sequence, project, "s")] == ["2", "4", "6", "7", "8"]


def test_schema_publishes_stable_names():
    schema = build_sequence_schema()
    expected = {"BudgetKeys", "Command", "Gate", "Permissions", "Source"}
    expected |= {"ManualKeys", "PollKeys", "ReservedKeys", "ScheduleKeys", "WatchKeys"}
    assert {key: model["title"] for key, model in schema["$defs"].items()} == {name: name for name in expected}
    assert (schema["title"], schema["properties"]["stages"]["items"]["title"]) == ("sequence.json", "StageKeys")
