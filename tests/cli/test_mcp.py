"""`quest mcp`, through the MCP SDK's client and through Claude Code."""

import json
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from anyio.from_thread import start_blocking_portal
from mcp import Client, MCPError, StdioServerParameters

from bus.limits import MAX_TEXT_BYTES
from heroes.toolkit.verb_tools import VERB_TOOLS
from tests.support.harness import SCRIPTS_DIRECTORY, get_members, make_levels, wait_until
from tests.support.model_server import ToolStep

OPTION_LIKE_TEXTS = ("-", "--", "--help", "--nothing", "-x", "two\nlines, 'quoted' $HOME é")


class McpConnection:
    """A synchronous wrapper of the SDK's client. Calling it calls a tool, and returns the text of the result."""

    def __init__(self, portal, client):
        self._portal, self._client = portal, client

    def list_tools(self):
        return {tool.name: tool for tool in self._portal.call(self._client.list_tools).tools}

    def start_call(self, tool, /, **arguments):
        return self._portal.start_task_soon(self._client.call_tool, tool, arguments)

    def __call__(self, tool, /, *, expect_error=False, **arguments):
        result = self.start_call(tool, **arguments).result()
        assert result.is_error == expect_error, result.content
        return result.content[0].text


@contextmanager
def connect_mcp(quest, program=SCRIPTS_DIRECTORY / "quest", env=None):
    server = StdioServerParameters(command=str(program), args=["mcp"], env=env or quest.env, cwd=quest.root)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:
        yield McpConnection(portal, client)


@pytest.fixture
def seat_directory(quest):
    """The seat directory of hero `a`. Both `a` and `b` are in their turn on the only level."""
    quest.add_script_hero("a", 'note "$QUEST_SEAT"; await end')
    quest.add_script_hero("b", "await end")
    quest.start_detached(make_levels(1), "a,b")
    return Path(wait_until(quest.read_notes)[0])


@pytest.fixture
def hero(quest, seat_directory):
    """A connection through the seat's own `quest`, with only the variables that MCP clients pass to a server."""
    env = {name: quest.env[name] for name in ("PATH", "HOME")}
    with connect_mcp(quest, seat_directory / "bin/quest", env) as connection:
        yield connection


def get_sent_messages(quest):
    return [(event["sender"], event["text"]) for event in quest.get_events("message_sent")]


def test_tool_schemas_are_derived_from_verbs():
    edit_schema, message_schema = VERB_TOOLS["quest_level_edit"].input_schema, VERB_TOOLS["quest_msg"].input_schema
    assert edit_schema["required"] == ["index"]
    assert edit_schema["properties"]["index"] == {"type": "integer", "description": "The level, counting from 1."}
    assert "brief-file" not in edit_schema["properties"]
    assert message_schema["properties"]["text"] == {"type": "string", "description": "The message."}
    assert VERB_TOOLS["quest_claim"].input_schema["properties"]["paths"]["items"] == {"type": "string"}
    assert VERB_TOOLS["quest_inbox"].build_argv({"all": True, "json": False}) == ["quest_inbox", "--all", "--"]


def test_user_can_plan_and_start_quest(quest):
    quest.add_script_hero("a", "quest_level complete")
    quest.write_questline(make_levels(1), heroes=["a"])
    with connect_mcp(quest) as user:
        for text in OPTION_LIKE_TEXTS:
            user("quest_level_add", title="--title", brief=text, retries=0, verify=None)
        user("quest_level_edit", index=1, title="--help")
        plan = json.loads(user("quest_level_status", json=True))
        assert "is under way" in user("quest_level_start", questline="q")
    assert [level["brief"] for level in plan["levels"]] == list(OPTION_LIKE_TEXTS)
    assert [level["title"] for level in plan["levels"][:2]] == ["--help", "--title"]
    assert quest.run_json("wait")["state"] == "cleared"


def test_user_is_offered_only_user_tools(quest, seat_directory):
    with connect_mcp(quest) as user:
        tools = user.list_tools()
        with pytest.raises(MCPError, match="no tool 'quest_level_complete'"):
            user("quest_level_complete")
        for text in OPTION_LIKE_TEXTS:
            user("quest_msg", to="all", text=text)
        user("quest_level_abort")
    assert set(tools) == {
        "quest_msg",
        *(f"quest_level_{verb}" for verb in ("status", "start", "abort", "add", "edit", "remove", "ready")),
    }
    assert tools["quest_msg"].description == "Send a message."
    assert get_sent_messages(quest) == [("you", text) for text in OPTION_LIKE_TEXTS]
    assert quest.run_json("wait", expected_exit_code=1)["state"] == "aborted"


def test_hero_sends_messages_claims_paths_and_checks_in(quest, hero):
    assert set(hero.list_tools()) == set(VERB_TOOLS)
    for text in OPTION_LIKE_TEXTS:
        hero("quest_msg", to="b", text=text)
    assert get_sent_messages(quest) == [("a", text) for text in OPTION_LIKE_TEXTS]
    quest("msg", "a", "Hello")
    assert "Hello" in hero("quest_inbox")
    hero("quest_claim", paths=["--release", "my file"])
    assert quest.get_events("paths_claimed")[0]["paths"] == ["--release", "my file"]
    assert "Only the quest master" in hero("quest_level_add", title="More", brief="More.", expect_error=True)
    hero("quest_level_complete", blocked="--nothing")
    member_a, member_b = get_members(quest.get_status()).values()
    assert (member_a["outcome"], member_a["reason"], member_a["by"]) == ("blocked", "--nothing", "hero")
    assert member_b["outcome"] is None


def test_invalid_arguments_are_rejected_without_side_effects(quest, hero):
    for tool, arguments, expected_error in (
        ("quest_msg", {"to": "b"}, "'text' is a required property"),
        ("quest_msg", {"to": "b", "text": "x" * (20 * MAX_TEXT_BYTES)}, "over the limit of 1 MB"),
        ("quest_level_complete", {"nothing": "no"}, "nothing: 'no' is not of type 'boolean'"),
        ("quest_level_complete", {"note": "x\0--nothing"}, "NUL"),
        ("quest_level_add", {"title": "T", "brief-file": "/dev/stdin"}, "'brief-file' was unexpected"),
    ):
        assert expected_error in hero(tool, **arguments, expect_error=True)
    assert not get_sent_messages(quest)
    assert not quest.get_events("checked_in")


def test_concurrent_calls_all_succeed_and_leak_no_descriptors(quest, hero):
    (server,) = (child for child in psutil.Process().children() if child.cmdline()[-1:] == ["mcp"])
    hero("quest_level_status")
    descriptor_count = server.num_fds()
    calls = [hero.start_call("quest_msg", to="you", text=str(number)) for number in range(30)]
    assert not any(call.result().is_error for call in calls)
    assert sorted(int(text) for _, text in get_sent_messages(quest)) == list(range(30))
    assert server.num_fds() == descriptor_count


def test_hero_of_finished_run_does_not_gain_user_permissions(quest, seat_directory):
    quest("abort")
    with connect_mcp(quest, env=quest.env | {"QUEST_SEAT": str(seat_directory)}) as hero:
        assert "turn is over" in hero("quest_level_add", title="T", brief="B", expect_error=True)


@pytest.mark.agents
def test_claude_code_checks_in_through_mcp_tool(quest, agents):
    quest.use_agents(agents)
    quest.write_file(".crystl/heroes/a.json", {"agent": "claude"})
    quest.write_file(".mcp.json", {"mcpServers": {"quest": {"command": "quest", "args": ["mcp"]}}})
    agents.model.script = lambda prompt: [ToolStep("mcp__quest__quest_level_complete", {"note": "-"})]
    status = quest.run_to_completion(make_levels(2), "a", "--approvals", "auto")
    for level in (1, 2):
        member = get_members(status, level)["a"]
        assert (member["outcome"], member["reason"], member["by"]) == ("complete", "-", "hero")
