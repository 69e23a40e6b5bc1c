"""Limits, permissions and costs that only Gemini CLI and opencode need quest's help with."""

import json
import sys
import time

import pytest

from bus.prices import compute_cost
from heroes.drivers.acp.dialects import create_dialect, opencode_retries
from heroes.drivers.base import PermissionDecision, TurnError
from tests.support.agents import AGENT_COMMANDS
from tests.support.model_api_formats import CACHED_INPUT_TOKENS, INPUT_TOKENS, OUTPUT_TOKENS
from tests.support.model_server import HttpErrorStep, ReadStep, ToolStep, WriteStep

# Requests permission for the tool call that its prompt holds as JSON.
REQUESTING_AGENT = """
import asyncio, json, acp
from acp import schema

class Agent:
    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        return schema.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, cwd, **_):
        return schema.NewSessionResponse(session_id="new")

    async def prompt(self, session_id, prompt, **_):
        call = schema.ToolCallUpdate(tool_call_id="1", **json.loads(prompt[0].text))
        await self.client.request_permission(session_id=session_id, tool_call=call, options=[])
        return schema.PromptResponse(stop_reason="end_turn")

asyncio.run(acp.run_agent(Agent()))
"""


@pytest.fixture
def opencode(create_listener, agents):
    """opencode with no permission settings."""
    set_opencode_permission(agents, {})
    return create_listener("opencode", AGENT_COMMANDS["opencode"], agents.env)


@pytest.fixture
def gemini(create_listener, agents):
    return create_listener("gemini", AGENT_COMMANDS["gemini"], agents.env)


def set_opencode_permission(agents, permission):
    path = agents.home / ".config/opencode/opencode.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"permission": permission}))


def run_failing_turn(driver):
    with pytest.raises(TurnError) as raised:
        driver.run_turn("Work")
    return raised.value


@pytest.mark.agents
def test_opencode_turn_ends_at_long_retry_delay(opencode, agents, monkeypatch):
    driver = opencode.create_driver()
    agents.model.retry_after = "7200"
    for message, status, expected_kind in (
        ("Too many requests", 429, "rate_limit"),
        ("Come back tomorrow", 429, "rate_limit"),
        ("Service unavailable", 503, "provider_unavailable"),
    ):
        agents.model.queued_responses.append((status, json.dumps({"error": {"message": message}})))
        started_at = time.time()
        error = run_failing_turn(driver)
        assert error.kind == expected_kind
        assert message in opencode.error_messages[-1]
        assert started_at <= error.retry_at - 7200 <= time.time()

    agents.model.retry_after = "1"
    agents.model.queued_responses.append((429, json.dumps({"error": {"message": "Brief rate limit"}})))
    driver.run_turn("Again")
    assert "Brief rate limit" in opencode.error_messages[-1]
    assert "Work" in agents.model.last_call.prompts

    agents.model.script = lambda prompt: [HttpErrorStep(500)]
    error = run_failing_turn(driver)
    assert (error.kind, error.retry_at) == ("provider_unavailable", None), "opencode used all its attempts"

    monkeypatch.setattr(opencode_retries, "MAX_TOTAL_DELAY_SECONDS", 3.5)
    agents.model.retry_after = "3"
    error = run_failing_turn(driver)
    assert error.kind == "provider_unavailable"
    assert error.retry_at, "the sum of the short delays cancelled the turn"


@pytest.mark.agents
def test_opencode_asks_by_default_and_shows_directory_and_path(opencode, agents):
    workspace = opencode.config.workspace
    (workspace / "build").mkdir()
    (workspace / ".env").write_text("KEY=s3cret\n")
    agents.model.script = lambda prompt: [
        "touch denied",
        ToolStep("bash", {"command": "touch denied", "workdir": "build", "description": "Mark it"}),
        ToolStep("webfetch", {"url": f"{agents.model.url}/page", "format": "text"}),
        WriteStep(workspace / ".crystl/config.json", "{}\n"),
        ReadStep(workspace / ".env"),
        WriteStep(workspace / "code.txt", "work\n"),
        "quest_level complete",
    ]
    opencode.create_driver().run_turn("Work")

    command, nested_command, fetch, edit, read = opencode.approval_requests
    assert (command.detail, command.directory) == ("touch denied", None)
    assert (nested_command.directory, nested_command.reason) == (str(workspace / "build"), "Mark it")
    assert (fetch.kind, edit.kind, edit.needs_user, read.needs_user) == ("web", "edit", False, True)
    assert f"{agents.model.url}/page" in fetch.detail
    assert str(workspace / ".env") in read.detail
    assert "s3cret" not in agents.model.last_call.body
    assert not list(workspace.rglob("denied"))
    assert (workspace / "code.txt").exists()
    assert "checked in" in agents.model.last_call.results[-1]


@pytest.mark.agents
def test_opencode_user_rules_override_defaults_after_resume_too(opencode, agents):
    workspace = opencode.config.workspace
    set_opencode_permission(agents, {"bash": {"touch global": "allow", "touch forbidden": "deny"}})
    project = {"bash": {"touch project": "allow"}, "edit": {"*.lock": "ask"}}
    agent = {"build": {"permission": {"bash": {"touch agent": "allow"}}}}
    (workspace / "opencode.json").write_text(json.dumps({"permission": project, "agent": agent}))
    opencode.config.env["OPENCODE_PERMISSION"] = json.dumps({"bash": {"touch variable": "allow"}})
    names = ["global", "project", "agent", "variable", "forbidden", "other"]
    agents.model.script = lambda prompt: [*(f"touch {name}" for name in names), WriteStep(workspace / "a.lock", "\n")]
    opencode.authorize_action = opencode.request_approval
    driver = opencode.create_driver()
    driver.run_turn("Work")
    driver.close()
    command, edit = opencode.approval_requests
    assert (command.detail, edit.needs_user) == ("touch other", True)
    assert [name for name in names if (workspace / name).exists()] == names[:4]

    (workspace / "opencode.json").unlink()
    del opencode.config.env["OPENCODE_PERMISSION"]
    set_opencode_permission(agents, {"*": "allow", "bash": {"touch global": "ask"}})
    opencode.approval_requests.clear()
    opencode.create_driver().run_turn("Again")
    assert "Work" in agents.model.last_call.prompts
    assert [action.detail for action in opencode.approval_requests] == ["touch global"]
    assert all((workspace / name).exists() for name in ("forbidden", "other", "a.lock"))


def test_opencode_without_its_server_runs_no_turn(create_listener):
    listener = create_listener("opencode", (sys.executable, "-c", REQUESTING_AGENT))
    assert "could not be configured through its loopback server" in str(run_failing_turn(listener.create_driver()))


@pytest.mark.agents
def test_gemini_shows_directory_and_reset_time(gemini, agents):
    (gemini.config.workspace / "build").mkdir()
    arguments = {"command": "touch denied", "dir_path": "build", "description": "Mark [it]", "is_background": True}
    agents.model.script = lambda prompt: ["touch denied", ToolStep("run_shell_command", arguments)]
    driver = gemini.create_driver()
    driver.run_turn("Ask")
    assert [(action.detail, action.directory, action.reason) for action in gemini.approval_requests] == [
        ("touch denied", None, "Scripted"),
        ("touch denied", str(gemini.config.workspace / "build"), "Mark [it]"),
    ]

    message = "You have exhausted your capacity on this model. Your quota will reset after 2h0m5s."
    agents.model.queued_responses += [(429, json.dumps({"error": {"code": 429, "message": message}}))] * 5
    started_at = time.time()
    error = run_failing_turn(driver)
    assert error.kind == "rate_limit"
    assert started_at <= error.retry_at - 7205 <= time.time()


@pytest.mark.parametrize(
    ("message", "expected_seconds"),
    [
        ("Please retry in 34.5s.", 34.5),
        ("Please retry in 500ms.", 0.5),
        ("Try again in 1 hour, 30 minutes", 5400),
        ("Quota exceeded for 15 requests per 1m. Try again later.", None),
    ],
)
def test_gemini_reset_time_is_parsed_from_prose(create_listener, message, expected_seconds):
    listener = create_listener("gemini", ["gemini"])
    started_at = time.time()
    retry_at = create_dialect(listener.config, listener).parse_error(message, 429).retry_at
    assert started_at <= retry_at - expected_seconds <= time.time() if expected_seconds else retry_at is None


@pytest.mark.agents
def test_gemini_prices_each_call_once_by_its_model(gemini, agents):
    costs, costs_at_request = [], []
    gemini.record_usage = lambda tokens, cost=0.0: costs.append(cost)
    gemini.decide_approval = lambda action: costs_at_request.append(sum(costs)) or PermissionDecision(True)
    agents.model.script = lambda prompt: ["touch a", *([HttpErrorStep(401)] if prompt == "Work" else [])]
    settings_path = agents.home / ".gemini/settings.json"

    def create_driver(model):
        settings_path.write_text(json.dumps(json.loads(settings_path.read_text()) | {"model": {"name": model}}))
        return gemini.create_driver()

    driver = create_driver("auto")
    driver.run_turn("One")
    run_failing_turn(driver)
    driver.close()
    driver = create_driver("gemini-2.5-flash-lite")
    driver.run_turn("Two")
    driver.close()
    assert "One" in agents.model.last_call.prompts
    models = [call.model for call in agents.model.calls if call.tokens and not call.is_auxiliary]
    expected = [compute_cost(model, INPUT_TOKENS, CACHED_INPUT_TOKENS, OUTPUT_TOKENS) for model in models]
    assert len(set(expected)) == 2
    assert [cost for cost in costs if cost != 0] == expected
    assert costs_at_request[0] == expected[0], "cost is counted during the turn"

    costs.clear()
    gemini.session_id, agents.model.script = None, lambda prompt: []
    create_driver("unpriced").run_turn("Three")
    assert [cost for cost in costs if cost != 0] == [None]


@pytest.mark.parametrize(
    ("kind", "title", "paths"),
    [("delete", "Delete file", ["/a/old"]), ("move", "Move", ["/a/old", "/b/new"]), ("read", "read", ["/a/key"])],
)
def test_request_detail_has_every_path(create_listener, kind, title, paths):
    listener = create_listener("plain", (sys.executable, "-c", REQUESTING_AGENT))
    listener.decide_approval = lambda action: PermissionDecision(True)
    call = {"kind": kind, "title": title, "locations": [{"path": path} for path in paths]}
    listener.create_driver().run_turn(json.dumps(call))
    assert [action.detail.splitlines() for action in listener.approval_requests] == [[title, *paths]]
