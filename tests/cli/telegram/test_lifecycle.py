"""The bot through outages, crashes and restarts, and its supervision by the coordinator."""

import json
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.bot_api import BOT_SECRET, BOT_TOKEN, CHAT_ID, FakeBotApiError
from tests.support.harness import QuestHarness, is_process_alive, kill_processes, make_levels, wait_until
from tests.support.sequences import make_trigger_overdue


@pytest.fixture(autouse=True)
def heroes(quest):
    quest.add_script_hero("good", "env; quest_level complete")  # an inherited token would appear in its log
    quest.add_script_hero("bad", "exit 1")


def list_supervised_bots(quest):
    pids = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cmdline()[-3:] == [str(quest.root), "telegram", "--attend"]:
                pids.append(process.pid)
    return pids


def list_reported_states(api):
    return [message.text.partition("(run ")[2].partition(".")[0] for message in api.find_messages("(run ")]


def test_outage_and_restarts_delay_no_run_and_lose_no_notification(quest, api, start_bot):
    quest.run_to_completion(make_levels(1), "good")  # before the bot first starts
    bot = start_bot()
    api.send_user_message("/status")
    api.wait_for_message("Q: cleared")
    api.fault_injector = lambda *_: FakeBotApiError(502)
    outage_run = quest.run_to_completion(make_levels(1), "good")["run"]
    wait_until(lambda: ("sendMessage", 502) in [call[1:] for call in api.calls])
    kill_processes(bot.pid)
    assert "Cannot reach /bot4242:<token>/" in (stderr := bot.stderr.read())
    assert BOT_SECRET not in stderr
    offline_run = quest.run_to_completion(make_levels(1, retries=0), "bad", expected_exit_code=3)["run"]
    quest("daemon", "stop")

    api.fault_injector = lambda *_: None
    start_bot()
    api.wait_for_message("parked")
    quest("abort")
    api.wait_for_message("aborted")
    assert list_reported_states(api) == [
        f"{outage_run}): cleared",
        f"{offline_run}): parked",
        f"{offline_run}): aborted",
    ]


@pytest.mark.parametrize(
    ("fault", "min_delay_seconds"),
    [
        (FakeBotApiError(429, "Too Many Requests", {"retry_after": 2}), 2),
        (FakeBotApiError(400, "Bad Request: chat not found"), 0),
        (FakeBotApiError(403, "Forbidden: bot was blocked by the user"), 0),
    ],
)
def test_rejected_message_is_retried_in_full(quest, api, start_bot, fault, min_delay_seconds):
    faults = [fault, fault]
    api.fault_injector = lambda method, _: method == "sendMessage" and faults and faults.pop()
    start_bot()
    quest.run_to_completion(make_levels(1), "good")
    assert "1 of 1 level cleared" in api.wait_for_message("cleared").text
    first_time, second_time = wait_until(lambda: [time for time, method, _ in api.calls if method == "sendMessage"])[:2]
    assert second_time - first_time >= min_delay_seconds


def test_coordinator_runs_one_bot_while_the_config_enables_it(quest, api):
    quest.write_file(".crystl/config.json", {"telegram": {"enabled": True, "bot_token": "", "chat_id": ""}})
    quest.run_to_completion(make_levels(1), "good")
    api.wait_for_message("cleared")
    assert "already running" in quest("telegram", expected_exit_code=1).stderr

    for get_pid in (lambda: list_supervised_bots(quest)[0], quest.get_coordinator_pid):
        (bot,) = list_supervised_bots(quest)
        kill_processes(get_pid())
        wait_until(lambda bot=bot: len(bots := list_supervised_bots(quest)) == 1 and bots != [bot])
        reply_count = len(api.find_messages("Q: cleared"))
        api.send_user_message("/status")
        wait_until(lambda reply_count=reply_count: len(api.find_messages("Q: cleared")) > reply_count)
        api.wait_until_updates_consumed()

    quest.write_file(".crystl/config.json", {"telegram": {"enabled": False}})
    wait_until(lambda: not list_supervised_bots(quest))


def test_scheduled_job_is_approved_from_the_chat_and_its_failure_is_reported(quest, api):
    quest.write_file(".crystl/config.json", {"telegram": {"enabled": True}})
    quest.write_file("scripts/backup.sh", "echo 'disk is full'; exit 7")
    quest("schedule", "add", "--cron", "0 0 1 1 *", "--script", "scripts/backup.sh", "--requires-approval")
    make_trigger_overdue(quest, "job/backup")
    api.press_button(api.wait_for_message("Start the job backup"), "Approve")
    assert "disk is full" in api.wait_for_message("): failed.").text


def test_coordinator_without_telegram_does_not_load_pydantic(quest):
    quest.write_file(".crystl/config.json", {"approval_timeout": "1m"})
    quest.add_script_hero("slow", "note begun; await never")
    quest.start_detached(make_levels(1), "slow")
    wait_until(quest.read_notes)
    assert not [
        mapping for mapping in psutil.Process(quest.get_coordinator_pid()).memory_maps() if "pydantic" in mapping.path
    ]


def test_bots_exit_with_a_stopped_coordinator_and_do_not_restart_it(quest, api, start_bot):
    quest.write_file(".crystl/config.json", {"telegram": {"enabled": True}})
    quest.add_script_hero("slow", "await never")
    bot = start_bot()
    wait_until(lambda: "waits for it to stop" in quest.project.coordinator_log_path.read_text())
    (waiting_bot,) = list_supervised_bots(quest)
    quest.start_detached(make_levels(1), "slow")
    quest("daemon", "stop")
    assert bot.wait() == 0
    assert not is_process_alive(waiting_bot)
    assert quest.get_coordinator_pid() is None
    start_bot()
    api.wait_for_message("The coordinator was stopped.")


def test_one_token_serves_one_project_at_a_time(quest, api, start_bot, tmp_path):
    start_bot()
    other = QuestHarness(tmp_path / "other")
    other.env = quest.env
    assert f"already running, for {quest.root}" in other("telegram", expected_exit_code=1).stderr


def test_account_is_never_read_from_the_project_config(quest, api, start_bot):
    account = {"bot_token": BOT_TOKEN, "chat_id": CHAT_ID, "base_url": api.env["QUEST_TELEGRAM_BASE_URL"]}
    del quest.env["QUEST_TELEGRAM_BOT_TOKEN"], quest.env["QUEST_TELEGRAM_CHAT_ID"]
    quest.write_file(".crystl/config.json", {"telegram": account})
    stderr = quest("telegram", expected_exit_code=2).stderr
    assert "project's config" in stderr
    assert BOT_SECRET not in stderr

    user_config = Path(quest.env["HOME"], ".config/quest/config.json")
    user_config.parent.mkdir(parents=True)
    user_config.write_text(json.dumps({"telegram": account}), encoding="utf-8-sig")
    quest.write_file(".crystl/config.json", {"telegram": {"chat_id": 666}})
    start_bot()
    api.send_user_message("/status")
    assert api.wait_for_message("Nothing has run").chat_id == CHAT_ID


def test_rejected_token_is_reported_but_not_printed(quest, api):
    quest.env["QUEST_TELEGRAM_BOT_TOKEN"] = f"{BOT_TOKEN}-revoked"
    stderr = quest("telegram", expected_exit_code=2).stderr
    assert "does not accept the bot's token" in stderr
    assert BOT_SECRET not in stderr


def test_missing_extra_reports_the_install_command(quest):
    program = "import sys; sys.modules['telegram'] = None; from cli.main import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", program, "telegram"], cwd=quest.root, env=quest.env, text=True, capture_output=True
    )
    assert (result.returncode, 'pip install ".[telegram]"' in result.stderr) == (2, True)
