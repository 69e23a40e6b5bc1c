"""Byte-level mutation fuzzing of valid definition files. `scripts/fuzz` runs this.

Each mutated file must be rejected with a printable message, or compile to a value that can be encoded. A questline
that compiles must also be unchanged after it is saved and loaded again.
"""

import json
import os
import random
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import msgspec

from bus.system.project import Project
from questlines.definitions.party_resolution import compile_quest
from questlines.definitions.templates import load_template
from questlines.documents.problems import DefinitionError
from questlines.markdown.writer import format_markdown
from questlines.sequences.catalog import compile_sequence

MARKDOWN_QUESTLINE = """\
---
heroes: [h, "s:2"]
fixed: true
---
# Ship

For everyone.

## Plan
```level
id: plan
roster: [h]
timeout: 1h30m
writes: [a.json]
accept: {non_empty: [a.json], command: {run: "true", timeout: 90s}}
```
A summary.
### Detail
```sh
## not a level
```

## Build
```level
reads: [a.json]
when: a.json#/go/0 == "yes"
verify: |
  make
```
> Build it.
"""
FIRST_STAGE = {"id": "a", "hero": "h", "brief": "b", "writes": ["a"], "accept": {"schema": {"a": "a.schema.json"}}}
SECOND_STAGE = {"id": "b", "hero": "s", "brief": "b", "reads": ["a"], "when": "a#/x == 1.5e3", "timeout": "10m"}
READ_PERMISSIONS = {"permissions": {"capabilities": ["read"]}}
TRIGGER = {"type": "schedule", "recurrence": "weekly", "time": "09:30", "weekday": "mon", "timezone": "UTC"}
JSON_DOCUMENTS = {
    "questlines/j.json": {"party": "p", "levels": [{"title": "Café", "brief": "b\n\u2028", "retries": 2}]},
    "sequences/s/sequence.json": {
        "trigger": TRIGGER,
        "stages": [FIRST_STAGE | READ_PERMISSIONS, SECOND_STAGE | READ_PERMISSIONS],
    },
    "sequences/s/a.schema.json": {"$defs": {"a": {"pattern": "^a+$"}}, "items": {"$ref": "#/$defs/a"}},
    "heroes/h.json": {"role_name": "r", "stats": {"wisdom": 9}, "agent": "mine"},
    "heroes/s.json": {"command": "true"},
    "parties/p.json": {"heroes": ["h:2", "s"]},
    "config.json": {"approval_timeout": "15m", "agents": {"mine": {"driver": "acp", "command": "sh -c 'x'"}}},
}
SEED_CORPUS = {"questlines/m.md": MARKDOWN_QUESTLINE.encode()} | {
    name: json.dumps(document, indent=1).encode() for name, document in JSON_DOCUMENTS.items()
}
MUTATION_TOKENS = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"#&'*,-./0:<>[\\]`{|}~\x1b\xff"),
    *(text.encode() for text in ("\ufeff", "\u2028", "\x85", "é", "\\ud800", "\\u0000", "1e999", "9" * 5000)),
    *(b"\n## ", b"\n# ", b"\n```", b"\n```level\n", b"\n---\n", b"\n===\n", b"    ", b"<!--", b"../"),
    *(b"null", b"!!python/object ", b"&a [*a]", b"<<: ", b"? ", b"[" * 300),
]


def mutate_bytes(content, rng):
    for _ in range(rng.choice((1, 1, 1, 2, 4))):
        start, copy_start = rng.randint(0, len(content)), rng.randint(0, len(content))
        end = start + rng.choice((0, 0, 1, 3, 20))
        replacement = rng.choice(
            (b"", rng.choice(MUTATION_TOKENS), rng.choice(MUTATION_TOKENS), content[copy_start : copy_start + 30])
        )
        content = content[:start] + replacement + content[end:]
    return content


def compile_definition(project, name):
    if name.startswith("sequences"):
        msgspec.json.encode(compile_sequence(project, "s", granted_capabilities=None, search_path=os.defpath))
        return
    slug = "m" if name.endswith(".md") else "j"
    msgspec.json.encode(compile_quest(project, template=slug, search_path=os.defpath))
    questline = load_template(project, slug).questline
    (project.definitions_directory / "questlines/saved.md").write_bytes(format_markdown(questline).encode())
    assert load_template(project, "saved").questline == questline


def classify_outcome(project, name):
    try:
        compile_definition(project, name)
    except DefinitionError as error:
        problems = error.problems
    else:
        return "accepted"
    assert all(str(problem).isprintable() for problem in problems), problems
    return "rejected"


def fuzz_definitions(root, seeds):
    """Count the accepted, rejected and mishandled files. Each mishandled file is printed with its seed."""
    project, counts = Project(root, root / "state"), Counter(accepted=0, rejected=0, mishandled=0)
    for name, content in SEED_CORPUS.items():
        path = project.definitions_directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    for name in SEED_CORPUS:
        compile_definition(project, name)
    for seed in seeds:
        rng = random.Random(seed)
        [name] = rng.choices(list(SEED_CORPUS), weights=map(len, SEED_CORPUS.values()))
        path, mutated_content = project.definitions_directory / name, mutate_bytes(SEED_CORPUS[name], rng)
        path.write_bytes(mutated_content)
        try:
            counts[classify_outcome(project, name)] += 1
        except Exception:
            counts["mishandled"] += 1
            print(f"Seed {seed}, {name}: {mutated_content[:2000]!r}\n{traceback.format_exc(limit=-3)}")
        path.write_bytes(SEED_CORPUS[name])
    return counts


def main():
    with tempfile.TemporaryDirectory() as directory:
        os.environ["XDG_CONFIG_HOME"] = directory
        counts = fuzz_definitions(Path(directory), range(int(sys.argv[1])))
    print(", ".join(f"{count:,} {outcome}" for outcome, count in counts.items()))
    sys.exit(counts["mishandled"] > 0)


if __name__ == "__main__":
    main()
