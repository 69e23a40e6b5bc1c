"""Validates the JSON file named in argv against the schema on stdin. On a mismatch, prints why and exits with 1."""

import json
import sys
from itertools import islice
from pathlib import Path

from jsonschema import Draft202012Validator
from referencing import Registry

from bus import limits
from bus.text import to_single_line
from questlines.documents.json_reader import read_json
from questlines.documents.problems import Problem

_MAX_ERRORS = 5


def list_schema_errors(path: Path, schema: object) -> list[str]:
    problems: list[Problem] = []
    root_node = read_json(path, path.name, problems, limit=limits.MAX_ARTIFACT_BYTES)
    if root_node is None or problems:
        return [f"line {problem.line}: {problem.message}" for problem in problems[:_MAX_ERRORS]]
    validator = Draft202012Validator(schema, registry=Registry())  # type: ignore[arg-type]  # follows no outside $ref
    errors = islice(validator.iter_errors(root_node.value), _MAX_ERRORS)
    return [f"{error.json_path}: {to_single_line(error.message)}" for error in errors]


if __name__ == "__main__":
    sys.exit("\n".join(list_schema_errors(Path(sys.argv[1]), json.load(sys.stdin.buffer))) or 0)
