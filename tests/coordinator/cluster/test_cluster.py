"""Parties on a real Dask cluster whose workers share no network namespace or directory with the coordinator."""

import base64
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import zmq

from bus.messages import AbortRun
from bus.wire import encode_message
from tests.support.cluster import BRIDGE_ADDRESS, SCHEDULER_ADDRESS
from tests.support.harness import get_members, is_process_alive, kill_processes, make_levels, wait_until

pytestmark = pytest.mark.isolated

BUILD_SCRIPT = """
    case $QUEST_LEVEL in
        1) echo "$QUEST_HERO" > "$CRYSTL_STAGE_DIR/note"; echo one > "$QUEST_HERO.txt"; rm -f deleted.txt;;
        2) if grep -q conflicts; then echo settled; else echo "$QUEST_HERO"; fi > shared.txt;;
        3) cat "$QUEST_INPUTS"/*/note *.txt > "$QUEST_HERO.out"
           git add -A; git -c user.name=a -c user.email=a@example.invalid commit -qm "By $QUEST_HERO";;
    esac
    echo "secret is ${SECRET-unknown}"
    quest_level complete
    echo after > "$QUEST_HERO-$QUEST_LEVEL.late"
"""
WAITING_SCRIPT = """
    echo "$QUEST_ATTEMPT" > "$QUEST_HERO-$QUEST_LEVEL.txt"
    if [ "$QUEST_LEVEL $QUEST_ATTEMPT" = "2 1" ]; then quest_msg you waiting; await go; fi
    quest_level complete
"""


def get_tree_id(quest, status):
    return quest.run_git("rev-parse", f"{status['branch']}^{{tree}}")


def start_waiting_hero(quest, machines, level_count=3):
    """Start a run whose hero waits in level 2. Returns the hero's machine and its host's pid."""
    quest.add_script_hero("a", WAITING_SCRIPT)
    quest.commit_all()
    quest.start_detached(make_levels(level_count), "a", "--cluster", SCHEDULER_ADDRESS)
    wait_until(lambda: quest.run_json("chat"))
    hero = quest.get_status()["heroes"][0]
    return machines[hero["machine"]], hero["pid"]


def assert_each_level_merged_once(quest, status, expected_attempts):
    assert [quest.run_git("show", f"{status['branch']}:a-{level}.txt") for level in (1, 2, 3)] == expected_attempts
    assert [event["level"] for event in quest.get_events("checked_in")] == [1, 2, 3]


def list_listening_ports(pid):
    connections = psutil.Process(pid).net_connections("tcp")
    return [connection.laddr.port for connection in connections if connection.status == "LISTEN"]


def test_cluster_run_produces_the_same_tree_as_a_local_run(quest, machines):
    quest.add_script_hero("a", BUILD_SCRIPT)
    quest.write_file("shared.txt", "old\n")
    quest.write_file("deleted.txt", "old\n")
    quest.commit_all()
    quest.env["SECRET"] = "the starter's"
    levels = [
        *make_levels(1, writes=["note"]),
        *make_levels(1, verify="grep settled shared.txt"),
        *make_levels(1, reads=["note"]),
    ]
    local_status = quest.run_to_completion(levels, "a:3", "--sealed")
    assert list_listening_ports(quest.get_coordinator_pid()) == []

    start_args = ("start", "--template", "q", "--cluster", SCHEDULER_ADDRESS, "--heroes")
    assert "4 free slots for 5 seats" in quest(*start_args, "a:5", expected_exit_code=2).stderr
    assert "claude" in quest(*start_args, "tester", expected_exit_code=2).stderr
    remote_status = quest.run_to_completion(levels, "a:3", "--cluster", SCHEDULER_ADDRESS)
    assert get_tree_id(quest, remote_status) == get_tree_id(quest, local_status)
    assert {hero["machine"] for hero in remote_status["heroes"]} == set(machines)
    assert "By a-3" in quest.run_git("log", "--format=%s", remote_status["branch"])
    assert Path(get_members(remote_status)["a-2"]["dir"], "note").read_text() == "a-2\n"
    assert "secret is unknown" in quest.run_json("logs")["a"]
    wait_until(lambda: not (pid := quest.get_coordinator_pid()) or not list_listening_ports(pid))


def test_seat_restarts_on_another_machine_when_its_worker_is_killed(quest, machines):
    machine, host_pid = start_waiting_hero(quest, machines)
    machine.kill_worker()
    status = quest.run_json("wait")
    assert status["heroes"][0]["machine"] != machine.name
    assert not is_process_alive(host_pid)
    assert_each_level_merged_once(quest, status, ["1", "2", "1"])


def test_stale_host_is_refused_and_stopped_after_a_partition(quest, machines):
    machine, host_pid = start_waiting_hero(quest, machines, level_count=2)
    quest("level", "add", "Last", "Waits for the test.", "--verify", 'until [ -e "$OUT/end" ]; do sleep 0.1; done')
    machine.set_connected(False)
    machine.set_flag("go")  # so it tries to check in
    quest.wait_for_status(lambda status: get_members(status, 2)["a"]["attempts"] == 2)
    machine.set_connected(True)
    wait_until(lambda: not is_process_alive(host_pid))
    quest.set_flag("end")
    assert_each_level_merged_once(quest, quest.run_json("wait"), ["1", "2", "1"])


def test_remote_hosts_survive_a_coordinator_crash_and_unknown_keys_are_rejected(quest, machines):
    machine, _ = start_waiting_hero(quest, machines)
    kill_processes(quest.get_coordinator_pid())
    run_id = quest.get_status()["run"]
    (port,) = wait_until(lambda: list_listening_ports(quest.get_coordinator_pid()))
    with closing(sqlite3.connect(f"{quest.project.store_path.as_uri()}?mode=ro", uri=True)) as store:
        keys = json.loads(store.execute("SELECT body FROM documents WHERE name = 'outpost'").fetchone()[0])
    for uses_curve, expected_event in ((True, zmq.EVENT_HANDSHAKE_FAILED_AUTH), (False, zmq.EVENT_DISCONNECTED)):
        with zmq.Context() as context, context.socket(zmq.DEALER) as client:
            client.linger = 0
            if uses_curve:
                client.curve_serverkey = base64.b64decode(keys["public"])
                client.curve_publickey, client.curve_secretkey = zmq.curve_keypair()
            with client.get_monitor_socket(expected_event) as monitor:
                client.connect(f"tcp://{BRIDGE_ADDRESS}:{port}")
                client.send(encode_message(AbortRun(run_id)))
                assert monitor.poll(60_000)
            assert not client.poll(0)
    machine.set_flag("go")
    assert_each_level_merged_once(quest, quest.run_json("wait"), ["1", "1", "1"])


@pytest.mark.parametrize("is_staged", [False, True])
def test_uncommitted_hero_file_is_rejected_before_connecting_to_the_cluster(quest, is_staged):
    quest.write_questline(make_levels(1))
    quest.commit_all()
    quest.add_python_hero("p", "def play(turn): turn.complete()")
    if is_staged:
        quest.run_git("add", "-A")
    result = quest("start", "--template", "q", "--heroes", "p", "--cluster", "nowhere://", expected_exit_code=2)
    assert "Commit p_hero.py." in result.stderr
