import random

import pytest
from msgspec.structs import replace

from bus.errors import UsageError
from bus.specs import ArtifactRef, Level, Questline
from questlines.definitions.templates import load_template, save_template

FRAGMENTS = [
    *("## ", "# ", " #", "###", "```", "````", "```level", "~~~", "~~~level", "---", "...", "==="),
    *("<!--", "-->", "- ", "1. ", "> ", "    ", "\t", " ", "\n", "\n", "\n", "\n\n", "\r", "\r\n"),
    *("\0", "\x1b", "\x7f", "\x85", "\u2028", "\u00a0", "\ufeff", "\uffff", "é", "🐉"),
    *("null", "~", "no", "brief: x", ": ", '"', "'", "\\", "&a", "*", "word"),
]
SIMPLE_QUESTLINE = Questline("Plan", (Level("level-1", "Plan", "Think.\nThen write."),))


def generate_text(rng, max_fragments):
    return "".join(rng.choices(FRAGMENTS, k=rng.randrange(max_fragments))).replace("\r\n", "\n").strip()


def generate_title(rng):
    return next(iter(generate_text(rng, 6).splitlines()), "").strip() or "t"


@pytest.mark.parametrize("seed", range(10))
def test_random_text_round_trips(project, seed):
    rng = random.Random(seed)
    for _ in range(15):
        levels = tuple(
            Level(f"level-{number}", generate_title(rng), generate_text(rng, 14))
            for number in rng.sample(range(1, 15), 10)
        )
        questline = Questline("q", levels, description=generate_text(rng, 10), fixed=rng.random() < 0.5)
        save_template(project, questline, "q", force=True)
        assert load_template(project, "q").questline == questline


def test_text_near_fast_path_round_trips(project):
    texts = [f"a{fragment}{suffix}b" for fragment in FRAGMENTS for suffix in ("", "\n", "\n\n")]
    texts += [f"a\n{fragment}b" for fragment in FRAGMENTS] + [f"a {fragment}".strip() for fragment in FRAGMENTS]
    texts = [text.replace("\r\n", "\n") for text in texts]
    levels = tuple(Level(f"n{number}", text.splitlines()[0].strip(), text) for number, text in enumerate(texts))
    save_template(project, Questline("q", levels), "q", force=False)
    assert load_template(project, "q").questline.levels == levels


def test_every_key_and_schema_is_saved(project, write_file):
    write_file("elsewhere/schemas/out.json", {"type": "object"})
    command = {"run": "make\ntest", "timeout": "90s", "permissions": {"capabilities": ["run-tests"]}}
    gate = {"files": ["a"], "non_empty": ["b"], "schema": {"out.json": "schemas/out.json"}, "command": command}
    first = {"title": "One", "id": "one", "roster": ["a", "no"], "timeout": "1h30m", "retries": 0, "effects": "pure"}
    first |= {"writes": ["out.json"], "accept": gate, "verify": "true", "permissions": {"capabilities": []}}
    second = {"title": "Two", "reads": ["out.json"], "when": "out.json#/a~1b == 'é \"x\"'", "accept": {"command": "ls"}}
    source = write_file("elsewhere/q.json", {"heroes": ["a:2", "no"], "levels": [first, second]})
    questline = load_template(project, str(source)).questline

    save_template(project, questline, "Issue #", force=False)
    assert load_template(project, "issue").questline == replace(questline, name="Issue #")

    existing_schema = write_file("questlines/schemas/out.json", "true")
    with pytest.raises(UsageError, match="is not the schema"):
        save_template(project, questline, "issue", force=True)
    assert existing_schema.read_text() == "true"


def test_plain_text_is_saved_as_plain_markdown(project):
    path = save_template(project, SIMPLE_QUESTLINE, "Café  Run!", force=False)
    assert path == project.definitions_directory / "questlines" / "cafe-run.md"
    assert path.read_text() == "# Café Run!\n\n## Plan\nThink.\nThen write.\n"


def test_replacing_template_requires_force(project, write_file):
    path = write_file("questlines/My Plan.md", "## Mine")
    with pytest.raises(UsageError, match="--force"):
        save_template(project, SIMPLE_QUESTLINE, "my plan", force=False)
    assert path.read_text() == "## Mine"
    assert save_template(project, SIMPLE_QUESTLINE, "my plan", force=True) == path
    assert list(path.parent.iterdir()) == [path]
    assert load_template(project, "my-plan").questline.levels == SIMPLE_QUESTLINE.levels


def test_name_cannot_escape_directory(project):
    assert (
        save_template(project, SIMPLE_QUESTLINE, "../../x", force=False)
        == project.definitions_directory / "questlines" / "x.md"
    )


@pytest.mark.parametrize(
    ("questline", "name", "expected_text"),
    [
        (SIMPLE_QUESTLINE, "???", "cannot name a file"),
        (Questline("q", ()), "q", "no levels"),
        (Questline("q", (Level("a", "a", "", reads=(ArtifactRef("f", "gone"),)),)), "q", "No earlier level"),
        (
            Questline("q", tuple(Level(f"a{number}", "a", "\N{DRAGON}" * 250_000) for number in range(17))),
            "q",
            "limit of 16 MB",
        ),
    ],
)
def test_unloadable_questline_is_not_saved(project, questline, name, expected_text):
    with pytest.raises(UsageError, match=expected_text):
        save_template(project, questline, name, force=False)
    assert not project.definitions_directory.exists()
