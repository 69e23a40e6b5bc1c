"""Any mutation of a valid file either compiles to a serializable value or raises DefinitionError."""

import json
import random

import msgspec
import pytest

from questlines.definitions.party_resolution import compile_quest
from questlines.documents.problems import DefinitionError
from questlines.sequences.catalog import compile_sequence

PERMISSIONS = {"capabilities": ["read"]}
GATE = {
    "files": ["a"],
    "schema": {"a": "a.schema.json"},
    "command": {"run": "x", "timeout": "1m", "permissions": PERMISSIONS},
}
FIRST_STAGE = {"id": "a", "brief": "b", "writes": ["a"], "accept": GATE, "retries": 1, "permissions": PERMISSIONS}
SECOND_STAGE = {
    "id": "b",
    "brief": "b",
    "reads": [{"stage": "a", "path": "a"}],
    "when": "a#/x == 1",
    "permissions": PERMISSIONS,
}
SCHEMA = {"$id": "urn:a", "$defs": {"a": {"$id": "urn:b", "type": "object"}}, "items": {"$ref": "#/$defs/a"}}
STAGES = [FIRST_STAGE | {"hero": "h", "size": "small"}, SECOND_STAGE | {"agent": "mine"}]
TRIGGERS = [
    {"trigger": {"type": "schedule", "recurrence": "yearly", "time": "09:00", "day": 30, "month": "feb"}},
    {"trigger": {"type": "file", "paths": ["a"], "events": ["create"], "debounce": "2s"}},
    {"trigger": {"type": "poll", "url": "http://127.0.0.1/"}, "inputs": {"i": "a.schema.json"}},
]
FILES = {
    "config.json": {
        "default_agent": "mine",
        "agents": {"mine": {"driver": "acp", "command": ["claude"]}, "codex": {"command": ["x"]}},
    },
    "heroes/h.json": {"role_name": "r", "stats": {"wisdom": 9}, "charter": ["c"], "agent": "claude"},
    "heroes/p.json": {"python": "a.b:c"},
    "heroes/s.json": {"command": ["claude"]},
    "parties/p.json": {"heroes": ["h:2", "p", "s"]},
    "questlines/q.json": {
        "party": "p",
        "levels": [FIRST_STAGE | {"title": "t", "roster": ["h"]}, SECOND_STAGE | {"title": "t"}],
    },
    "questlines/a.schema.json": SCHEMA,
    "sequences/s/a.schema.json": SCHEMA,
}
EDGE_VALUES = [
    *(None, True, -1, 1e30, 10**30, "", " ", "a\0/b", "\ud800", "\x1b[2J\n", "../x", "x" * 5000),
    *("./" + "x" * 300, "'", "http://[", "#/x/0", [], [[]], [None], {}, {"": {}}),
]


def mutate_value(value, rng):
    if not value or not isinstance(value, dict | list) or rng.random() < 0.1:
        return rng.choice(EDGE_VALUES)
    value = value.copy()
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if isinstance(value, dict) and rng.random() < 0.1:
        value[str(rng.choice(EDGE_VALUES))] = value.pop(key)
    else:
        value[key] = mutate_value(value[key], rng)
    return value


@pytest.mark.parametrize("seed", range(len(TRIGGERS)))
def test_mutated_file_never_causes_crash(project, write_file, make_search_path, seed):
    rng, search_path = random.Random(seed), make_search_path("claude")
    sequence = {"id": "s", "budget": {"tokens": 1}, "stages": STAGES} | TRIGGERS[seed]
    files = FILES | {"sequences/s/sequence.json": sequence}

    def compile_files():
        try:
            msgspec.msgpack.encode(compile_quest(project, template="q", search_path=search_path))
            msgspec.msgpack.encode(
                compile_sequence(project, "s", granted_capabilities=frozenset(), search_path=search_path)
            )
        except DefinitionError as error:
            return error.problems
        return []

    for name, content in files.items():
        write_file(name, content)
    assert compile_files() == []
    for name in rng.choices(list(files), k=100):
        write_file(name, json.dumps(mutate_value(files[name], rng)))
        assert all(str(problem).isprintable() and len(problem.message) < 600 for problem in compile_files())
        write_file(name, files[name])
