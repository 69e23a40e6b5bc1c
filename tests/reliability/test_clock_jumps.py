"""The coordinator's wall clock jumps while its monotonic clock does not, as after a clock change or a suspend."""

import os
import signal
import sys

import pytest

from bus.system.files import write_atomically
from tests.support.harness import get_members, make_levels, wait_until

SECONDS_PER_DAY = 86_400
# Not libfaketime: Debian 12's breaks `time.sleep` unless it moves the monotonic clock as well.
OFFSET_CLOCK_SOURCE = """
import os, pathlib, time, cli.main
real_time, offset_path = time.time, pathlib.Path(os.environ["OUT"], "offset")
time.time = lambda: real_time() + int(offset_path.read_text())
cli.main.main()
"""


@pytest.fixture
def set_clock_offset(quest):
    """Start a coordinator whose `time.time` is shifted by the seconds passed to the returned function."""

    def write_offset(seconds):
        write_atomically(quest.output_directory / "offset", str(seconds).encode())

    write_offset(0)
    assert quest.spawn_command("-uc", OFFSET_CLOCK_SOURCE, "daemon", "run", program=sys.executable).stdout.readline()
    return write_offset


def get_shift_days(quest):
    return [round(event["seconds"] / SECONDS_PER_DAY) for event in quest.get_events("clock_shifted")]


@pytest.mark.parametrize("suspended", [False, True], ids=["clock set", "machine suspended"])
def test_forward_jump_consumes_no_deadline_or_budget(quest, set_clock_offset, suspended):
    quest.add_script_hero("a", "note started; await go; quest_level complete")
    quest.start_detached(make_levels(2, timeout="1h", retries=0), "a", "--wall-clock", "2h")
    wait_until(quest.read_notes)
    stopped_pids = [quest.get_coordinator_pid(), quest.get_status()["heroes"][0]["pid"]] if suspended else []
    for pid in stopped_pids:
        os.kill(pid, signal.SIGSTOP)
    set_clock_offset(SECONDS_PER_DAY)
    for pid in stopped_pids:
        os.kill(pid, signal.SIGCONT)
    quest.set_flag("go")
    assert quest.run_json("wait")["state"] == "cleared"
    assert (get_shift_days(quest), quest.read_notes()) == ([1], ["started", "started"])


def test_backward_jump_does_not_delay_deadline(quest, set_clock_offset):
    quest.add_script_hero("a", "await never")
    quest.start_detached(make_levels(1, timeout="10s", retries=0), "a")
    set_clock_offset(-SECONDS_PER_DAY)
    assert "did not check in within 10s" in get_members(quest.run_json("wait", expected_exit_code=3))["a"]["reason"]
    assert get_shift_days(quest) == [-1]
