"""The built-in definitions load, are consistent with one another and are documented."""

from importlib import import_module
from pathlib import Path

import pytest

from bus.system.project import Project
from questlines.definitions.heroes import list_heroes, load_hero
from questlines.definitions.parties import list_parties
from questlines.definitions.party_resolution import compile_quest, validate_template
from questlines.definitions.templates import list_templates, load_template

AGENT_QUESTLINES = ["code-review", "fix-bug", "refactor", "release-audit", "ship-feature"]
QUESTLINES = [*AGENT_QUESTLINES, "repo-survey"]
PERSONAS = [
    *("ads-manager", "analytics", "architect", "ceo", "content", "developer", "devops"),
    *("quest-master", "research", "reviewer", "sales-assistant", "seo", "tester"),
]
SCRIPTS = [f"survey-{job}" for job in ("debts", "history", "report", "risks", "sizes", "tests", "todos")]
PARTIES = ["default", "feature", "growth", "release", "review"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    return Project(tmp_path, tmp_path / "state")


def test_catalog_is_complete_and_valid(project):
    assert {template.slug: template.problems for template in list_templates(project)} == {
        name: [] for name in QUESTLINES
    }
    assert {hero.name: hero.problems for hero in list_heroes(project)} == {name: [] for name in PERSONAS + SCRIPTS}
    assert {party.name: party.problems for party in list_parties(project)} == {name: [] for name in PARTIES}


@pytest.mark.parametrize("name", QUESTLINES)
def test_questline_validates_with_its_party(project, name):
    assert validate_template(project, name) == []


@pytest.mark.parametrize("name", AGENT_QUESTLINES)
def test_each_level_writes_artifact_that_is_gated_and_read(project, name):
    levels = load_template(project, name).questline.levels
    artifacts_read = {(read.stage, read.path) for level in levels for read in level.reads}
    for level in levels:
        (file,) = level.writes
        assert file in level.brief
        assert level.accept.non_empty == (file,)
        assert (level.id, file) in artifacts_read or level is levels[-1]
        assert level.verify is None


@pytest.mark.parametrize("name", AGENT_QUESTLINES)
def test_shared_level_has_instructions_per_hero(project, name):
    for level in load_template(project, name).questline.levels:
        assert len(level.roster) == 1 or all(f"**{hero}**:" in level.brief for hero in level.roster)


def test_survey_needs_no_agent(project):
    _, _, seats = compile_quest(project, template="repo-survey", search_path="")
    assert sorted(seat.name for seat in seats) == SCRIPTS
    for seat in seats:
        module, function = seat.hero.agent.command
        assert callable(getattr(import_module(module), function))


def test_personas_set_no_agent_or_model(project):
    assert {hero.name for hero in list_heroes(project) if hero.agent == "default"} == set(PERSONAS)
    assert {load_hero(project, name, search_path="").agent.model for name in PERSONAS} == {None}


def test_only_quest_master_authors_levels(project):
    assert [name for name in PERSONAS if load_hero(project, name, search_path="").is_quest_master] == ["quest-master"]


def test_docs_name_every_builtin():
    page = (Path(__file__).parents[2] / "docs/built-ins.md").read_text(encoding="utf-8")
    assert [name for name in QUESTLINES + PERSONAS + SCRIPTS + PARTIES if f"`{name}`" not in page] == []
