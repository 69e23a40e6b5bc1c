"""Time for which the coordinator and its heroes are stopped by a signal counts against no timeout."""

import os
import signal
import time
from contextlib import suppress

from tests.support.harness import make_levels, wait_until

TIMEOUT_SECONDS = 8


def send_signal(pids, signal_number):
    for pid in pids:
        with suppress(ProcessLookupError):  # a `sleep` of the hero's polling loop
            os.kill(pid, signal_number)


def suspend_past_timeout(quest):
    pids = [quest.get_coordinator_pid(), *quest.list_processes()]
    try:
        send_signal(pids, signal.SIGSTOP)
        time.sleep(TIMEOUT_SECONDS + 1)
    finally:
        send_signal(pids, signal.SIGCONT)
    time.sleep(0.5)  # for an overdue timeout to take effect
    quest.set_flag("go")


def test_suspension_is_not_charged_to_level(quest):
    for name in "ab":
        quest.add_script_hero(name, "note started; await go; quest_level complete")
    quest.start_detached(make_levels(1, timeout=f"{TIMEOUT_SECONDS}s", retries=0), "a,b")
    wait_until(lambda: len(quest.read_notes()) == 2)
    suspend_past_timeout(quest)
    assert quest.run_json("wait")["result"] == "succeeded"
    assert sum(event["seconds"] for event in quest.get_events("clock_shifted")) > TIMEOUT_SECONDS


def test_suspension_is_not_charged_to_gate(quest):
    quest.add_script_hero("a", "quest_level complete")
    command = 'echo started >> "$OUT/notes"; until [ -e "$OUT/go" ]; do sleep 0.05; done'
    quest.start_detached(make_levels(1, retries=0, accept={"command": {"run": command, "timeout": "8s"}}), "a")
    wait_until(quest.read_notes)
    suspend_past_timeout(quest)
    assert quest.run_json("wait")["result"] == "succeeded"
