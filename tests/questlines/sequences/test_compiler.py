import pytest

from bus.specs import Agent, ArtifactRef, Budget, Condition, GateSpec, Level
from questlines.sequences.compiled_triggers import ManualTrigger

ALL_CAPABILITIES = {"read", "write-workspace", "run-tests", "network", "push"}


def make_permissions(*capabilities):
    return {"permissions": {"capabilities": list(capabilities)}}


def test_stage_compiles_to_level_with_one_seat(build_sequence):
    gate = {"files": ["draft.md"], "non_empty": ["draft.md"]}
    draft = {"agent": "claude", "size": "small", "writes": ["draft.md"], "accept": gate, "timeout": "10m"}
    compiled = build_sequence(
        draft | {"effects": "pure", "on_fail": "continue", "retries": 2},
        {"agent": "claude", "size": "small", "reads": [{"stage": "s1", "path": "draft.md"}]},
        schema_version=1,
        id="hello",
        name="Hello",
        description="Two stages.",
        budget={"wall_clock": "20m", "tokens": 2e5},
        workspace="worktree",
    )
    questline, common = compiled.questline, {"roster": ("claude",), "on_blocked": "park", "is_stage": True}
    assert (compiled.sequence.id, compiled.budget, compiled.uses_worktree) == ("hello", Budget(200000, 1200), True)
    assert (questline.name, questline.description, questline.fixed) == ("Hello", "Two stages.", True)
    assert [seat.hero.agent for seat in compiled.seats] == [Agent("claude", "claude", ("claude",), "haiku")]
    accept = GateSpec(("draft.md",), ("draft.md",))
    assert questline.levels == (
        Level(
            "s1",
            "s1",
            "Work.",
            timeout=600,
            retries=2,
            accept=accept,
            writes=("draft.md",),
            effects="pure",
            on_fail="continue",
            **common,
        ),
        Level(
            "s2",
            "s2",
            "Work.",
            retries=0,
            reads=(ArtifactRef("draft.md", "s1"),),
            effects="external",
            on_fail="stop",
            **common,
        ),
    )


def test_only_stages_key_is_required(build_sequence):
    compiled = build_sequence({"writes": ["flags.json"]}, {"when": "flags.json#/found == true"})
    assert (compiled.sequence.id, compiled.sequence.name, compiled.sequence.trigger) == ("s", "s", ManualTrigger())
    assert (compiled.uses_worktree, compiled.seats[0].hero.agent.name) == (False, "claude")
    assert compiled.questline.levels[1].when == Condition(ArtifactRef("flags.json", "s1"), "/found", True)


def test_each_stage_matches_exactly_one_seat(build_sequence, write_file):
    write_file("heroes/claude.json", {"role_name": "Quest master", "model": "mine"})
    stages = [
        {"size": "small"},
        {"size": "large"},
        {"hero": "Claude"},
        {"hero": "claude", "size": "large"},
        {"size": "small"},
    ]
    compiled = build_sequence(*stages)
    stage_heroes = [
        [seat.hero for seat in compiled.seats if seat.is_on_roster(level.roster)] for level in compiled.questline.levels
    ]
    assert [(hero.agent.model, bool(hero.persona)) for (hero,) in stage_heroes] == [
        *(("haiku", False), ("opus", False), ("mine", True), ("opus", True), ("haiku", False))
    ]
    assert len(compiled.seats) == 4
    assert not any(seat.hero.is_quest_master for seat in compiled.seats)


def test_requested_capabilities_cover_stages_and_commands(build_sequence):
    assert build_sequence({}).sequence.requested_capabilities == ALL_CAPABILITIES
    assert build_sequence(make_permissions(), **make_permissions("push")).sequence.requested_capabilities == {"read"}
    gate = {"accept": {"command": {"run": "x"} | make_permissions("network")}}
    assert build_sequence(make_permissions("run-tests") | gate).sequence.requested_capabilities == {
        "read",
        "run-tests",
        "network",
    }


def test_sequence_permissions_do_not_restrict_stages(build_sequence):
    assert build_sequence(make_permissions("network"), **make_permissions("read")).questline.levels[0].capabilities == (
        "read",
        "network",
    )


def test_accept_command_is_always_sandboxed(build_sequence):
    (level,) = build_sequence({"accept": {"command": "make"}}).questline.levels
    assert (level.capabilities, level.accept.command.capabilities) == (None, ("read",))


@pytest.mark.parametrize("granted", [ALL_CAPABILITIES, ALL_CAPABILITIES - {"read"}])
def test_full_grant_still_enables_sandbox(build_sequence, granted):
    compiled = build_sequence({}, make_permissions("push"), granted=granted)
    assert [set(level.capabilities) for level in compiled.questline.levels] == [ALL_CAPABILITIES, {"read", "push"}]
    assert compiled.restriction_warnings == [
        "Stage 's1' declares no permissions, so asks for everything. It runs in a sandbox."
    ]


def test_stages_and_commands_are_restricted_to_grant(build_sequence):
    gate = {"accept": {"command": {"run": "x"} | make_permissions("network", "run-tests")}}
    compiled = build_sequence({}, make_permissions("push") | gate, make_permissions(), granted=frozenset({"run-tests"}))
    levels = compiled.questline.levels
    assert [level.capabilities for level in levels] == [("read", "run-tests"), ("read",), ("read",)]
    assert levels[1].accept.command.capabilities == ("read", "run-tests")
    assert compiled.sequence.requested_capabilities == ALL_CAPABILITIES
    assert compiled.restriction_warnings == [
        "Stage 's1' declares no permissions, so asks for everything. It runs without write-workspace, network, push.",
        "Stage 's2' asks for more than was granted. It runs without push.",
        "The accept command of stage 's2' asks for more than was granted. It runs without network.",
    ]
    assert build_sequence({}, granted=frozenset()).questline.levels[0].capabilities == ("read",)


@pytest.mark.parametrize(
    ("stages", "data", "expected_text"),
    [
        ([{}], {"schema_version": 2}, "Only version 1"),
        ([{}], {"schema_version": True}, "must be an integer"),
        ([{}], {"host": "remote"}, "remote hosts are not supported"),
        ([{"host": "remote"}], {}, "remote hosts are not supported"),
        ([{}], {"workspace": "worktre"}, "Did you mean 'worktree'?"),
        ([{}], {"budget": {"tokens": 0}}, "budget.tokens: This must be at least 1"),
        ([{}], {"id": "../x"}, "cannot name a directory"),
        ([{}], make_permissions("root"), "'root' is not allowed"),
        ([make_permissions("sudo")], {}, "'sudo' is not allowed"),
        ([{"permissions": {}}], {}, "permissions.capabilities: This key is missing"),
        ([{"permissions": {"capabilities": [], "paths": []}}], {}, "permissions.paths: There is no such key"),
        ([{"id": None}], {}, "stage 1, id: This key is missing"),
        ([{"brief": " "}], {}, "brief: This is empty"),
        ([{"id": "a"}, {"id": "A"}], {}, "An earlier stage has the id"),
        ([{"agent": "claud"}], {}, "Did you mean 'claude'?"),
        ([{"agent": "codex"}], {}, "not on PATH"),
        ([{"hero": "survey-reprt"}], {}, "Did you mean 'survey-report'?"),
        ([{"hero": "survey-report", "agent": "claude"}], {}, "Keep one"),
        ([{"on_fail": "block"}], {}, "Use 'stop', 'continue' or 'park'"),
        ([{"writes": ["/etc/x"]}], {}, "leaves its directory"),
        ([{"writes": ["a\\b"]}], {}, "backslash"),
        ([{"accept": {"schema": {"../a": "s.json"}}}], {}, "leaves its directory"),
        ([{"accept": {"schema": {"a": "../s.json"}}}], {}, "leaves its directory"),
        ([{"reads": ["a"]}, {"writes": ["a"]}], {}, "No earlier stage writes 'a'"),
        ([{"reads": [{"stage": "s1", "path": "a"}], "writes": ["a"]}], {}, "No earlier stage has the id 's1'"),
        ([{}, {"reads": [{"stage": "s1", "path": "a"}]}], {}, "'s1' does not write 'a'"),
        ([{"writes": ["a"]}, {"when": "s1/a#/x == 1"}], {}, "No earlier stage writes 's1/a'"),
        ([{"writes": ["a"]}, {"when": "a#/x > 1"}], {}, "is not a condition"),
        ([{"writes": ["a"]}, {"writes": ["a"]}, {"reads": ["a", {"stage": "s1", "path": "a"}]}], {}, "Rename one"),
    ],
)
def test_invalid_sequence_is_rejected(build_sequence, get_problems, stages, data, expected_text):
    (problem,) = get_problems(build_sequence, *stages, **data)
    assert expected_text in problem
