"""Starting, pausing and replacing quests."""

import json
import signal
from pathlib import Path

import pytest

from tests.support.harness import SCRIPTS_DIRECTORY, get_members, make_levels, wait_until

WAITING_SCRIPT = "note $QUEST_HERO; await go; quest_level complete"


def test_survey_runs_without_agent_in_project_with_conflicting_package_names(quest):
    for package in ("cli", "bus", "heroes"):
        quest.write_file(f"{package}/__init__.py", "raise SystemExit('the wrong package')  # TODO: tidy\n")
    quest.commit_all()
    quest.env["PYTHONPATH"] = "."
    stdout = quest("start", "--template", "repo-survey").stdout
    report_path = next(line.strip() for line in stdout.splitlines() if line.endswith("/report.md"))
    assert "TODO" in Path(report_path).read_text()
    assert quest.run_git("status", "--porcelain") == ""


def test_all_errors_are_reported_together_and_active_run_is_not_archived(quest):
    quest.add_script_hero("alice", WAITING_SCRIPT)
    run_id = quest.start_detached(make_levels(1), "alice")
    markdown = "---\nheroes: [alise, developer]\n---\n# B\n## A\n```level\ntimout: 1h\n```\nx\n"
    quest.write_file(".crystl/questlines/bad.md", markdown)
    stderr = quest("start", "--template", "bad", expected_exit_code=2).stderr
    assert "bad.md:7" in stderr
    for expected_text in ("'timeout'", "'alice'", "claude"):
        assert expected_text in stderr
    assert [(summary["run"], summary["state"]) for summary in quest.run_json("runs")] == [(run_id, "running")]


def test_starting_template_archives_active_quest_and_inherits_no_state(quest):
    quest.add_script_hero("a", 'cat > "$OUT/prompt"; quest_claim file; ' + WAITING_SCRIPT)
    old_run_id = quest.start_detached(make_levels(1), "a")
    wait_until(quest.read_notes)
    quest("msg", "a", "stale mail")
    template_bytes = (quest.root / ".crystl/questlines/q.json").read_bytes()
    assert "--fresh" in quest("start", "--goal", "Another", "--heroes", "a", expected_exit_code=1).stderr
    result = quest("start", "--template", "q", "--heroes", "a", "--detach")
    assert f"Archived 'Q' (run {old_run_id})" in result.stderr
    wait_until(lambda: len(quest.read_notes()) == 2)
    assert quest.get_status(old_run_id[:8])["state"] == "aborted"
    quest.set_flag("go")
    assert get_members(quest.run_json("wait"))["a"]["attempts"] == 1
    assert "stale mail" not in (quest.output_directory / "prompt").read_text()
    assert (quest.root / ".crystl/questlines/q.json").read_bytes() == template_bytes


def test_large_brief_and_message_backlog_do_not_prevent_hero_start(quest):
    script = "for _ in 1 2 3 4; do yes | head -c 800000 | quest_msg all -; done; quest_level complete"
    quest.add_script_hero("sender", script)
    quest.add_script_hero("reader", "note $(wc -c); quest_level complete")
    large_level = {"title": "Big", "brief": "word " * 40_000, "roster": ["reader"]}
    quest.run_to_completion([*make_levels(1, roster=["sender"]), large_level], "sender,reader")
    assert int(quest.read_notes()[0]) > 1_000_000


def test_ctrl_c_pauses_run_and_resume_continues_it(quest):
    quest.add_script_hero("done", "note done; quest_level complete")
    quest.add_script_hero("a", WAITING_SCRIPT)
    quest.write_questline(make_levels(1, retries=0))
    start_command = quest.spawn_command("start", "--template", "q", "--heroes", "done,a", "--json")
    wait_until(lambda: len(quest.read_notes()) == 2)
    quest.wait_for_status(lambda status: get_members(status)["done"]["outcome"])
    start_command.send_signal(signal.SIGINT)
    assert json.loads(start_command.communicate()[0])["state"] == "parked"
    assert (start_command.returncode, quest.list_processes()) == (3, [])
    quest.set_flag("go")
    assert quest.run_json("resume")["state"] == "cleared"
    assert sorted(quest.read_notes()) == ["a", "a", "done"]


def test_stopping_coordinator_parks_its_runs(quest):
    assert quest.get_coordinator_pid() is None
    quest.add_script_hero("a", WAITING_SCRIPT)
    quest.start_detached(make_levels(1), "a")
    wait_until(quest.read_notes)
    quest("daemon", "stop")
    assert (quest.get_status()["state"], quest.get_coordinator_pid(), quest.list_processes()) == ("parked", None, [])


def test_wall_clock_budget_parks_run_until_raised(quest):
    quest.add_script_hero("a", WAITING_SCRIPT)
    status = quest.run_to_completion(make_levels(1), "a", "--wall-clock", "1s", expected_exit_code=3)
    assert "wall clock" in status["reason"]
    assert "--wall-clock" in quest("resume", expected_exit_code=2).stderr
    quest.set_flag("go")
    assert quest.run_json("resume", "--wall-clock", "1h")["state"] == "cleared"


def test_state_directory_can_exceed_socket_path_limit(quest):
    quest.env["QUEST_HOME"] = str(quest.state_home / ("déep " * 30))
    quest.add_script_hero("a", "quest_level complete")
    assert quest.run_to_completion(make_levels(1), "a")["state"] == "cleared"
    assert quest.project.state_directory.stat().st_mode & 0o777 == 0o700


def test_control_sequences_in_hero_output_are_not_printed(quest):
    script = r"""printf '\033[2Jwiped\n'; quest_level complete --blocked "$(printf '\033]0;x\007[red]why')" """
    quest.add_script_hero("a", script)
    quest.write_questline(make_levels(1))
    results = [
        quest("start", "--template", "q", "--heroes", "a", expected_exit_code=3),
        quest("status"),
        quest("logs"),
        quest("events"),
    ]
    assert "[red]why" in results[0].stdout
    assert not any("\x1b" in result.stdout for result in results)


def test_transcript_size_is_bounded(quest):
    quest.add_script_hero("a", "yes | head -c 200000000; echo final line; quest_level complete")
    run_id = quest.run_to_completion(make_levels(1), "a")["run"]
    assert sum(path.stat().st_size for path in quest.project.get_run_paths(run_id).logs.iterdir()) < 40_000_000
    assert "final line" in quest("logs", "--tail", "3").stdout


def test_usage_error_exits_2_and_suggests_next_step(quest):
    assert "'status'" in quest("statsu", expected_exit_code=2).stderr
    assert "--template" in quest("start", expected_exit_code=2).stderr
    assert "'repo-survey'" in quest("start", "--template", "repo-servey", expected_exit_code=2).stderr
    assert "256" in quest("start", "--goal", "x", "--heroes", "survey-todos:257", expected_exit_code=2).stderr
    assert "quest start" in quest("status", expected_exit_code=2).stderr
    assert (quest.run_json("runs"), quest.get_coordinator_pid()) == ([], None)


def test_doctor_reports_available_tools_and_invalid_files(quest):
    findings = {finding["name"]: finding["ok"] for finding in quest.run_json("doctor")}
    assert (findings["state"], findings["git"], findings["claude"]) == (True, True, False)
    quest.write_file(".crystl/heroes/broken.json", "{")
    assert "broken.json:1" in quest("doctor", expected_exit_code=1).stdout


def test_agent_blocked_on_interactive_prompt_fails_with_prompt_text(quest):
    agent_command = ["sh", "-c", "printf 'Do you trust this folder? [y/n] '; sleep 600"]
    quest.write_file(".crystl/config.json", {"agents": {"claude": {"command": agent_command}}})
    status = quest.run_to_completion(make_levels(1, timeout="8s", retries=0), "developer", expected_exit_code=3)
    assert "Do you trust this folder?" in status["reason"]


def test_start_works_with_closed_standard_streams(quest):
    quest.add_script_hero("a", "quest_level complete")
    quest.write_questline(make_levels(1))
    quest("-c", f"'{SCRIPTS_DIRECTORY}/quest' start --template q --heroes a <&- >&- 2>&-", program="/bin/sh")
    assert quest.get_status()["state"] == "cleared"


@pytest.mark.parametrize("command", [["./work.sh"], ["sh", "work.sh"]])
def test_crlf_script_failure_names_line_endings(quest, command):
    quest.write_file("work.sh", "#!/bin/sh\r\nquest_level complete\r\n").chmod(0o755)
    quest.write_file(".crystl/heroes/a.json", {"command": command})
    assert "CRLF" in quest.run_to_completion(make_levels(1, retries=0), "a", expected_exit_code=3)["reason"]


def test_invalid_definitions_and_paths_are_rejected_before_start(quest):
    quest.add_python_hero("p", "def play(turn):\n    return (")
    quest.write_file(".crystl/questlines/q.md", "## A\n\n    ```level\n    verify: make\n    ```\n")
    stderr = quest("start", "--template", "q", "--heroes", "p", expected_exit_code=2).stderr
    assert "p_hero.py:2" in stderr
    assert "q.md:3: This `level` block is indented" in stderr
    non_utf8_directory = quest.output_directory / "caf\udce9"
    non_utf8_directory.mkdir()
    assert "not UTF-8" in quest("runs", cwd=non_utf8_directory, expected_exit_code=2).stderr
