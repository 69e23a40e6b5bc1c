"""Heroes that print gigabytes."""

import re

from bus.limits import MB
from tests.support.harness import get_members, make_levels

OUTPUT_BYTES = 2048 * MB


def assert_bounded_usage(quest, status):
    """The hero must have copied its host's /proc status, which holds the peak memory, into the notes."""
    log_directory = quest.project.get_run_paths(status["run"]).logs
    assert sum(path.stat().st_size for path in log_directory.iterdir()) < 40 * MB
    assert int(re.search(r"VmHWM:\s*(\d+) kB", "\n".join(quest.read_notes()))[1]) * 1024 < OUTPUT_BYTES / 4
    assert "final line" in quest("logs", "--tail", "5").stdout


def test_python_hero_output_is_bounded(quest):
    quest.add_python_hero(
        "a",
        f"""
        import os, shutil

        def play(turn):
            for _ in range({OUTPUT_BYTES // MB}):
                print("x" * {MB}, end="")
            print("\\nfinal line")
            shutil.copyfile("/proc/self/status", os.environ["OUT"] + "/notes")
            turn.complete()
        """,
    )
    assert_bounded_usage(quest, quest.run_to_completion(make_levels(1), "a"))


def test_agent_output_without_newline_is_bounded(quest):
    script = f'head -c {OUTPUT_BYTES} /dev/zero; cat /proc/$PPID/status > "$OUT/notes"; echo; echo final line; exit 9'
    agent = {"driver": "claude", "command": ["sh", "-c", script]}
    quest.write_file(".crystl/config.json", {"agents": {"noisy": agent}})
    quest.write_file(".crystl/heroes/a.json", {"agent": "noisy"})
    status = quest.run_to_completion(make_levels(1, retries=0), "a", expected_exit_code=3)
    assert "exited with status 9" in get_members(status)["a"]["reason"]
    assert_bounded_usage(quest, status)
