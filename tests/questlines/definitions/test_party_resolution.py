import pytest

from bus.specs import Level, Questline
from questlines.definitions.party_resolution import compile_quest, resolve_rosters, validate_template
from questlines.definitions.templates import load_template


@pytest.fixture
def build_quest(project, write_file, make_search_path):
    for name in ("a", "b", "c", "d", "e"):
        write_file(f"heroes/{name}.json", {"command": "true"})
    write_file("parties/default.json", {"heroes": ["e"]})

    def build_quest(data=None, *rosters, search_path=None, **options):
        levels = [{"title": "t", "roster": roster} for roster in rosters or [[]]]
        write_file("questlines/q.json", (data or {}) | {"levels": levels})
        return compile_quest(project, template="q", search_path=search_path or make_search_path(), **options)

    return build_quest


def get_seat_names(compiled):
    return [seat.name for seat in compiled[2]]


def test_party_sources_apply_in_order_of_precedence(build_quest, write_file):
    write_file("parties/p.json", {"heroes": ["b"]})
    assert get_seat_names(build_quest({"heroes": ["c"]}, heroes=["a"], party="p")) == ["a"]
    assert get_seat_names(build_quest({"heroes": ["c"]}, party="P")) == ["b"]
    assert get_seat_names(build_quest({"heroes": ["c", "d"]}, ["d"])) == ["c", "d"]
    assert get_seat_names(build_quest({"party": "p"})) == ["b"]
    assert get_seat_names(build_quest({}, ["d", "a"], ["D"])) == ["d", "a"]
    assert get_seat_names(build_quest({}, ["e"], [])) == ["e"]


def test_party_is_resolved_for_questline_argument(build_quest, project):
    plan = Questline("My Plan", (Level("level-7", "t", "", roster=("A",)),))
    slug, questline, seats = compile_quest(project, questline=plan, search_path="")
    assert (slug, questline.levels[0].roster, seats[0].name) == ("my-plan", ("a",), "a")
    assert get_seat_names(compile_quest(project, questline=Questline("Room", ()), search_path="")) == ["e"]


@pytest.mark.parametrize(
    ("heroes", "seats"),
    [
        (["c:3"], ["c", "c-2", "c-3"]),
        (["c", " a", "C"], ["c", "a", "c-2"]),
        (["c:3", "c-2:2"], ["c", "c-3", "c-4", "c-2", "c-2-2"]),
        (["you", "All", "you-2"], ["you-3", "All-2", "you-2"]),
        (["Zoë the Bold", "🐉"], ["zoe-the-bold", "hero"]),
    ],
)
def test_seat_names_are_unique_and_safe(build_quest, write_file, heroes, seats):
    for name in ("c-2", "you", "you-2", "All", "Zoë the Bold", "🐉"):
        write_file(f"heroes/{name}.json", {"command": "true"})
    assert get_seat_names(build_quest(heroes=heroes)) == seats


def test_seat_limit_is_enforced(build_quest, get_problems):
    assert len(set(get_seat_names(build_quest(heroes=["a:256"])))) == 256
    for heroes in (["a:256", "b"], ["a:99999999999999999999"]):
        assert "over the limit of 256" in get_problems(build_quest, heroes=heroes)[0]
    assert "not a hero and a count" in get_problems(build_quest, heroes=["a:-1"])[0]


def test_rosters_use_canonical_names(build_quest):
    _, questline, _ = build_quest({}, ["C", "c"], ["C 2"], heroes=["c:2"])
    assert [level.roster for level in questline.levels] == [("c",), ("c-2",)]


def test_all_start_problems_are_reported_together(build_quest, write_file, get_problems):
    write_file("heroes/broken.json", "{")
    write_file("heroes/coder.json", {"agent": "codex"})
    write_file("heroes/script.json", {"command": ["./gone.sh"]})
    write_file("heroes/snake.json", {"python": "gone.py:play"})
    heroes = ["broken", "coder:2", "script", "snake", "snek"]
    problems = get_problems(build_quest, {"fixd": True}, ["codr", "snek"], heroes=heroes)
    expected = [
        "--heroes: There is no hero named 'snek'. Did you mean 'snake'?",
        "broken.json:1: This is not valid JSON",
        "coder.json:2: agent: The agent 'codex' runs 'codex', which is not on PATH",
        "script.json:2: command: './gone.sh' is not a program",
        "snake.json:2: python: There is no file 'gone.py'",
        "q.json:2: fixd: There is no such key. Did you mean 'fixed'?",
        "q.json:7: level 1, roster: 'codr' is not in the party",
    ]
    for problem, expected_text in zip(problems, expected, strict=True):
        assert expected_text in problem


def test_installed_programs_are_accepted(build_quest, project, write_file, make_search_path):
    (project.root / "w.sh").touch(mode=0o755)
    (project.root / "w.py").touch()
    for name, data in {"a": {}, "b": {"command": ["./w.sh"]}, "c": {"python": "w.py:play"}}.items():
        write_file(f"heroes/{name}.json", data)
    seats = build_quest(heroes=["a", "b", "c"], search_path=make_search_path("gemini"))[2]
    assert [seat.hero.agent.name for seat in seats] == ["gemini", "script", "python"]


def test_missing_agent_is_reported_once(build_quest, write_file, get_problems):
    write_file("heroes/a.json", {})
    write_file("heroes/b.json", {})
    (problem,) = get_problems(build_quest, heroes=["a", "b"])
    assert "none of claude, codex, gemini and opencode is on PATH" in problem


def test_builtin_party_problem_is_reported_by_name(project, get_problems, make_search_path):
    (problem,) = get_problems(compile_quest, project, questline=Questline("Room", ()), search_path=make_search_path())
    assert problem.startswith("party 'default': This needs a coding agent")


def test_unknown_template_and_party_are_reported_together(project, get_problems):
    assert len(get_problems(compile_quest, project, template="nope", party="nada", search_path="")) == 2
    assert len(get_problems(compile_quest, project, template="nope", search_path="")) == 1


def test_builtin_template_accepts_any_party(build_quest, project, get_problems):
    _, questline, seats = compile_quest(project, template="repo-survey", heroes=["a", "survey-report"], search_path="")
    assert [level.roster for level in questline.levels] == [(), (), ("survey-report",)]
    assert resolve_rosters(load_template(project, "repo-survey"), seats) == questline
    build_quest({}, ["b"])
    assert (
        "'b' is not in the party (a, survey-report)"
        in get_problems(resolve_rosters, load_template(project, "q"), seats)[0]
    )


def test_validation_checks_names_but_not_programs(project, write_file):
    write_file("heroes/ada.json", {"command": ["not-installed"]})
    write_file("questlines/open.md", "## t\n```level\nroster: [anyone]\n```")
    write_file("questlines/named.md", "---\nheroes: [ada, adda]\n---\n## t\n```level\nroster: [anyone]\n```")
    assert validate_template(project, "open") == []
    assert [problem.line for problem in validate_template(project, "named")] == [2, 6]
