"""Tasks, status and approvals from the chat."""

from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cli.telegram.chat import split_message
from tests.support.bot_api import CHAT_ID, FakeBotApiError
from tests.support.harness import kill_processes, wait_until
from tests.support.model_server import ToolStep
from tests.support.team import configure_builtin_agent, make_artifact_steps, write_single_stage_workflow


@pytest.fixture
def start_write_task(quest, team, api, start_bot):
    """A function that starts a task whose hero requests approval to write `text` to notes.txt. It returns the bot."""

    def start_task(text):
        write_single_stage_workflow(quest)
        write_step = ToolStep("repo_writer", {"path": "notes.txt", "content": text})
        team.script = lambda prompt: [write_step, *make_artifact_steps(prompt)]
        bot = start_bot()
        api.send_user_message("/run chore Take notes")
        return bot

    return start_task


def wait_for_buttons(api):
    return wait_until(lambda: [message for message in api.sent_messages if message.buttons])[0]


def test_plain_text_is_routed_run_and_delivered(quest, team, api, start_bot):
    write_single_stage_workflow(quest)
    team.script = partial(make_artifact_steps, route={"workflow": "chore", "why": "An odd job."})
    start_bot()
    api.send_user_message("Tidy the *shed_")
    assert "# done.md\nBy work." in api.wait_for_message("): cleared.").text
    (record,) = quest.run_json("report", "weekly")["runs"]
    run = record["run_id"]
    assert (record["task"]["prompt"], record["task"]["metadata"]["source"]) == ("Tidy the *shed_", "telegram")
    api.wait_for_message(f"The CEO picks chore: An odd job.\nStarted chore as run {run}.")
    api.send_user_message("/Status@some_bot")
    api.wait_for_message(f"{run} chore: cleared")
    api.send_user_message(f"/status {run[:5]}")
    wait_until(lambda: len(api.find_messages("By work.")) == 2)
    assert len(api.sent_messages) == 4


def test_requests_that_start_nothing_get_an_explanation(quest, api, start_bot):
    start_bot()
    for text, expected in [
        ("Login crashes", "The likely ones:\n  bug_triage"),
        ("/run nonsense Do it", "no workflow named 'nonsense'"),
        ("/status fff", "no run 'fff'"),
        ("/approve", "Give a request's id"),
        ("/approvals", "Nothing is waiting"),
        ("/workflows", "lead_followup: "),
        ("/start", "/run WORKFLOW TEXT"),
    ]:
        api.send_user_message(text)
        api.wait_for_message(expected)
    assert quest.run_json("runs") == []


def test_only_the_configured_chat_can_approve_and_only_once(quest, api, start_write_task):
    start_write_task("<b>_unclosed *markup\n")
    request_message = wait_for_buttons(api)
    assert "+<b>_unclosed *markup" in request_message.text
    api.press_button(request_message, "Approve", chat_id=666)
    api.send_user_message("/run chore Mischief", chat_id=666)
    api.wait_until_updates_consumed()
    assert len(quest.run_json("approvals")) == 1

    api.press_button(request_message, "Approve")
    wait_until(lambda: not request_message.buttons)
    api.wait_for_message("): cleared.")
    assert (quest.root / "notes.txt").exists()
    (decision,) = quest.get_events("approval_decided")
    assert decision["by"] == f"Tester (Telegram user {CHAT_ID})"
    api.send_user_message(f"/deny {decision['id']}")
    api.wait_for_message("already approved")
    assert len(quest.run_json("runs")) == 1
    assert {message.chat_id for message in api.sent_messages} == {CHAT_ID}


def test_button_works_after_a_bot_restart(quest, api, start_bot, start_write_task):
    bot = start_write_task("hello\n")
    request_message = wait_for_buttons(api)
    kill_processes(bot.pid)
    api.press_button(request_message, "Deny")
    start_bot()
    api.wait_for_message("was denied by Tester")
    api.wait_for_message("): cleared.")
    assert not (quest.root / "notes.txt").exists()
    assert len(quest.run_json("runs")) == 1


@pytest.mark.parametrize(("line_count", "as_file"), [(300, False), (3000, True)])
def test_long_approval_request_arrives_complete_before_its_buttons(api, start_write_task, line_count, as_file):
    start_write_task("".join(f"🐉🐉🐉🐉 line {number}\n" for number in range(line_count)))
    request_message = wait_for_buttons(api)
    messages = api.sent_messages[: api.sent_messages.index(request_message) + 1]
    combined_text = "".join(message.text for message in messages)
    assert all(f"+🐉🐉🐉🐉 line {number}" in combined_text for number in range(line_count))
    assert any(message.is_file for message in messages) == as_file
    assert 400 not in [status for *_, status in api.calls]


def test_rejected_markup_falls_back_to_terminal_instructions(quest, api, start_write_task):
    api.fault_injector = lambda _, parameters: (
        "reply_markup" in parameters and FakeBotApiError(400, "Bad Request: can't parse markup")
    )
    start_write_task("hello\n")
    fallback_message = api.wait_for_message("developer asks to use repo_writer")
    approval_id = quest.run_json("approvals")[0]["id"]
    assert f"quest approve {approval_id}" in fallback_message.text
    quest("approve", approval_id)
    api.wait_for_message("(terminal)")
    api.wait_for_message("): cleared.")


def test_approval_that_expires_during_an_outage_is_reported_as_denied(quest, team, api, start_write_task):
    configure_builtin_agent(quest, team, approval_timeout="1s")
    api.fault_injector = lambda method, _: method == "sendMessage" and FakeBotApiError(502)
    start_write_task("hello\n")
    wait_until(lambda: [run for run in quest.run_json("runs") if run["state"] == "cleared"])
    api.fault_injector = lambda *_: None
    api.wait_for_message("request to use repo_writer, was denied by coordinator: nobody answered")
    assert not (quest.root / "notes.txt").exists()


def test_received_task_survives_a_crash_and_starts_once(quest, api, start_bot):
    write_route = """echo '{"workflow": "chore", "why": "So."}' > "$CRYSTL_STAGE_DIR/route.json\""""
    quest.add_script_hero("ceo", f"note routing; await go; {write_route}; quest stage complete")
    quest.add_script_hero("worker", 'echo done > "$CRYSTL_STAGE_DIR/done.md"; quest stage complete')
    write_single_stage_workflow(quest, hero="worker")
    bot = start_bot()
    api.send_user_message("Tidy up")
    wait_until(quest.read_notes)
    api.send_user_message("/approvals")
    api.wait_for_message("Nothing is waiting")  # slow routing blocks no other command
    kill_processes(bot.pid)
    quest.set_flag("go")
    start_bot()
    api.wait_for_message("): cleared.")
    assert [run["kind"] for run in quest.run_json("runs")].count("task") == 1


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(["a", "é", "🐉", "\n", " ", "word\n"]), st.integers(1, 5000)), max_size=6))
def test_parts_fit_and_lose_only_whitespace(segments):
    text = "".join(piece * repeat_count for piece, repeat_count in segments)
    parts = list(split_message(text))
    assert all(part.strip() and len(part.encode("utf-16-le")) <= 2 * 4096 for part in parts)
    assert "".join("".join(parts).split()) == "".join(text.split())
