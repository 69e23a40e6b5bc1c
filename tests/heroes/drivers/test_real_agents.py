"""One suite for every real agent. Starting one takes seconds, so each test checks several behaviours in one process."""

import json
from contextlib import suppress
from dataclasses import replace

import msgspec
import psutil
import pytest

from heroes.drivers.agent_process import run_in_daemon_thread
from heroes.drivers.base import PermissionDecision, TurnError
from heroes.drivers.probe import probe_agent
from tests.support.agents import AGENT_COMMANDS
from tests.support.model_server import TOKENS_PER_CALL, HttpErrorStep, ShellStep, TextStep, ToolStep, WriteStep

pytestmark = pytest.mark.agents
for_each_agent = pytest.mark.parametrize("name", AGENT_COMMANDS)

INSTRUCTION_FILES = {"claude": "CLAUDE.md", "codex": "AGENTS.md", "gemini": "GEMINI.md", "opencode": "AGENTS.md"}
# Codex's own models call tools from JavaScript, unlike the default of these tests.
MODELS = {
    "claude": "claude-haiku-4-5",
    "codex": "gpt-5.6-sol",
    "gemini": "gemini-2.5-flash-lite",
    "opencode": "scripted/other",
}


@pytest.fixture
def listener(name, create_listener, agents):
    return create_listener(name, AGENT_COMMANDS[name], agents.env)


def list_agent_processes(listener):
    matches = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("QUEST_SEAT") == listener.config.env["QUEST_SEAT"]:
                matches.append(process)
    return matches


def kill_agent(listener):
    for process in (processes := list_agent_processes(listener)):
        with suppress(psutil.NoSuchProcess):
            process.kill()
    assert processes


def edit_json(path, mutate):
    settings = json.loads(path.read_text())
    mutate(settings)
    path.write_text(json.dumps(settings))


@for_each_agent
def test_hero_edits_and_checks_in_without_approval(name, listener, agents):
    workspace, (fifo_directory, attempt_directory) = listener.config.workspace, listener.config.writable_directories
    (workspace / INSTRUCTION_FILES[name]).write_text("Always mention the heron.\n")
    (agents.home / ".profile").write_text("PATH=/usr/bin:/bin\n")
    settings = {path: path.read_bytes() for path in agents.home.rglob("*") if path.is_file()}
    steps = [
        WriteStep(workspace / "naïve.txt", "work\n"),
        WriteStep(attempt_directory / "notes.md", "notes\n"),
        "quest_level complete --blocked 'no $HOME'",
        TextStep("All finished."),
    ]
    agents.model.script = lambda prompt: steps
    prompt = "Level 1. " + " ".join(f"wörd{n}" for n in range(20_000))

    driver = listener.create_driver()
    driver.run_turn(prompt)

    assert listener.approval_requests == []
    assert (workspace / "naïve.txt").read_text() == "work\n"
    assert (attempt_directory / "notes.md").read_text() == "notes\n"
    assert (
        fifo_directory / "calls.log"
    ).read_text() == f"{listener.config.env['QUEST_SEAT']} complete --blocked no $HOME\n"
    assert agents.model.last_call.prompts[-1] == prompt
    assert "Always mention the heron." in agents.model.last_call.body
    assert listener.tokens == agents.model.billed_tokens == len(steps) * TOKENS_PER_CALL
    assert all(text in listener.transcript for text in ("quest_level complete", "  checked in\n", "All finished.\n"))
    assert (listener.cost > 0) == (name in ("claude", "gemini")), "the other scripted models have no price"
    assert any("quest_level complete" in activity for activity in listener.activities)
    assert listener.error_messages == []

    started_processes = list_agent_processes(listener)
    driver.close()
    assert started_processes
    assert list_agent_processes(listener) == []
    assert {path: path.read_bytes() for path in settings} == settings
    assert probe_agent(listener.config.agent, agents.env).is_usable


@for_each_agent
def test_conversation_survives_denials_and_api_errors(name, listener, agents):
    workspace = listener.config.workspace
    # Gemini refuses .git by itself, and Codex's sandbox guards only that.
    protected_path = workspace / (".crystl" if name == "gemini" else ".git") / "planted"
    steps = {
        "Ask": [
            ShellStep("touch denied", escalate=True),
            WriteStep(protected_path, "a hook\n"),
            ShellStep("touch allowed", escalate=True),
        ],
        "Expired": [HttpErrorStep(401)],
        "Unknown": [HttpErrorStep(404)],
    }
    agents.model.script = lambda prompt: steps.get(prompt, [])
    token_counts = []

    def decide_as_user(action):
        token_counts.append(listener.tokens)
        return PermissionDecision("allowed" in action.detail, "Not today.")

    listener.decide_approval = decide_as_user
    driver = listener.create_driver()
    driver.run_turn("Ask")

    denied, edit, allowed = listener.approval_requests
    assert (denied.kind, edit.kind, allowed.kind) == ("shell", "edit", "shell")
    assert denied.detail in ("touch denied", "/bin/bash -c 'touch denied'")
    assert edit.paths == (str(protected_path),)
    assert "a hook\n" in edit.detail
    assert not (workspace / "denied").exists()
    assert not protected_path.exists()
    assert (workspace / "allowed").exists()
    assert token_counts[-1] >= 2 * TOKENS_PER_CALL, "tokens are counted during the turn"
    assert "Not today." in listener.transcript

    for prompt, cause, expected_kind in (
        ("Expired", "login has expired", "authentication"),
        ("Unknown", "cannot use the model", "model_unavailable"),
    ):
        with pytest.raises(TurnError, match=cause) as raised:
            driver.run_turn(prompt)
        assert raised.value.kind == expected_kind
        assert cause in listener.error_messages[-1]

    driver.run_turn("Again")
    assert "Ask" in agents.model.last_call.prompts
    assert listener.tokens == agents.model.billed_tokens


@for_each_agent
def test_conversation_and_token_count_survive_restart(name, listener, agents):
    listener.config = replace(listener.config, agent=msgspec.structs.replace(listener.config.agent, model=MODELS[name]))
    listener.session_id = "01900000-0000-7000-8000-000000000000"
    agents.model.script = lambda prompt: (
        [ShellStep("touch x", escalate=True)] if prompt == "Die" else ["quest_level status"]
    )

    lost_driver = listener.create_driver()
    for expected_kind in ["agent_error"] * (name == "opencode") + ["conversation_rejected"]:  # it names no cause
        with pytest.raises(TurnError) as raised:
            lost_driver.run_turn("One")
        assert raised.value.kind == expected_kind
    listener.session_id = None
    first = listener.create_driver()
    first.run_turn("One")
    first.close()

    listener.transcript = ""
    second = listener.create_driver()
    second.run_turn("Two")
    assert listener.transcript.count("Done.") == 1, "history is not logged again"
    assert listener.tokens == agents.model.billed_tokens

    listener.decide_approval = lambda action: kill_agent(listener) or PermissionDecision(False)
    with pytest.raises(TurnError, match="killed by SIGKILL") as raised:
        second.run_turn("Die")
    assert raised.value.kind == "agent_error"

    lost_tokens = agents.model.billed_tokens - listener.tokens
    assert lost_tokens <= (TOKENS_PER_CALL if name in ("codex", "opencode") else 0)
    second.run_turn("Three")
    assert {"One", "Two", "Three"} <= set(agents.model.last_call.prompts)
    assert "checked in" in agents.model.last_call.results[0]
    assert listener.tokens == agents.model.billed_tokens - lost_tokens
    assert {call.model for call in agents.model.calls} == {MODELS[name].removeprefix("scripted/")}


@for_each_agent
def test_rate_limit_is_reported_while_agent_retries(name, listener, agents):
    listener.config.env["CLAUDE_CODE_MAX_RETRIES"] = "10"
    edit_json(agents.home / ".gemini/settings.json", lambda settings: settings["general"].pop("maxAttempts"))
    agents.model.script = lambda prompt: [HttpErrorStep(429)]

    turn = run_in_daemon_thread(lambda: listener.create_driver().run_turn("Work"))
    assert listener.error_reported.wait(60)
    assert "rate or usage limit" in listener.error_messages[0]
    assert name == "codex" or not turn.done()  # Codex does not retry
    if name == "codex":
        assert turn.exception().kind == "rate_limit"
    kill_agent(listener)
    assert isinstance(turn.exception(), TurnError)


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
def test_missing_login_is_reported(name, listener, agents):
    for key in ("ANTHROPIC_API_KEY", "GEMINI_API_KEY", "SCRIPTED_KEY"):
        del listener.config.env[key]
    with pytest.raises(TurnError, match="SCRIPTED_KEY" if name == "codex" else "is not logged in") as raised:
        listener.create_driver().run_turn("Work")
    assert raised.value.kind == ("agent_error" if name == "codex" else "authentication")

    (agents.home / ".codex/config.toml").unlink()
    result = probe_agent(listener.config.agent, listener.config.env)
    assert result.version
    assert result.is_usable == (name == "gemini")  # which has no login status command


@pytest.mark.parametrize("name", ["codex"])
def test_codex_keeps_the_users_sandbox_settings_and_the_verbs(listener, agents, tmp_path):
    user_root = tmp_path / "user_root"
    user_root.mkdir()
    config_path = agents.home / ".codex/config.toml"
    config_path.write_text(
        f'sandbox_workspace_write.writable_roots = ["{user_root}"]\n'
        f'shell_environment_policy.inherit = "none"\n{config_path.read_text()}'
    )
    agents.model.script = lambda prompt: [f"touch {user_root}/in {tmp_path}/out", "quest_level complete"]
    listener.create_driver().run_turn("Work")
    assert (user_root / "in").exists()
    assert not (tmp_path / "out").exists()
    assert (listener.config.writable_directories[0] / "calls.log").read_text() == f"{tmp_path} complete\n"


@pytest.mark.parametrize("name", ["gemini"])
def test_gemini_worktree_inherits_trust_from_checkout(listener, agents, tmp_path):
    checkout, worktree = listener.config.workspace, tmp_path / "worktree"
    worktree.mkdir()
    listener.config.env["QUEST_CHECKOUT"] = str(checkout)
    (worktree / "GEMINI.md").write_text("Always mention the heron.\n")
    del listener.config.env["GEMINI_CLI_TRUST_WORKSPACE"]
    listener.config = replace(listener.config, workspace=worktree)

    for rule, expects_instructions in (("DO_NOT_TRUST", False), ("TRUST_FOLDER", True)):
        (agents.home / ".gemini/trustedFolders.json").write_text(json.dumps({str(checkout): rule}))
        listener.session_id = None
        listener.create_driver().run_turn("Work")
        assert ("heron" in agents.model.last_call.body) == expects_instructions


@pytest.mark.parametrize("name", ["opencode"])
def test_agent_that_stops_after_denial_is_prompted_three_times(listener, agents):
    listener.config.env["OPENCODE_CONFIG_CONTENT"] = "{}"  # the user's value overrides quest's default
    agents.model.script = lambda prompt: ["touch denied"]
    listener.create_driver().run_turn("Work")
    first, *follow_ups = agents.model.last_call.prompts
    assert first == "Work"
    assert len(follow_ups) == 3
    assert all("Not today." in prompt for prompt in follow_ups)


@pytest.mark.parametrize("name", ["opencode"])
def test_opencode_subagents_are_disabled(listener, agents):
    listener.create_driver().run_turn("Work")
    tools = {tool["function"]["name"] for tool in json.loads(agents.model.last_call.body)["tools"]}
    assert "bash" in tools
    assert "task" not in tools


@pytest.mark.parametrize("name", ["claude"])
def test_claude_runs_the_verbs_in_its_sandbox(listener, agents, tmp_path):
    (agents.home / ".claude").mkdir()
    sandbox = {"enabled": True, "failIfUnavailable": True, "autoAllowBashIfSandboxed": True}
    (agents.home / ".claude/settings.json").write_text(json.dumps({"sandbox": sandbox}))
    listener.decide_approval = lambda action: PermissionDecision(True)
    agents.model.script = lambda prompt: ["quest_level complete", f"touch {tmp_path}/out"]
    listener.create_driver().run_turn("Work")
    assert (listener.config.writable_directories[0] / "calls.log").read_text() == f"{tmp_path} complete\n"
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "tool", "kind"), [("claude", "Agent", "general-purpose"), ("opencode", "task", "general")]
)
def test_subagent_tokens_are_counted(listener, agents, tool, kind):
    listener.config.env["OPENCODE_PERMISSION"] = '{"bash": "allow", "task": "allow"}'  # enables subagents
    task = {"description": "Help", "prompt": "Help", "subagent_type": kind, "run_in_background": False}
    agents.model.script = lambda prompt: {"Work": [ToolStep(tool, task)], "Help": ["echo helping"]}[prompt]
    listener.decide_approval = lambda action: PermissionDecision(True)
    listener.create_driver().run_turn("Work")
    assert listener.tokens == agents.model.billed_tokens == 4 * TOKENS_PER_CALL
