"""quest is upgraded while a coordinator runs."""

import sys

from tests.support.harness import make_levels, wait_until

OTHER_VERSION_SOURCE = "import bus.wire, cli.main; bus.wire._PROTOCOL_VERSION = b'q?'; cli.main.main()"


def test_upgraded_cli_reports_version_mismatch_and_can_stop_old_coordinator(quest):
    def run_upgraded(*args, expected_exit_code):
        return quest("-c", OTHER_VERSION_SOURCE, *args, program=sys.executable, expected_exit_code=expected_exit_code)

    quest.add_script_hero("a", "note $QUEST_LEVEL; [ $QUEST_LEVEL = 1 ] || await go; quest_level complete")
    quest.start_detached(make_levels(2), "a")
    wait_until(lambda: "2" in quest.read_notes())
    for command in (["status"], ["abort"], ["start", "--template", "q", "--heroes", "a"]):
        assert (
            "another version of quest. Run `quest daemon stop`" in run_upgraded(*command, expected_exit_code=1).stderr
        )
    assert [run["state"] for run in quest.run_json("runs")] == ["running"]
    run_upgraded("daemon", "stop", expected_exit_code=0)
    assert (quest.get_coordinator_pid(), quest.list_processes(), quest.get_status()["state"]) == (None, [], "parked")
    quest.set_flag("go")
    assert quest.run_json("resume")["state"] == "cleared"
    assert quest.read_notes() == ["1", "2", "2"]


def test_coordinator_reports_module_that_no_longer_imports(quest):
    missing_module_source = (
        "import sys, cli.main; sys.modules['coordinator.workspaces.manager'] = None; cli.main.main()"
    )
    quest.add_script_hero("a", "quest_level complete")
    quest.write_questline(make_levels(1))
    quest.commit_all()
    quest.spawn_command("-c", missing_module_source, "daemon", "run", program=sys.executable).stdout.readline()
    status = quest.run_to_completion(make_levels(1), "a", "--sealed", expected_exit_code=3)
    assert "quest has changed under its coordinator" in status["reason"]
    quest("daemon", "stop")
    assert quest.run_json("resume")["state"] == "cleared"


def test_host_of_another_version_parks_run_without_using_retry(quest):
    quest.add_script_hero("a", "quest_level complete")
    quest.write_questline(make_levels(2, retries=0, effects="external"))
    coordinator = quest.spawn_command("-c", OTHER_VERSION_SOURCE, "daemon", "run", program=sys.executable)
    coordinator.stdout.readline()
    quest("-c", OTHER_VERSION_SOURCE, "start", "--template", "q", "--heroes", "a", "--detach", program=sys.executable)
    coordinator.wait()
    assert quest.get_status()["reason"] == "The coordinator was stopped."
    assert "quest was upgraded" in quest("logs").stdout
    assert (quest.run_json("resume")["state"], quest.get_events("attempt_failed")) == ("cleared", [])
