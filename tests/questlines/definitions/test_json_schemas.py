import subprocess
import sys

import pytest

from bus.specs import ArtifactSchema
from questlines.definitions.json_schemas import JSON_SCHEMA_DIALECT
from questlines.definitions.templates import load_template


@pytest.fixture
def load_schemas(project, write_file):
    write_file("questlines/q.md", "## a\n```level\naccept: {schema: {out.json: out.schema.json}}\n```")
    return lambda: load_template(project, "q").questline.levels[0].accept.schemas


@pytest.mark.parametrize(
    "document",
    [
        False,
        {"$schema": JSON_SCHEMA_DIALECT, "type": "object"},
        {"$defs": {"n": {"$anchor": "n"}}, "anyOf": [{"$ref": "#/$defs/n"}, {"$ref": "#n"}], "items": {"$ref": "#"}},
        {"$id": "urn:a", "$defs": {"b": {"$id": "urn:b"}}, "$ref": "urn:b"},
        {"properties": {"$ref": {"const": {"$ref": "data, not a reference"}}}},
    ],
)
def test_valid_schema_is_embedded_unchanged(load_schemas, write_file, document):
    write_file("questlines/out.schema.json", document)
    assert load_schemas() == (ArtifactSchema("out.json", "out.schema.json", document),)


@pytest.mark.parametrize(
    ("document", "line", "expected_text"),
    [
        ({"$schema": "http://json-schema.org/draft-07/schema#"}, 2, "Only JSON Schema 2020-12"),
        ({"items": {"$schema": "http://json-schema.org/draft-07/schema#"}}, 3, "Only JSON Schema 2020-12"),
        ({"title": "t", "type": "objekt"}, 3, "not valid JSON Schema"),
        ({"type": "OBJECT"}, 2, "'object', 'string']"),
        ({"pattern": "("}, 2, "not valid JSON Schema"),
        ([], 1, "not valid JSON Schema"),
        ({"items": {"$ref": "other.schema.json"}}, 3, "nothing outside it is followed"),
        ({"$id": "urn:a", "items": {"$id": "http://["}}, 1, "is not a URI"),
        ({"$ref": "#/$defs/gone"}, 2, "is not in this file"),
        ('{"not":' * 199 + "{}" + "}" * 199, 1, "nested too deeply"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_schema_is_reported_at_its_line(load_schemas, write_file, get_problems, document, line, expected_text):
    write_file("questlines/other.schema.json", {})
    write_file("questlines/out.schema.json", document)
    (problem,) = get_problems(load_schemas)
    assert problem.startswith(f".crystl/questlines/out.schema.json:{line}: ")
    assert expected_text in problem


def test_schema_must_be_in_definition_directory(load_schemas, project, write_file, get_problems):
    write_file("questlines/out.shema.json", {})
    assert "Did you mean 'out.shema.json'?" in get_problems(load_schemas)[0]
    (project.definitions_directory / "questlines/out.schema.json").symlink_to(write_file("outside.json", {}))
    (problem,) = get_problems(load_schemas)
    assert "q.md:3: level 1, accept.schema.out.json: 'out.schema.json' is a link that leaves" in problem


def test_jsonschema_is_imported_lazily():
    probe = "import sys, questlines.definitions.party_resolution; sys.exit('jsonschema' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", probe], check=False).returncode == 0
