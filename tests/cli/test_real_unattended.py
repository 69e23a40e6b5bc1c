"""Real agents with default settings, while nobody answers. Only the model is scripted."""

import json
import re
import shutil
import sysconfig
import time
import venv
from contextlib import contextmanager
from subprocess import PIPE, Popen

import psutil
import pytest

from tests.support.harness import get_members, kill_processes, make_levels, wait_until
from tests.support.model_server import HttpErrorStep, ShellStep, TextStep, ToolStep, WriteStep, make_usage_limit_step

pytestmark = pytest.mark.agents

COMPLETE_COMMAND = "quest_level complete"


@pytest.fixture
def model(quest, agents):
    quest.use_agents(agents)
    quest.env["CLAUDE_CODE_OAUTH_TOKEN"] = quest.env.pop("ANTHROPIC_API_KEY")  # only a subscription has usage limits
    for name in ("claude", "codex", "gemini", "opencode"):
        quest.write_file(f".crystl/heroes/{name}.json", {"agent": name})
    agents.model.script = lambda prompt: [COMPLETE_COMMAND]
    return agents.model


def wait_for_limited_hero(quest):
    status = quest.wait_for_status(lambda status: status["heroes"][0]["state"] == "limited")
    return status["heroes"][0]


@contextmanager
def open_codex_thread(quest, thread_id):
    requests = (
        {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "user", "version": "1"}}},
        {"method": "initialized"},
        {"id": 2, "method": "thread/resume", "params": {"threadId": thread_id}},
    )
    with Popen(["codex", "app-server"], env=quest.env, stdin=PIPE, stdout=PIPE, text=True) as process:
        print(*map(json.dumps, requests), sep="\n", file=process.stdin, flush=True)
        assert "result" in next(reply for reply in map(json.loads, process.stdout) if reply.get("id") == 2)
        yield
        process.kill()


def test_claude_and_codex_fix_a_bug_through_a_usage_limit_and_a_crash(quest, model):
    venv.create(quest.root / ".venv", symlinks=True)
    (site_packages,) = quest.root.glob(".venv/lib/*/site-packages")
    (site_packages / "pytest.pth").write_text(sysconfig.get_path("purelib"))
    quest.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    quest.write_file(".gitignore", ".venv/\n__pycache__/\n")
    quest.write_file("calc.py", "def double(a):\n    return a * 3\n")
    quest.write_file("tests/test_add.py", "from calc import double\n\n\ndef test_zero():\n    assert double(0) == 0\n")
    reset_times = []
    edits = {
        "1": "printf 'def test_double():\\n    assert double(2) == 4\\n' >> tests/test_add.py",
        "2": "sed -i 's/a \\* 3/a * 2/' calc.py",
    }

    def respond_to_prompt(prompt):
        level = re.search(r"^Level (\d) of", prompt, re.M)[1]
        if level == "2" and not reset_times:
            reset_times.append(int(time.time()) + 12)
        if level == "2" and time.time() < reset_times[0]:
            return [make_usage_limit_step(reset_times[0])]
        name = re.search(r"it must hold: (.+)", prompt)[1]
        write_command = f"cat > \"$CRYSTL_STAGE_DIR/{name}\" <<'EOF'\nDone.\nEOF"
        read_command = 'cd tests && python -c "print(1)" && ls "$QUEST_INPUTS"/'
        return [edits.get(level, "true"), "python -m pytest -q", read_command, write_command, COMPLETE_COMMAND]

    model.script = respond_to_prompt
    for name, agent in {"tester": "codex", "developer": "claude", "reviewer": "claude", "architect": "codex"}.items():
        quest.write_file(f".crystl/heroes/{name}.json", {"agent": agent})
    quest.commit_all()
    quest("start", "--template", "fix-bug", "--goal", "double(2) is 6.", "--sealed", "--detach")
    quest.wait_for_status(lambda status: reset_times and any(hero["resumes_at"] for hero in status["heroes"]))
    kill_processes(quest.get_coordinator_pid())
    status = quest.run_json("wait")

    assert (status["result"], status["verification"]["state"]) == ("succeeded", "passed")
    assert quest.get_events("approval_requested") == quest.get_events("attempt_failed") == []
    assert [event["resumes_at"] for event in quest.get_events("limit_reached")] == reset_times
    for api in ("anthropic", "responses"):
        assert any(" passed in " in text for call in model.calls if call.api == api for text in call.results)
    assert quest.run_git("diff", "--name-only", "HEAD", status["branch"]).split() == ["calc.py", "tests/test_add.py"]


@pytest.mark.parametrize("hero", ["claude", "codex"])
def test_usage_limit_holds_the_level_and_shows_its_reset_time(hero, quest, model):
    resets_at = int(time.time()) + 3600
    model.script = lambda prompt: [make_usage_limit_step(resets_at)]
    quest.add_script_hero("other", COMPLETE_COMMAND)
    quest.start_detached(make_levels(4), f"{hero},other")
    assert wait_for_limited_hero(quest)["resumes_at"] == resets_at
    assert quest.run_json("status")["level"] == 1
    assert f"{hero} is limited: until" in quest("status").stdout

    quest("pause")
    model.script = lambda prompt: [COMPLETE_COMMAND]
    status = quest.run_json("resume")
    assert [get_members(status, level)[hero]["outcome"] for level in (1, 2, 3, 4)] == ["complete"] * 4


@pytest.mark.parametrize(("hero", "http_status"), [("claude", 529), ("codex", 503), ("gemini", 429), ("opencode", 429)])
def test_failure_of_the_provider_is_a_wait_that_uses_no_retry(hero, http_status, quest, model):
    model.script = lambda prompt: [HttpErrorStep(http_status, {"retry-after": "3600"} if hero == "opencode" else None)]
    quest.start_detached(make_levels(1, retries=0), hero)
    assert wait_for_limited_hero(quest)["resumes_at"]
    model.script = lambda prompt: [COMPLETE_COMMAND]
    if hero == "opencode":
        quest("pause")
    assert quest.run_json("resume")["result"] == "succeeded"


def test_start_and_doctor_say_what_the_sandbox_needs(quest, model):
    programs = quest.output_directory / "programs"
    programs.mkdir()
    for name in ("claude", "bwrap", "git", "sh"):
        (programs / name).symlink_to(shutil.which(name, path=quest.env["PATH"]))
    quest.env["PATH"] = str(programs)
    assert "apt install socat" in quest("doctor").stdout
    assert "apt install socat" in quest("start", "--goal", "Go.", "--heroes", "claude", "--detach").stderr


def test_protocol_is_restated_after_claude_compacts(quest, model):
    """Claude Code compacts when the provider says that the prompt is too long."""
    overflow = {"type": "error", "error": {"type": "invalid_request_error", "message": "prompt is too long"}}
    overflow_steps = [HttpErrorStep(400, body=overflow)]

    def respond_to_prompt(prompt):
        if "Level 3 of" in prompt and overflow_steps:
            return [overflow_steps.pop()]
        return (
            [TextStep("<summary>Work.</summary>")]
            if "summary of the conversation" in prompt
            else ["true", COMPLETE_COMMAND]
        )

    model.script = respond_to_prompt
    quest.run_to_completion(make_levels(4, retries=0), "claude")
    assert len(quest.get_events("session_kept")) == 1
    assert any("Your conversation was compacted" in call.body and "You are claude" in call.body for call in model.calls)
    assert "You are claude" in model.last_call.prompts[-1]


def test_fallback_agent_takes_the_seat_with_its_worktree_and_a_recap(quest, model):
    limit_step = make_usage_limit_step(int(time.time()) + 3600)
    model.script = lambda prompt: (
        ["cat half.txt > whole.txt", COMPLETE_COMMAND]
        if "> $ echo half > half.txt" in prompt
        else ["echo half > half.txt", limit_step]
    )
    quest.write_file(".crystl/config.json", {"fallback_agents": ["codex"]})
    quest.commit_all()
    status = quest.run_to_completion(make_levels(1, retries=0), "claude", "--sealed")
    assert (status["heroes"][0]["agent"], model.last_call.api) == ("codex", "responses")
    assert quest.run_git("show", f"{status['branch']}:whole.txt").strip() == "half"


def test_on_limit_park_stops_at_the_limit(quest, model):
    model.script = lambda prompt: [make_usage_limit_step(int(time.time()) + 3600)]
    status = quest.run_to_completion(make_levels(2), "codex", "--on-limit", "park", expected_exit_code=3)
    assert (status["state"], status["reason_code"], status["blocked"]) == ("parked", "provider_limit", 0)


@pytest.mark.parametrize(
    ("hero", "message"),
    [
        *((hero, "The image is not valid.") for hero in ("claude", "codex", "gemini")),
        ("gemini", "The input token count (1100000) exceeds the maximum number of tokens allowed (1048576)."),
    ],
)
def test_rejected_conversation_is_replaced_with_a_recap(hero, message, quest, model):
    step = HttpErrorStep(400, body={"error": {"code": 400, "type": "invalid_request_error", "message": message}})
    model.script = lambda prompt: (
        [step] if "Level 2 of" in prompt and "cannot be continued" not in prompt else [COMPLETE_COMMAND]
    )
    quest.run_to_completion(make_levels(2, retries=0), hero)
    (prompt,) = model.last_call.prompts
    assert prompt.startswith(f"You are {hero}")
    assert "> ── level 1, attempt 1" in prompt


def test_rejection_after_the_check_in_does_not_repeat_the_level(quest, model):
    model.script = lambda prompt: ["echo x >> runs", COMPLETE_COMMAND, HttpErrorStep(400)]
    quest.run_to_completion(make_levels(1), "claude")
    assert (quest.root / "runs").read_text() == "x\n"


def test_thread_that_is_open_elsewhere_parks_the_run_and_is_kept(quest, model):
    model.script = lambda prompt: ["quest_level complete --blocked 'Which one?'"]
    quest.run_to_completion(make_levels(1, on_blocked="park"), "codex", expected_exit_code=3)
    model.script = lambda prompt: [COMPLETE_COMMAND]
    (session,) = quest.get_events("session_kept")
    with open_codex_thread(quest, session["session"]):
        assert "open in another program" in quest.run_json("resume", expected_exit_code=3)["reason"]
    quest("resume")
    assert quest.get_events("session_kept") == [session]
    assert len(model.last_call.prompts) == 2


@pytest.mark.parametrize("hero", ["claude", "codex"])
@pytest.mark.parametrize("path", [".crystl/config.json", "../outside"])
def test_sandboxed_command_cannot_write_the_settings_or_outside(hero, path, quest, model, agents):
    config_path = agents.home / ".codex/config.toml"
    config_path.write_text(f'sandbox_mode = "danger-full-access"\n{config_path.read_text()}')
    model.script = lambda prompt: [f"echo '{{}}' > {path}", "echo x > inside", COMPLETE_COMMAND]
    quest.commit_all()
    quest.run_to_completion(make_levels(1), hero, "--approvals", "deny")
    assert (quest.root / "inside").exists()
    assert not (quest.root / path).exists()
    assert quest.run_git("status", "--porcelain", "--", ":!.crystl").split() == ["??", "inside"]


@pytest.mark.parametrize("is_sealed", [True, False])
def test_killed_sandbox_leaves_no_placeholder(is_sealed, quest, model):
    model.script = lambda prompt: ["touch started; sleep 600"]
    quest.commit_all()
    quest.start_detached(make_levels(1), "claude", *["--sealed"] * is_sealed)
    workspace = quest.root / quest.run_json("status")["heroes"][0]["workspace"]
    wait_until((workspace / "started").exists)
    kill_processes(*(pid for pid in quest.list_processes() if "claude" in psutil.Process(pid).name()))
    model.script = lambda prompt: [COMPLETE_COMMAND]
    quest("pause")
    status = quest.run_json("resume")
    command = ("diff", "--name-only", "HEAD", status["branch"]) if is_sealed else ("ls-files", "-o", ":!.crystl")
    assert quest.run_git(*command).split() == ["started"]


def test_ask_rules_and_safety_checks_reach_the_user_and_the_summary(quest, model, agents):
    (agents.home / ".claude").mkdir(exist_ok=True)
    rules = {"permissions": {"ask": ["Edit(./.env)", "Bash(touch:*)"]}}
    (agents.home / ".claude/settings.json").write_text(json.dumps(rules))
    unparsable = "for name in $(echo touched); do touch $name; done"
    paths = [quest.root / name for name in (".env", ".husky/pre-commit", "touched")]
    model.script = lambda prompt: [
        *(WriteStep(path, "x\n") for path in paths[:2]),
        "touch touched",
        unparsable,
        COMPLETE_COMMAND,
    ]
    quest.run_to_completion(make_levels(1), "claude", "--approvals", "deny")
    assert not any(path.exists() for path in paths)
    assert re.search(r"Denied requests:\n.*\.env.*\n.*pre-commit.*\n.*touch touched", quest("status").stdout)


@pytest.mark.parametrize("hero", ["claude", "codex"])
def test_prefix_covers_only_simple_commands_that_start_with_it(hero, quest, model):
    commands = ["mkdir -p a", "mkdir -p b 'c d'", "mkdir -p e; touch f"]
    model.script = lambda prompt: [*(ShellStep(command, escalate=True) for command in commands), COMPLETE_COMMAND]
    quest.start_detached(make_levels(1), hero)
    (request,) = wait_until(lambda: quest.run_json("approvals"))
    assert "It runs outside the sandbox.\nReason: Scripted" in request["detail"]
    assert "first words" in quest("approve", request["id"], "--prefix", "rm", expected_exit_code=2).stderr
    quest("approve", request["id"], "--prefix", "mkdir -p")
    (request,) = wait_until(lambda: quest.run_json("approvals"))
    quest("deny", request["id"])
    quest("wait")
    assert [(quest.root / name).exists() for name in ("a", "c d", "e", "f")] == [True, True, False, False]


def test_codex_request_shows_its_directory(quest, model):
    arguments = {"cmd": "rm -rf build", "workdir": str(quest.output_directory), "justification": "Tidy"}
    model.script = lambda prompt: [ToolStep("exec_command", arguments | {"sandbox_permissions": "require_escalated"})]
    quest.start_detached(make_levels(1), "codex")
    (request,) = wait_until(lambda: quest.run_json("approvals"))
    assert f"Directory: {quest.output_directory}\nIt runs outside the sandbox.\nReason: Tidy" in request["detail"]


def test_claude_waits_for_its_subagent_and_is_offered_no_worktree(quest, model):
    task = ToolStep("Agent", {"description": "Help", "prompt": "Help", "subagent_type": "general-purpose"})
    model.script = lambda prompt: ["sleep 2; echo x > helped"] if prompt == "Help" else [task, COMPLETE_COMMAND]
    quest.run_to_completion(make_levels(1, retries=0, verify="test -e helped"), "claude")
    assert not quest.get_events("verify_failed")
    assert "EnterWorktree" not in [tool["name"] for tool in json.loads(model.last_call.body)["tools"]]


def test_protocol_is_restated_after_codex_compacts(quest, model, agents):
    config_path = agents.home / ".codex/config.toml"
    config_path.write_text(f"model_auto_compact_token_limit = 1\n{config_path.read_text()}")
    model.script = lambda prompt: [COMPLETE_COMMAND if "was compacted" in prompt else "true"]
    quest.run_to_completion(make_levels(1, retries=0), "codex")
    assert any("was compacted" in text and "You are codex" in text for call in model.calls for text in call.prompts)


@pytest.mark.parametrize("hero", [{"agent": "claude"}, {"agent": "codex", "model": "gpt-5"}])
def test_cost_cap_parks_the_run_during_a_turn(hero, quest, model):
    quest.write_file(".crystl/heroes/spender.json", hero)
    model.script = lambda prompt: [*["quest_level status"] * 200, COMPLETE_COMMAND]
    status = quest.run_to_completion(make_levels(1), "spender", "--max-cost", "0.002", expected_exit_code=3)
    assert (status["reason_code"], status["level"]) == ("cost_budget", 1)
    assert 0.002 <= status["cost"] < 0.05
    model.script = lambda prompt: [COMPLETE_COMMAND]
    assert quest.run_json("resume", "--max-cost", "none")["cost_budget"] is None


def test_unknown_price_and_unknown_fallback_are_refused_at_the_start(quest, model):
    start = ("start", "--goal", "Go.", "--heroes", "codex")
    assert "'scripted' of codex has no known price" in quest(*start, "--max-cost", "5", expected_exit_code=2).stderr
    quest.write_file(".crystl/config.json", {"fallback_agents": ["gemeni"]})
    assert "There is no agent named 'gemeni'" in quest(*start, expected_exit_code=2).stderr
    assert quest.run_json("runs") == []
