"""Agents that are missing, fail or implement only part of their protocol, and the classification of errors."""

import sys

import psutil
import pytest

from bus.specs import Agent
from heroes.drivers import agent_process, probe
from heroes.drivers.activity_reporter import classify_agent_error
from heroes.drivers.base import PermissionDecision, TurnError
from heroes.drivers.probe import AgentProbeResult, probe_agent

for_each_driver = pytest.mark.parametrize("name", ["claude", "codex", "other"])
SYSTEM_ENV = {"PATH": "/usr/bin:/bin"}

# A minimal ACP agent: it cannot load sessions or select a model, and sends a title instead of a command.
MINIMAL_ACP_AGENT = """
import asyncio, acp
from acp import schema

class Plain:
    def on_connect(self, client):
        self.client = client

    async def initialize(self, protocol_version, **_):
        return schema.InitializeResponse(protocol_version=protocol_version)

    async def new_session(self, cwd, **_):
        return schema.NewSessionResponse(session_id="new")

    async def prompt(self, session_id, prompt, **_):
        if prompt[0].text in ("refusal", "max_tokens"):
            return schema.PromptResponse(stop_reason=prompt[0].text)
        call = schema.ToolCallUpdate(tool_call_id="1", kind="execute", title="quest_level complete")
        options = [schema.PermissionOption(option_id="all", name="Always", kind="allow_always")]
        reply = await self.client.request_permission(session_id=session_id, tool_call=call, options=options)
        text = schema.TextContentBlock(type="text", text=f"Outcome: {reply.outcome.outcome}.")
        chunk = schema.AgentMessageChunk(session_update="agent_message_chunk", content=text)
        await self.client.session_update(session_id=session_id, update=chunk)
        cost = schema.Cost(amount=0.25, currency="USD")
        usage = schema.UsageUpdate(session_update="usage_update", used=9, size=99, cost=cost)
        await self.client.session_update(session_id=session_id, update=usage)
        return {"stopReason": "end_turn", "usage": {"totalTokens": 70}}

asyncio.run(acp.run_agent(Plain()))
"""


def expect_failure(kind, pattern):
    return pytest.raises(TurnError, match=pattern, check=lambda error: error.kind == kind)


def build_shell_command(script):
    return ("sh", "-c", script, "agent")


@for_each_driver
def test_missing_program_is_named_in_error(name, create_listener):
    with expect_failure("agent_error", f"{name} could not start: no-such-agent: No such file"):
        create_listener(name, ["no-such-agent"]).create_driver().run_turn("Work")


@for_each_driver
def test_exit_error_includes_tail_of_large_output(name, create_listener):
    listener = create_listener(
        name, build_shell_command(r"seq 30000 >&2; printf '\033[31mTrust this folder first \377\n' >&2; exit 55")
    )
    with expect_failure("agent_error", r"(?s)exited with status 55: 29990.*\nTrust this folder first �$"):
        listener.create_driver().run_turn("Work")


@for_each_driver
def test_startup_timeout_kills_agent_and_quotes_its_prompt(name, create_listener, monkeypatch):
    monkeypatch.setattr(agent_process, "STARTUP_TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(agent_process, "GRACE_PERIOD_SECONDS", 0.5)
    listener = create_listener(
        name, build_shell_command("trap '' TERM; echo $$ >pid; printf 'Log in? [y/N] '; exec sleep 600")
    )
    with expect_failure("agent_error", r"did not get ready.*Log in\? \[y/N\]"):
        listener.create_driver().run_turn("Work")
    assert not psutil.pid_exists(int((listener.config.workspace / "pid").read_text()))


def test_malformed_message_fails_turn(create_listener):
    handshake_reply = '{"type": "control_response", "response": {"request_id": "initialize"}}'
    listener = create_listener(
        "claude", build_shell_command(f"""read _; echo '{handshake_reply}'; read _; echo '{{"type": "result"}}'; cat""")
    )
    with expect_failure("agent_error", r"could not handle.*is_error"):
        listener.create_driver().run_turn("Work")


def test_minimal_acp_agent_runs_turns(create_listener):
    listener = create_listener("plain", (sys.executable, "-c", MINIMAL_ACP_AGENT))
    listener.session_id = "old"
    listener.decide_approval = lambda action: PermissionDecision(True)
    with pytest.raises(TurnError, match="plain cannot load conversations") as raised:
        listener.create_driver().run_turn("Work")
    assert raised.value.kind == "conversation_rejected"
    listener.session_id = None
    driver = listener.create_driver()
    driver.run_turn("Work")
    assert [action.kind for action in listener.approval_requests] == ["other"], (
        "a title is not trusted to be the command"
    )
    assert "Outcome: cancelled." in listener.transcript, "an approval is never permanent"
    assert (listener.session_id, listener.tokens, listener.cost) == ("new", 70, 0.25)
    with expect_failure("agent_error", "the model refused"):
        driver.run_turn("refusal")
    with expect_failure("context_overflow", "its context is full"):
        driver.run_turn("max_tokens")


def test_unsupported_model_selection_fails_turn(create_listener):
    listener = create_listener("plain", (sys.executable, "-c", MINIMAL_ACP_AGENT), model="large")
    with expect_failure("model_unavailable", "no choice of model, so large cannot be set"):
        listener.create_driver().run_turn("Work")


@pytest.mark.parametrize(
    ("message", "code", "expected_kind"),
    [
        ("Request failed", -32000, "authentication"),
        ("Invalid API key", None, "authentication"),
        ("Too many requests for this API key", 429, "rate_limit"),
        ("Request failed", "usageLimitExceeded", "rate_limit"),
        ("Requested entity was not found.", 500, "model_unavailable"),
        ("Your credit balance is too low", 400, "billing"),
        ("Prompt is too long", 400, "context_overflow"),
        ("Request failed", 529, "provider_unavailable"),
        ("API Error: 500", 500, "provider_unavailable"),
        ("The line exceeds 500 characters", None, "agent_error"),
    ],
)
def test_error_is_classified_by_code_then_by_text(message, code, expected_kind):
    error = classify_agent_error("claude", message, code)
    assert error.kind == expected_kind
    assert str(error).endswith(f": {message}")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (("no-such-agent",), AgentProbeResult(False, None, "not installed: no-such-agent is not on PATH")),
        (
            build_shell_command("echo needs Node 22 >&2; exit 1"),
            AgentProbeResult(False, None, "--version failed: needs Node 22"),
        ),
        (build_shell_command('echo "2.1.3 (Agent)"'), AgentProbeResult(True, "2.1.3", "logged in")),
        (
            build_shell_command('echo 2.1.3; [ "$1" = --version ]'),
            AgentProbeResult(False, "2.1.3", "not logged in: run `sh auth login`"),
        ),
    ],
)
def test_probe_reports_version_and_problem(command, expected):
    assert probe_agent(Agent("claude", "claude", command), SYSTEM_ENV) == expected


def test_probe_times_out(monkeypatch):
    monkeypatch.setattr(probe, "PROBE_TIMEOUT_SECONDS", 0.1)
    result = probe_agent(Agent("codex", "codex", build_shell_command("exec sleep 600")), SYSTEM_ENV)
    assert result == AgentProbeResult(False, None, "timed out after 0.1 s")


def test_probe_does_not_run_a_script(tmp_path):
    assert probe_agent(Agent("mine", "script", build_shell_command(f"touch {tmp_path}/ran")), SYSTEM_ENV).is_usable
    assert not (tmp_path / "ran").exists()
