import pytest

from bus.specs import Agent
from questlines.definitions.heroes import list_heroes, load_hero


@pytest.fixture
def build_hero(project, write_file):
    def build_hero(data, name="h"):
        write_file(f"heroes/{name}.json", data)
        return load_hero(project, name, search_path="")

    return build_hero


def test_foreign_hero_file_compiles_to_persona(build_hero):
    hero = build_hero(
        {
            "name": "Ignored",
            "colour": "red",
            "hero": "wizard",
            "role_name": "Backend",
            "instructions": "Own the API.",
            "personality": "Dry.",
            "charter": ["Keep it fast.", "Keep it small."],
            "guardrail": None,
            "stats": {"strength": 9, "intelligence": 5, "wisdom": None, "dexterity": 2, "charisma": 18},
            "agent": "claude",
            "model": "sonnet",
        }
    )
    assert hero.agent == Agent("claude", "claude", ("claude",), "sonnet")
    assert hero.persona.split("\n") == [
        "Role: Backend",
        "Own the API.",
        "Personality: Dry.",
        *("Charter:", "- Keep it fast.", "- Keep it small."),
        "Habits: Stay with a hard problem until it is solved. Do one thing at a time, and check it before the next.",
    ]


@pytest.mark.parametrize(
    ("data", "agent"),
    [
        ({}, Agent("claude", "claude", ("claude",))),
        ({"size": "Large", "model": ""}, Agent("claude", "claude", ("claude",), "opus")),
        ({"size": "large", "model": "m", "agent": "codex"}, Agent("codex", "codex", ("codex",), "m")),
        ({"command": "a | b"}, Agent("script", "script", ("sh", "-c", "a | b"))),
        ({"command": ["sh", "work.sh", ""]}, Agent("script", "script", ("sh", "work.sh", ""))),
        ({"python": "pack.age:play"}, Agent("python", "python", ("pack.age", "play"))),
    ],
)
def test_hero_keys_select_agent(build_hero, data, agent):
    assert build_hero(data).agent == agent


def test_program_paths_resolve_against_project_root(build_hero, project):
    assert build_hero({"python": "my bots/a.py:play"}).agent.command == (str(project.root / "my bots/a.py"), "play")
    assert build_hero({"command": ["./w.sh", "./x"]}).agent.command == (str(project.root / "w.sh"), "./x")


def test_quest_master_is_detected_by_name_or_role(build_hero):
    assert build_hero({}, "QuestMaster").is_quest_master
    assert build_hero({"role_name": "Quest Master"}).is_quest_master
    assert not build_hero({"role_name": "Master of quests"}).is_quest_master


@pytest.mark.parametrize(
    ("data", "expected_text"),
    [
        ({"comand": "ls"}, "h.json:2: comand: There is no such key. Did you mean 'command'?"),
        ({"stats": {"Wisdom": 3}}, "h.json:3: stats.Wisdom: There is no such key. Did you mean 'wisdom'?"),
        ({"stats": {"wisdom": 11}}, "at most 10"),
        ({"agent": "cluade"}, "h.json:2: agent: There is no agent named 'cluade'. Did you mean 'claude'?"),
        ({"size": "medium"}, "Use 'small', 'standard' or 'large'"),
        ({"command": []}, "names no program"),
        ({"command": " "}, "is empty"),
        ({"command": "ls", "python": "a:b"}, "Keep one"),
        ({"python": "a.py"}, "file.py:function"),
        ([], "must be an object"),
    ],
)
def test_invalid_hero_is_rejected(build_hero, get_problems, data, expected_text):
    (problem,) = get_problems(build_hero, data)
    assert expected_text in problem


def test_project_shadows_user_and_user_shadows_builtin(project, write_file):
    def list_matches():
        return [(entry.source, entry.role) for entry in list_heroes(project) if entry.name == "survey-report"]

    assert [source for source, _ in list_matches()] == ["built-in"]
    write_file("heroes/survey-report.json", {"role_name": "Mine"}, user=True)
    assert list_matches() == [("user", "Mine")]
    write_file("heroes/survey-report.json", {"role_name": "Ours"})
    assert list_matches() == [("project", "Ours")]


def test_invalid_hero_does_not_affect_others(project, write_file):
    write_file("heroes/a.json", "{")
    write_file("heroes/b.json", {"instructions": "Test it. Then again."})
    invalid, valid = (entry for entry in list_heroes(project) if entry.source == "project")
    assert "not valid JSON" in invalid.problems[0].message
    assert (valid.agent, valid.summary, valid.problems) == ("default", "Test it.", [])
