import pytest

from bus import limits
from bus.specs import ArtifactRef, Condition, GateCommand, GateSpec, Level, Questline
from questlines.definitions.templates import list_templates, load_template

MARKDOWN = """\
---
party: review          # optional
fixed: true
---
# Ship a feature

Text before the first level goes to every hero.

## Plan
The first line is the summary.
### Steps
```sh
## not a level
```

## Build
```level
roster: [developer]
timeout: 45m
retries: 2
accept: {non_empty: [notes.md]}
verify: pytest -q
```
Build what was planned.
"""
PLAN_BRIEF = "The first line is the summary.\n### Steps\n```sh\n## not a level\n```"
EXPECTED_QUESTLINE = Questline(
    name="Ship a feature",
    description="Text before the first level goes to every hero.",
    party="review",
    fixed=True,
    levels=(
        Level("level-1", "Plan", PLAN_BRIEF),
        Level(
            "level-2",
            "Build",
            "Build what was planned.",
            roster=("developer",),
            timeout=2700,
            retries=2,
            accept=GateSpec(non_empty=("notes.md",)),
            verify="pytest -q",
        ),
    ),
)


@pytest.fixture
def load_levels(project, write_file):
    def load_levels(content):
        path = write_file("questlines/q.md" if isinstance(content, str) else "questlines/q.json", content)
        return load_template(project, str(path)).questline.levels

    return load_levels


@pytest.mark.parametrize(
    "text",
    [
        MARKDOWN,
        "\ufeff" + MARKDOWN.replace("\n", "\r\n"),
        "\n\n" + MARKDOWN + "\n\n",
        MARKDOWN.replace("```level", "\n~~~ Level").replace("-q\n```", "-q\n~~~"),
    ],
    ids=["clean", "windows", "blank lines", "tildes"],
)
def test_markdown_compiles(project, write_file, text):
    write_file("questlines/ship.md", text.encode())
    assert load_template(project, "ship").questline == EXPECTED_QUESTLINE


def test_json_has_same_keys_as_markdown(project, write_file):
    build = {"title": "Build", "brief": "Build what was planned.", "roster": ["developer"], "timeout": "45m"}
    build |= {"retries": 2, "accept": {"non_empty": ["notes.md"]}, "verify": "pytest -q", "when": None}
    data = {
        "name": EXPECTED_QUESTLINE.name,
        "description": EXPECTED_QUESTLINE.description,
        "party": "review",
        "fixed": True,
    }
    write_file("questlines/ship.json", data | {"levels": [{"title": "Plan", "brief": PLAN_BRIEF}, build]})
    assert load_template(project, "ship").questline == EXPECTED_QUESTLINE


def test_markdown_shadows_json_and_json_shadows_builtin(project, write_file):
    def get_listed_source():
        (entry,) = (entry for entry in list_templates(project) if entry.slug.lower() == "repo-survey")
        assert load_template(project, "repo-survey").questline.name == entry.name
        return entry.source

    assert get_listed_source() == "built-in"
    write_file("questlines/repo-survey.json", {"name": "J", "levels": [{"title": "a"}]})
    assert get_listed_source() == "json"
    write_file("questlines/Repo-Survey.MD", "# M\n## a")
    assert get_listed_source() == "markdown"


@pytest.mark.parametrize("name", ["cafe-run", "Café Run", " CAFE_RUN ", "cafe\u0301 run", "cafe-run.md"])
def test_lookup_normalizes_name(project, write_file, name):
    write_file("questlines/cafe-run.md", "## a")
    assert load_template(project, name).slug == "cafe-run"


def test_ambiguous_name_requires_exact_spelling(project, write_file, get_problems):
    write_file("questlines/a-b.md", "## one")
    write_file("questlines/a_b.md", "## two")
    assert load_template(project, "a_b").questline.levels[0].title == "two"
    assert "could mean a-b.md or a_b.md" in get_problems(load_template, project, "A B")[0]


def test_unknown_name_gets_suggestion(project, get_problems):
    assert get_problems(load_template, project, "repo-survy") == [
        "template: There is no questline named 'repo-survy'. Did you mean 'repo-survey'?"
    ]
    assert "There is no file 'gone.md'" in get_problems(load_template, project, "gone.md")[0]


def test_invalid_template_does_not_affect_others(project, write_file):
    write_file("questlines/bad.json", "{")
    write_file("questlines/good.md", "# Good\nOne\nparagraph.\n\nMore.\n## a\n## b")
    write_file("questlines/out.schema.json", {})
    entries = {entry.slug: entry for entry in list_templates(project) if entry.source != "built-in"}
    assert list(entries) == ["bad", "good"]
    assert entries["bad"].problems[0].file == ".crystl/questlines/bad.json"
    assert (entries["good"].levels, entries["good"].summary, entries["good"].problems) == (2, "One paragraph.", [])


def test_every_problem_is_reported_with_its_line(project, write_file, get_problems):
    write_file(
        "questlines/q.md",
        """\
        ---
        fixed: maybe
        ---
        ## One
        ```level
        id: one
        timout: 5m
        retries: -1
        writes: [notes.md]
        accept:
          fiels: [a]
          non_empty: [../a]
        ```
        ## Two
        ```level
        id: ONE
        timeout: 45
        reads: [note.md]
        permissions: {capabilities: [netwrk]}
        ```
        ##
        """,
    )
    expected = [
        (2, "fixed: This must be true or false"),
        (7, "level 1, timout: There is no such key. Did you mean 'timeout'?"),
        (8, "retries: This must be at least 0."),
        (11, "accept.fiels: There is no such key. Did you mean 'files'?"),
        (12, "'../a' leaves its directory"),
        (16, "An earlier level has the id 'ONE'"),
        (17, "'45' is not a duration"),
        (18, "No earlier level writes 'note.md'. Did you mean 'notes.md'?"),
        (19, "Did you mean 'network'?"),
        (21, "level 3, title: This is empty"),
    ]
    for problem, (line, expected_text) in zip(get_problems(load_template, project, "q"), expected, strict=True):
        assert problem.startswith(f".crystl/questlines/q.md:{line}: ")
        assert expected_text in problem


@pytest.mark.parametrize(
    ("text", "line", "expected_text"),
    [
        ("# Only a name\n", 1, "start each with a `## Title`"),
        ("---\nfixed: true\n## a\n", 1, "front matter is not closed"),
        ("## a\n```sh\nls\n## b\n", 2, "code block is not closed"),
        ("## a\n```sh\nls\n## b\n```level\nid: b\n```\n", 2, "code block is not closed"),
        ("## a\n```level\nid: a\n", 2, "code block is not closed"),
        ("## a\ntext\n##b\n", 3, "ordinary space"),
        ("## a\n\n##\u00a0b\n", 3, "ordinary space"),
        ("## a\n<!-- old\n## b\n", 2, "comment is not closed"),
        ("## a\n" + "- " * 60 + "x\n\n## b\n", 2, "nested too deeply"),
        ("```level\nid: a\n```\n## a\n", 1, "in no level"),
        ("## a\n```level\n```\n```level\n```\n", 4, "already has a `level` block"),
        ("## a\n```level\nbrief: x\n```\ny\n", 3, "both as a key and as text"),
        ("---\nparty: p\nheroes: [a]\n---\n## a\n", 2, "Keep one"),
        ("---\nlevels: []\n---\n## a\n", 2, "Remove this key"),
        ("## a\n```level\nid: .hidden\n```\n", 3, "cannot name a directory"),
        ("## a\n```level\nwrites: ['*.md']\n```\n## b\n```level\nreads: a.md\n```", 3, "is a pattern"),
        ("## a\n" + "x" * (limits.MAX_TEXT_BYTES + 1), 1, "limit of 1 MB"),
        ("## a\n" * (limits.MAX_LEVELS + 1), limits.MAX_LEVELS + 1, "limit of 10,000"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_invalid_markdown_is_reported_at_its_line(load_levels, get_problems, text, line, expected_text):
    (problem,) = get_problems(load_levels, text)
    assert f"q.md:{line}: " in problem
    assert expected_text in problem


@pytest.mark.parametrize(
    ("data", "expected_text"),
    [
        ([], "must be an object"),
        ({}, "levels: This key is missing"),
        ({"levels": ["a"]}, "level 1: This must be an object"),
        ({"levels": [{"brief": "b"}]}, "level 1, title: This key is missing"),
        ({"levels": [{"title": "a", "retries": "1"}]}, "must be an integer"),
        ({"levels": [{"title": "a", "retries": 1.5}]}, "must be an integer"),
        ({"levels": [{"title": "a", "retries": True}]}, "must be an integer"),
        ({"levels": [{"title": "a", "verify": "a\0b"}]}, "NUL"),
        ({"levels": [{"title": "a", "\x1b[2J\n": 1}]}, "\\x1b[2J\\n: There is no such key"),
        ({"levels": [{"title": "a"}] * (limits.MAX_LEVELS + 1)}, "limit of 10,000"),
    ],
)
def test_invalid_json_questline_is_rejected(load_levels, get_problems, data, expected_text):
    (problem,) = get_problems(load_levels, data)
    assert expected_text in problem


def test_maximum_level_count_loads(load_levels):
    assert load_levels("## a\nb\n" * limits.MAX_LEVELS)[-1] == Level("level-10000", "a", "b")


def test_only_top_level_atx_heading_starts_level(load_levels):
    brief = "Text\n---\n> ## quoted\n\n- item\n  ## in a list\n\n<!--\n## old\n-->\n<rules>\nBe brief.\n</rules>"
    assert [(level.title, level.brief) for level in load_levels(f"## a\n{brief}\n## b ##\n")] == [
        ("a", brief),
        ("b", ""),
    ]


def test_unquoted_yaml_takes_type_of_its_field(load_levels):
    (level,) = load_levels("## a\n```level\nid: 1\nroster: no, 007\nverify: true\nretries: 0\neffects: Pure\n```")
    assert level == Level("1", "a", "", roster=("no", "007"), verify="true", retries=0, effects="pure")


def test_unqualified_read_binds_to_latest_writer(load_levels):
    writers = [{"title": "t", "id": name, "writes": ["./f.json"]} for name in ("First", "second")]
    when = {"title": "t", "when": "f.json#/n == 1"}
    unqualified, qualified = load_levels(
        {"levels": [*writers, when | {"reads": ["f.json"]}, when | {"reads": [{"stage": "first", "path": "f.json"}]}]}
    )[2:]
    assert unqualified.reads == (ArtifactRef("f.json", "second"),)
    assert unqualified.when == Condition(ArtifactRef("f.json", "second"), "/n", 1)
    assert qualified.reads == (qualified.when.artifact,) == (ArtifactRef("f.json", "First"),)


def test_only_declared_capabilities_enable_sandbox(load_levels):
    permissions = {"permissions": {"capabilities": ["network"]}}
    unsandboxed, sandboxed = load_levels(
        {
            "levels": [
                {"title": "a", "accept": {"command": "make"}},
                {"title": "b", "accept": {"command": {"run": "make", "timeout": "5s"} | permissions}} | permissions,
            ]
        }
    )
    assert (unsandboxed.capabilities, unsandboxed.accept.command) == (None, GateCommand("make"))
    assert (sandboxed.capabilities, sandboxed.accept.command) == (
        ("read", "network"),
        GateCommand("make", 5, ("read", "network")),
    )


def test_name_heading_accepts_no_break_space(project, write_file):
    write_file("questlines/q.md", "#\u00a0Name\nFor all.\n\n#\u00a0More\n## a\nb\n")
    questline = load_template(project, "q").questline
    assert (questline.name, questline.description) == ("Name", "For all.\n\n#\u00a0More")
