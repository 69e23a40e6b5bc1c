"""Complete quests on real agent programs. Only the model is scripted."""

import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.support.harness import get_members, kill_processes, make_levels, wait_until
from tests.support.model_server import TOKENS_PER_CALL, HttpErrorStep, ReadStep, ShellStep, TextStep, WriteStep

pytestmark = pytest.mark.agents

COMPLETE_COMMAND = "quest_level complete"
AGENT_NAMES = ["claude", "codex", "gemini", "opencode"]


@pytest.fixture
def model(quest, agents):
    """The scripted model. Also defines one hero per agent, with the agent's name."""
    quest.use_agents(agents)
    for name in AGENT_NAMES:
        quest.write_file(f".crystl/heroes/{name}.json", {"agent": name})
    return agents.model


def parse_levels(prompts):
    return [int(number) for prompt in prompts for number in re.findall(r"^Level (\d+) of", prompt, re.M)]


def make_write_steps(prompt):
    """Return a step for each artifact that `prompt` requires."""
    stage_directory = Path(re.search(r"\(\$CRYSTL_STAGE_DIR\): (.+)", prompt)[1])
    names = re.search(r"it must hold: (.+)", prompt)[1].split(", ")
    return [WriteStep(stage_directory / name, f"This is {name}.\n") for name in names]


def test_three_claude_seats_each_keep_one_conversation_across_levels(quest, model):
    model.script = lambda prompt: [
        f'echo "$QUEST_HERO {parse_levels([prompt])[0]}" > "$CRYSTL_STAGE_DIR/notes.md"',
        COMPLETE_COMMAND,
    ]
    levels = make_levels(3, accept={"non_empty": ["notes.md"]})
    status = quest.run_to_completion(levels, "claude:3", "--approvals", "auto")

    for level in (1, 2, 3):
        for hero, member in get_members(status, level).items():
            assert (member["outcome"], member["by"], member["attempts"]) == ("complete", "hero", 1)
            assert Path(member["dir"], "notes.md").read_text() == f"{hero} {level}\n"
    conversations = [call.prompts for call in model.calls if parse_levels(call.prompts) == [1, 2, 3]]
    assert {re.search(r"You are ([\w-]+)", prompts[0])[1] for prompts in conversations} == set(get_members(status))
    assert not any("You are" in prompt for prompts in conversations for prompt in prompts[1:])
    assert len(quest.get_events("host_started")) == 3
    assert status["tokens"] == model.billed_tokens == 27 * TOKENS_PER_CALL
    assert status["cost"] > 0
    assert quest.list_processes() == []


def test_sealed_party_of_three_vendors_clears_after_conflict_and_failed_verify(quest, model):
    def respond_to_prompt(prompt):
        edits = {
            1: 'echo "value = 1" > "$QUEST_HERO.py"',
            2: "[ $QUEST_HERO = claude ] || echo \"name = '$QUEST_HERO'\" > shared.py; "
            'echo "value += 1" >> "$QUEST_HERO.py"',
            3: '[ $QUEST_HERO = codex ] || echo "value += 1" >> "$QUEST_HERO.py"',
        }
        if "conflicts with the party's in shared.py" in prompt:
            edit = "grep -q '^<<<<<<<' shared.py && echo \"name = 'both'\" > shared.py"
        elif "codex has 2" in prompt:
            edit = '[ $QUEST_HERO != codex ] || echo "value += 1" >> codex.py'
        else:
            edit = edits[parse_levels([prompt])[0]]
        return [edit, COMPLETE_COMMAND]

    model.script = respond_to_prompt
    quest.write_file("shared.py", "name = None\n")
    quest.write_file(
        "check.py",
        "for hero in ('claude', 'codex', 'gemini'):\n"
        "    assert (value := __import__(hero).value) == 3, f'{hero} has {value}'\n",
    )
    check_command = f"{sys.executable} -B check.py"
    quest.commit_all()
    levels = [*make_levels(2), *make_levels(1, verify=check_command)]
    status = quest.run_to_completion(levels, "claude,codex,gemini", "--sealed", "--approvals", "auto")

    [conflict] = quest.get_events("merge_conflicted")
    assert (conflict["level"], conflict["files"]) == (2, ["shared.py"])
    assert [event["level"] for event in quest.get_events("verify_failed")] == [3]
    assert quest.get_events("attempt_failed") == []
    tokens_by_api = Counter()
    for call in model.calls:
        tokens_by_api[call.api] += call.tokens
    expected_tokens = [tokens_by_api[api] for api in ("anthropic", "responses", "gemini")]
    assert [hero["tokens"] for hero in status["heroes"]] == expected_tokens
    assert status["tokens"] == sum(level["tokens"] for level in status["levels"]) == model.billed_tokens

    assert not (quest.root / "claude.py").exists()
    quest("merge")
    subprocess.run(check_command, shell=True, cwd=quest.root, check=True)
    assert (quest.root / "shared.py").read_text() == "name = 'both'\n"


def test_edits_and_verbs_need_no_approval_with_default_agent_settings(quest, model):
    def respond_to_prompt(prompt):
        hero = re.search(r"You are (\w+)", prompt)[1]
        verbs = f"quest_claim {hero}.txt && quest_msg you 'hello from {hero}' && quest_level status"
        return [verbs, WriteStep(quest.root / f"{hero}.txt", "work\n"), *make_write_steps(prompt), COMPLETE_COMMAND]

    model.script = respond_to_prompt
    quest.write_file(".crystl/config.json", {"approval_timeout": "1s"})
    levels = make_levels(1, accept={"non_empty": ["notes.md"]}, retries=0)
    status = quest.run_to_completion(levels, ",".join(AGENT_NAMES))

    assert quest.get_events("approval_requested") == []
    assert sorted(path.stem for path in quest.root.glob("*.txt")) == AGENT_NAMES
    texts = sorted(event["text"] for event in quest.get_events("message_sent"))
    assert texts == [f"hello from {name}" for name in AGENT_NAMES]
    assert status["tokens"] == model.billed_tokens
    assert quest.list_processes() == []


def test_agent_without_check_in_gets_one_reminder(quest, model):
    quest.write_file(".crystl/heroes/silent.json", {"agent": "codex"})
    model.script = lambda prompt: (
        [f'[ "$QUEST_HERO" = silent ] || {COMPLETE_COMMAND}'] if "not checked in" in prompt else [TextStep("All done!")]
    )
    status = quest.run_to_completion(make_levels(1, retries=0), "codex,silent", expected_exit_code=3)

    assert [(member["outcome"], member["by"], member["attempts"]) for member in get_members(status).values()] == [
        ("complete", "hero", 1),
        ("blocked", "coordinator", 1),
    ]
    assert Counter(len(call.prompts) for call in model.calls if not call.results) == {1: 2, 2: 2}


def test_coordinator_crash_repeats_no_model_call_and_pause_keeps_conversation(quest, model):
    wait_template = 'touch "$OUT/waiting-{0}"; until [ -e "$OUT/go-{0}" ]; do sleep 0.05; done'
    model.script = lambda prompt: [
        ShellStep(wait_template.format(parse_levels([prompt])[0]), escalate=True),
        COMPLETE_COMMAND,
    ]
    quest.start_detached(make_levels(2), "claude", "--approvals", "auto")

    wait_until((quest.output_directory / "waiting-1").exists)
    kill_processes(quest.get_coordinator_pid())
    quest.set_flag("go-1")
    wait_until((quest.output_directory / "waiting-2").exists)
    call_positions = [(parse_levels(call.prompts), len(call.results)) for call in model.calls]
    assert call_positions == [([1], 0), ([1], 1), ([1], 2), ([1, 2], 0)]

    quest("pause")
    assert quest.list_processes() == []
    quest.set_flag("go-2")
    status = quest.run_json("resume")
    assert parse_levels(model.last_call.prompts) == [1, 2, 2]
    assert status["tokens"] == model.billed_tokens


def test_every_agent_resumes_its_conversation_after_pause_between_levels(quest, model):
    model.script = lambda prompt: [*make_write_steps(prompt), COMPLETE_COMMAND]
    quest.add_script_hero("slow", f"await go; {COMPLETE_COMMAND}")
    agent_levels = make_levels(1, roster=AGENT_NAMES, accept={"non_empty": ["notes.md"]}, retries=0)
    levels = [*agent_levels, *make_levels(1, roster=["slow"]), *agent_levels]
    quest.start_detached(levels, ",".join([*AGENT_NAMES, "slow"]))
    wait_until(lambda: len(quest.get_events("turn_ended")) == len(AGENT_NAMES), timeout_seconds=180)
    quest("pause")
    quest.set_flag("go")

    assert quest.run_json("resume")["tokens"] == model.billed_tokens
    assert list({call.api: parse_levels(call.prompts) for call in model.calls}.values()) == [[1, 3]] * 4


def test_idle_hero_makes_no_model_call_until_direct_message(quest, model):
    model.script = lambda prompt: ["quest_msg you pong"] if "ping" in prompt else [COMPLETE_COMMAND]
    quest.add_script_hero("slow", f"await go-$QUEST_LEVEL; {COMPLETE_COMMAND}")
    quest.start_detached([*make_levels(1, roster=["claude"]), *make_levels(3, roster=["slow"])], "claude,slow")
    quest.wait_for_status(lambda status: (status["level"], status["heroes"][0]["state"]) == (2, "idle"))

    quest("msg", "all", "no need to wake for this")
    quest.set_flag("go-2")
    quest.set_flag("go-3")
    quest.wait_for_status(lambda status: status["level"] == 4)
    assert len(model.calls) == 2

    quest("msg", "claude", "ping")
    wait_until(lambda: len(model.calls) == 4)
    quest.set_flag("go-4")
    assert quest.run_json("wait")["tokens"] == model.billed_tokens == 4 * TOKENS_PER_CALL
    _, mail_prompt = model.last_call.prompts
    assert "no need to wake for this\nFrom the user: ping" in mail_prompt
    assert quest.get_events("message_sent")[-1]["text"] == "pong"


def test_expired_login_is_reported_and_parks_run_until_resume(quest, model):
    model.script = lambda prompt: [HttpErrorStep(401)]
    status = quest.run_to_completion(make_levels(2), "claude,codex", expected_exit_code=3)

    assert status["state"] == "parked"
    assert (status["reason_code"], status["level"], status["blocked"]) == ("agent_unavailable", 1, 0)
    assert "is not logged in, or its login has expired" in quest("status").stdout
    assert quest.list_processes() == []

    model.script = lambda prompt: [COMPLETE_COMMAND]
    assert quest.run_json("resume")["state"] == "cleared"


def test_expired_login_is_reported_while_agent_retries(quest, model):
    del quest.env["CLAUDE_CODE_MAX_RETRIES"]
    model.script = lambda prompt: [HttpErrorStep(401)]
    quest.start_detached(make_levels(1), "claude")
    status = quest.wait_for_status(lambda status: status["heroes"][0]["trouble"])
    assert status["heroes"][0]["trouble"].startswith("claude is not logged in")
    assert (status["state"], get_members(status)["claude"]["attempts"]) == ("running", 1)


@pytest.mark.parametrize("hero", ["claude", "codex"])
def test_token_budget_interrupts_turn_and_usage_survives_restart(hero, quest, model):
    model.script = lambda prompt: [*["quest_level status"] * 200, COMPLETE_COMMAND]
    token_budget = 3 * TOKENS_PER_CALL
    parked_status = quest.run_to_completion(make_levels(1), hero, "--tokens", token_budget, expected_exit_code=3)

    assert (parked_status["state"], get_members(parked_status)[hero]["outcome"]) == ("parked", None)
    assert "token budget is spent" in parked_status["reason"]
    assert token_budget <= parked_status["tokens"] <= model.billed_tokens < 100 * TOKENS_PER_CALL
    assert quest.list_processes() == []

    quest("daemon", "stop")
    tokens_before = model.billed_tokens
    assert "budget is spent" in quest("resume", expected_exit_code=2).stderr
    model.script = lambda prompt: [COMPLETE_COMMAND]
    cleared_status = quest.run_json("resume", "--tokens", 1_000_000)
    added_tokens = cleared_status["tokens"] - parked_status["tokens"]
    assert added_tokens == model.billed_tokens - tokens_before == 2 * TOKENS_PER_CALL


def test_quest_master_creates_and_revises_plan_that_party_runs(quest, model):
    def respond_to_prompt(prompt):
        if "Author the levels" in prompt:
            return [
                "quest_level add Build --roster codex --brief-file - <<'END'\nBuild it.\nIt costs $5.\nEND",
                "quest_level add Polish 'Polish it.' --roster codex && quest_level ready",
            ]
        if "The user says: end with a review" in prompt:
            return ["quest_level edit 2 --title Review --roster claude", "quest_level ready"]
        return [COMPLETE_COMMAND]

    model.script = respond_to_prompt
    plan = quest.run_json("plan", "Add a greeting")
    assert (plan["state"], [level["title"] for level in plan["levels"]]) == ("ready", ["Build", "Polish"])
    assert "○ 2. Review" in quest("plan", "--revise", "end with a review").stdout

    status = quest.run_json("start")
    assert (status["state"], status["goal"]) == ("cleared", "Add a greeting")
    assert status["levels"][0]["brief"] == "Build it.\nIt costs $5."
    assert [list(get_members(status, level)) for level in (1, 2)] == [["codex"], ["claude"]]


def test_builtin_questline_passes_artifacts_between_levels(quest, model):
    def respond_to_prompt(prompt):
        inputs_match = re.search(r"Your inputs are in (.+) \(\$QUEST_INPUTS\): (.+)", prompt)
        read_steps = (
            [ReadStep(Path(inputs_match[1], name)) for name in inputs_match[2].split(", ")] if inputs_match else []
        )
        return [*read_steps, *make_write_steps(prompt), COMPLETE_COMMAND]

    model.script = respond_to_prompt
    quest.write_file(".crystl/config.json", {"approval_timeout": "1s"})
    stdout = quest("start", "--template", "fix-bug", "--goal", "Totals are off by one").stdout

    assert "Fix a bug: cleared. 4 of 4 levels cleared" in stdout
    assert Path(re.search(r"Results:\n  (.+)", stdout)[1]).read_text() == "This is fix-report.md.\n"
    files_read = re.findall(r"This is (\w+)\.md", "".join(model.last_call.results))
    assert files_read == ["reproduction", "diagnosis", "findings", "findings"]
    assert quest.get_events("approval_requested") == quest.get_events("attempt_failed") == []


def test_agents_use_their_worktrees_venv_and_keep_their_process_when_their_servers_are_terminated(quest, model):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", quest.root / ".venv"], check=True)
    report = 'echo "$PWD $(python -c "import sys; print(sys.prefix)")" > "$QUEST_HERO.txt"'
    server = "nohup sleep 987 > /dev/null 2>&1 &"
    model.script = lambda prompt: [f"{report}; {server} sleep 0.2", COMPLETE_COMMAND]
    quest.write_file(".gitignore", ".venv\n")
    quest.commit_all()
    levels = make_levels(2, verify="! pgrep -fx 'sleep 987'", retries=0)
    status = quest.run_to_completion(levels, ",".join(AGENT_NAMES), "--sealed", "--approvals", "auto")
    for hero in status["heroes"]:
        expected = f"{hero['workspace']} {hero['workspace']}/.venv"
        assert quest.run_git("show", f"{status['branch']}:{hero['name']}.txt") == expected
    assert len(quest.get_events("host_started")) == len(AGENT_NAMES)
    assert not any(word in quest("logs").stdout for word in ("exited", "killed", "resum"))


@pytest.mark.parametrize("is_trusted", [True, False])
def test_codex_worktree_inherits_trust_from_checkout(quest, agents, model, is_trusted):
    quest.write_file(".codex/config.toml", 'developer_instructions = "Always mention the heron."\n')
    with (agents.home / ".codex/config.toml").open("a") as config:
        config.write(f'\n[projects."{quest.root}"]\ntrust_level = "trusted"\n' * is_trusted)
    model.script = lambda prompt: [COMPLETE_COMMAND]
    quest.commit_all()
    quest.run_to_completion(make_levels(1), "codex", "--sealed")
    assert ("heron" in model.last_call.body) == is_trusted
