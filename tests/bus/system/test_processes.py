import os
import signal
import threading

import pytest

from bus.system.processes import describe_exit, run_command
from tests.support.harness import is_process_alive, kill_processes, wait_until


def run_shell(script, **options):
    return run_command(["/bin/sh", "-c", script], **options)


def test_streams_and_exit_code_are_returned():
    assert run_shell("cat; echo error >&2; exit 3", stdin=b"input") == (3, b"input", b"error\n")


def test_input_and_output_larger_than_a_pipe_do_not_deadlock():
    content = os.urandom(1_000_000)
    assert run_command(["cat"], stdin=content).stdout == content


def test_command_that_ignores_its_input_succeeds():
    assert run_command(["true"], stdin=bytes(1_000_000)).exit_code == 0


def test_only_the_tail_is_kept_and_the_callback_gets_everything():
    chunks = []
    result = run_shell("seq 100000; echo é >&2", merge_stderr=True, max_output_bytes=10, on_output=chunks.append)
    assert result.stdout == "100000\né\n".encode()
    assert "".join(chunks) == "".join(f"{number}\n" for number in range(1, 100_001)) + "é\n"


def test_descendant_that_holds_the_pipes_neither_blocks_the_result_nor_loses_its_output(tmp_path):
    chunks = []
    script = "(until [ -e flag ]; do sleep 0.02; done; echo late) & echo early"
    assert run_shell(script, cwd=tmp_path, on_output=chunks.append) == (0, b"early\n", b"")
    (tmp_path / "flag").touch()
    wait_until(lambda: "".join(chunks) == "early\nlate\n")


def test_failed_command_keeps_what_a_descendant_logs_after_it_exits(monkeypatch):
    monkeypatch.setattr("bus.system.processes._LATE_OUTPUT_SECONDS", 60)
    script = "(while kill -0 $$ 2>/dev/null; do sleep 0.02; done; echo cause) & exit 1"
    assert run_shell(script) == (1, b"cause\n", b"")


@pytest.mark.parametrize("script", ["sleep 600 & echo $!; wait", "trap '' TERM; sleep 600 & echo $!; exec >&-; wait"])
def test_cancellation_terminates_the_process_group(script):
    cancelled = threading.Event()
    result = run_shell(script, should_stop=cancelled.is_set, on_output=lambda _: cancelled.set())
    try:
        assert result.exit_code is None
        wait_until(lambda: not is_process_alive(int(result.stdout)))
    finally:
        kill_processes(int(result.stdout))


def test_timeout_stops_a_command_that_floods_its_output():
    assert run_command(["yes"], timeout_seconds=0.2, max_output_bytes=100).exit_code is None


def test_exit_is_described_by_status_or_signal():
    assert describe_exit(run_shell("kill -9 $$").exit_code) == "was killed by SIGKILL"
    assert describe_exit(-signal.SIGRTMAX - 1).startswith("was killed by signal")
    assert describe_exit(2) == "exited with status 2"


def test_stdin_is_the_null_device_without_input():
    assert run_shell("test -c /dev/stdin").exit_code == 0


def test_cancellation_lets_a_descendant_finish_its_signal_handler(tmp_path):
    cancelled = threading.Event()
    script = "(trap 'sleep 0.3; touch cleaned; exit' TERM; echo ready; while :; do sleep 0.05; done) & wait"
    run_shell(script, cwd=tmp_path, should_stop=cancelled.is_set, on_output=lambda _: cancelled.set())
    assert (tmp_path / "cleaned").exists()
