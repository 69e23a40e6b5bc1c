"""Crash recovery: whichever process is killed, no acknowledged change is lost and no work is repeated."""

import json
import os
import resource
import shutil
import signal
import sqlite3
from contextlib import closing

import zmq

from bus.wire import _PROTOCOL_VERSION
from tests.support.harness import get_members, is_process_alive, kill_processes, make_levels, wait_until

WAITING_SCRIPT = 'note "$QUEST_HERO $QUEST_LEVEL $MARK"; await "go-$QUEST_HERO"; quest_level complete'


def start_waiting_run(quest, heroes="a:3", level_count=1, **level_fields):
    """Start a run, and wait for every hero's turn. $MARK tells its environment from that of later commands."""
    quest.env["MARK"] = "original-env"
    quest.add_script_hero("a", WAITING_SCRIPT)
    run_id = quest.start_detached(make_levels(level_count, **level_fields), heroes)
    wait_until(lambda: len(quest.read_notes()) == len(quest.get_status()["heroes"]))
    quest.env["MARK"] = "later-env"
    return run_id


def kill_all_processes(quest):
    """Send SIGSTOP before SIGKILL, so that no process reacts to another's exit."""
    pids = [quest.get_coordinator_pid(), *quest.list_processes()]
    for pid in pids:
        if is_process_alive(pid):
            os.kill(pid, signal.SIGSTOP)
    kill_processes(*pids)


def test_coordinator_crash_during_level_repeats_no_work(quest):
    start_waiting_run(quest, level_count=2)
    host_pids = [hero["pid"] for hero in quest.get_status()["heroes"]]
    quest.set_flag("go-a")
    quest.wait_for_status(lambda status: get_members(status)["a"]["outcome"])
    kill_processes(quest.get_coordinator_pid())
    assert [hero["pid"] for hero in quest.get_status()["heroes"]] == host_pids
    kill_processes(quest.get_coordinator_pid())
    quest.set_flag("go-a-2")
    quest.set_flag("go-a-3")
    assert quest.run_json("wait")["state"] == "cleared"
    expected_notes = [f"{hero} {level} original-env" for hero in ("a", "a-2", "a-3") for level in (1, 2)]
    assert sorted(quest.read_notes()) == sorted(expected_notes)
    assert len(quest.get_events("checked_in")) == 6


def test_detached_run_continues_after_crash_without_client(quest):
    start_waiting_run(quest, "a", level_count=2)
    kill_processes(quest.get_coordinator_pid())
    quest.set_flag("go-a")
    wait_until(lambda: quest.run_json("runs")[0]["state"] == "cleared")  # `runs` starts no coordinator


def test_attached_command_survives_crash(quest):
    quest.add_script_hero("a", WAITING_SCRIPT)
    quest.write_questline(make_levels(2))
    start_command = quest.spawn_command("start", "--template", "q", "--heroes", "a", "--json")
    wait_until(quest.read_notes)
    kill_all_processes(quest)
    quest.set_flag("go-a")
    assert json.loads(start_command.communicate()[0])["state"] == "cleared"


def test_replacement_host_inherits_original_environment_after_crash(quest):
    start_waiting_run(quest, "a:2")
    kill_processes(quest.get_coordinator_pid())
    kill_processes(quest.get_status()["heroes"][1]["pid"])
    wait_until(lambda: len(quest.read_notes()) == 3)
    assert quest.read_notes()[2] == "a-2 1 original-env"
    stored_bytes = b"".join(path.read_bytes() for path in quest.state_home.rglob("*") if path.is_file())
    assert b"original-env" not in stored_bytes


def test_resume_after_full_crash_runs_only_heroes_without_check_in(quest):
    start_waiting_run(quest, retries=0)
    quest("msg", "all", "keep this")
    quest.set_flag("go-a")
    quest.set_flag("go-a-2")
    quest.wait_for_status(
        lambda status: [hero["state"] for hero in status["heroes"]] == ["waiting", "waiting", "working"]
    )
    kill_all_processes(quest)
    assert "crash" in quest.wait_for_status(lambda status: status["state"] == "parked")["reason"]
    quest.set_flag("go-a-3")
    assert quest.run_json("resume")["state"] == "cleared"
    assert quest.read_notes()[3:] == ["a-3 1 later-env"]
    assert [message["text"] for message in quest.run_json("chat")] == ["keep this"]


def test_crash_during_level_with_external_effects_parks_run(quest):
    start_waiting_run(quest, "a", effects="external")
    kill_all_processes(quest)
    assert "unknown" in quest.run_json("wait", expected_exit_code=3)["reason"]
    assert len(quest.read_notes()) == 1


def test_agent_exits_with_its_host_without_coordinator(quest):
    quest.add_script_hero("a", "(env -i setsid sleep 600 & note $$ $!); sleep 600")
    quest.start_detached(make_levels(1), "a")
    pids = [int(pid) for pid in wait_until(quest.read_notes)[0].split()]
    kill_processes(quest.get_coordinator_pid(), quest.get_status()["heroes"][0]["pid"])
    wait_until(lambda: not any(map(is_process_alive, pids)))


def test_coordinator_started_by_host_outlives_that_host(quest):
    start_waiting_run(quest, "a", retries=1)
    host_pid = quest.get_status()["heroes"][0]["pid"]
    kill_processes(quest.get_coordinator_pid())
    restarted_pid = wait_until(quest.get_coordinator_pid)
    kill_processes(host_pid)
    wait_until(lambda: len(quest.read_notes()) == 2)
    assert quest.get_coordinator_pid() == restarted_pid


def test_verb_fails_when_its_host_dies(quest):
    quest.add_script_hero("a", 'note "$(command -v quest_level)"; await never')
    quest.start_detached(make_levels(1, retries=0), "a")
    verb_path, host_pid = wait_until(quest.read_notes)[0], quest.get_status()["heroes"][0]["pid"]
    os.kill(host_pid, signal.SIGSTOP)
    verb_process = quest.spawn_command("complete", program=verb_path)
    wait_until(lambda: list(quest.state_home.rglob("*.reply")))
    kill_processes(host_pid)
    assert "over" in verb_process.communicate()[1]
    assert verb_process.returncode == 1


def test_aborted_run_stays_aborted_after_crash(quest):
    start_waiting_run(quest)
    assert quest.run_json("abort")["state"] == "aborted"
    assert quest.list_processes() == []
    events_before = quest.get_events()
    kill_processes(quest.get_coordinator_pid())
    quest("level", "status")
    assert quest.run_json("resume", expected_exit_code=1)["state"] == "aborted"
    assert (quest.get_events(), quest.list_processes()) == (events_before, [])


def test_crash_during_verify_kills_old_command_and_reruns_it(quest):
    quest.add_script_hero("a", "note played; quest_level complete")
    verify = '[ -e "$OUT/pid" ] || { echo $$ > "$OUT/new"; mv "$OUT/new" "$OUT/pid"; sleep 600; }'
    quest.start_detached(make_levels(1, verify=verify, retries=0), "a")
    wait_until((quest.output_directory / "pid").exists)
    kill_processes(quest.get_coordinator_pid())
    assert quest.run_json("wait")["state"] == "cleared"
    assert quest.read_notes() == ["played"]
    assert not is_process_alive(int((quest.output_directory / "pid").read_text()))


def test_full_store_rejects_check_in_and_loses_no_state(quest):
    quest.add_script_hero("a", "quest_level complete")
    script = 'await full; quest_level complete 2> "$OUT/error"; note $?; await freed; quest_level complete'
    quest.add_script_hero("b", script)
    quest.start_detached(make_levels(1), "a,b")
    quest.wait_for_status(lambda status: [hero["state"] for hero in status["heroes"]] == ["waiting", "working"])
    original_limits = resource.prlimit(quest.get_coordinator_pid(), resource.RLIMIT_FSIZE)
    resource.prlimit(quest.get_coordinator_pid(), resource.RLIMIT_FSIZE, (4096, original_limits[1]))
    quest.set_flag("full")
    assert wait_until(quest.read_notes) == ["1"]
    assert "Not recorded" in (quest.output_directory / "error").read_text()
    status = quest.get_status()
    assert [member["outcome"] for member in get_members(status).values()] == ["complete", None]
    assert "disk" in status["notices"][0]
    resource.prlimit(quest.get_coordinator_pid(), resource.RLIMIT_FSIZE, original_limits)
    quest.set_flag("freed")
    assert [member["attempts"] for member in get_members(quest.run_json("wait")).values()] == [1, 1]


def test_malformed_messages_are_rejected_and_coordinator_survives(quest):
    run_id = start_waiting_run(quest, "a")
    pid = quest.get_coordinator_pid()
    spec = {"kind": "quest", "seats": [], "questline": {"name": "", "levels": []}}
    invalid_requests = [
        {"type": "Nonsense"},
        {"type": "CheckIn", "host": ["unknown", "a", 1], "turn": 1, "outcome": "complete"},
        {"type": "CheckIn", "host": [run_id, "a", 7], "turn": 1, "outcome": "complete"},
        {"type": "EditLevels", "run": None, "key": "k", "action": "add", "changes": {"title": 7}},
        {"type": "StartRun", "run": "../..", "env": {}, "spec": spec},
    ]
    messages = [
        [b""],
        [b"\xff" * 100],
        [_PROTOCOL_VERSION, b"second frame"],
        [_PROTOCOL_VERSION + b"[" * 100_000],
        *([_PROTOCOL_VERSION + json.dumps(request).encode()] for request in invalid_requests),
    ]
    with zmq.Context() as context, context.socket(zmq.DEALER) as socket:
        socket.rcvtimeo, socket.linger = 60_000, 0
        socket.connect(f"ipc://{quest.project.get_socket_path()}")
        for frames in messages:
            socket.send_multipart(frames)
            assert json.loads(socket.recv().removeprefix(_PROTOCOL_VERSION))["type"] == "Refusal"
    quest.set_flag("go-a")
    assert quest.run_json("wait")["state"] == "cleared"
    assert quest.get_coordinator_pid() == pid


def test_concurrent_commands_start_one_coordinator(quest):
    commands = [quest.spawn_command("level", "add", f"T{number}", "brief") for number in range(20)]
    outputs = [command.communicate()[0] for command in commands]
    assert sorted(outputs) == sorted(f"Added level {number}.\n" for number in range(1, 21))


def test_newer_store_is_rejected_and_left_unchanged(quest):
    quest("level", "add", "T", "brief")
    quest("daemon", "stop")
    with closing(sqlite3.connect(quest.project.store_path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    bytes_before = quest.project.store_path.read_bytes()
    for command in (["runs"], ["start", "--template", "repo-survey"]):
        assert "newer quest" in quest(*command, expected_exit_code=1).stderr
    assert quest.project.store_path.read_bytes() == bytes_before


def test_corrupt_store_error_names_file(quest):
    quest.project.create_state_directory()
    quest.project.store_path.write_bytes(b"not a database " * 100)
    for command in (["runs"], ["start", "--template", "repo-survey"]):
        assert "log.db is damaged" in quest(*command, expected_exit_code=1).stderr


def test_deleting_state_directory_stops_heroes(quest):
    start_waiting_run(quest, "a")
    coordinator_pid = quest.get_coordinator_pid()
    shutil.rmtree(quest.state_home)
    wait_until(lambda: not quest.list_processes() and not is_process_alive(coordinator_pid))


def test_unresponsive_coordinator_does_not_block_status_or_stop(quest):
    start_waiting_run(quest, "a")
    os.kill(quest.get_coordinator_pid(), signal.SIGSTOP)
    result = quest("status")
    assert "Q: running" in result.stdout
    assert "does not answer" in result.stderr
    quest("daemon", "stop")
    assert (quest.get_status()["state"], quest.list_processes()) == ("parked", [])


def test_first_status_after_crash_reports_dead_hero(quest):
    start_waiting_run(quest, "a", effects="external")
    kill_all_processes(quest)
    status = quest.get_status()
    assert (status["heroes"][0]["state"], status["heroes"][0]["pid"]) == ("dead", None)
