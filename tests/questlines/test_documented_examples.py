"""The examples in docs/ load unmodified."""

from pathlib import Path

from markdown_it import MarkdownIt

from questlines.definitions.heroes import load_hero
from questlines.definitions.party_resolution import compile_quest
from questlines.definitions.templates import load_template
from questlines.sequences.catalog import load_sequence


def read_examples(page):
    tokens = MarkdownIt().parse((Path(__file__).parents[2] / "docs" / page).read_text(encoding="utf-8"))
    return [token.content for token in tokens if token.type == "fence" and token.info in ("markdown", "json")]


def test_questline_examples_load(project, write_file):
    for name, text in zip(("q.md", "q.json"), read_examples("questlines.md"), strict=True):
        questline = load_template(project, str(write_file(name, text))).questline
        assert questline.heroes == ("developer", "tester:2")
        assert [read.path for read in questline.levels[1].reads] == ["plan.md"]


def test_hero_party_and_settings_examples_load(project, write_file, make_search_path):
    for name, text in zip(("heroes/developer", "parties/p", "config"), read_examples("heroes.md"), strict=True):
        write_file(f"{name}.json", text)
    write_file("heroes/tester.json", {})
    write_file("questlines/q.md", "## Work")
    seats = compile_quest(project, template="q", party="p", search_path=make_search_path("claude", "codex"))[2]
    assert [seat.hero.agent.name for seat in seats] == ["claude", "codex", "codex", "codex"]


def test_builtin_agent_examples_load(project, write_file):
    for name, text in zip(("config", "policy"), read_examples("builtin-agent.md"), strict=True):
        write_file(f"{name}.json", text)
    agent = load_hero(project, "developer", search_path="").agent
    assert (agent.model, agent.service.key_variables) == ("my-model", ())
    assert [grant.tool for grant in agent.tool_config.grants if grant.requires_approval] == ["git_ops"]


def test_sequence_example_loads(project, write_file):
    (text,) = read_examples("sequence-files.md")
    write_file("sequences/s/sequence.json", text)
    assert load_sequence(project, "stale-docs").requested_capabilities == {"read", "write-workspace"}
